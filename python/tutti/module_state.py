"""A module's tensors, its results, and running it on other tensors without changing it."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tutti.errors import ExportError

Tensors = dict[str, Tensor]


def single_precision(tensor: Tensor) -> Tensor:
    """As tutti computes with it. A tensor on the meta device stays there."""
    dtype = torch.complex64 if tensor.is_complex() else torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("meta" if tensor.is_meta else "cpu", dtype).contiguous()


class SinglePrecision(TorchDispatchMode):
    """Casts and constants of a 16-bit type, or of the type that the weights had, become float32 like the weights."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        held = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
        self.replaced = (held | {torch.float16, torch.bfloat16}) - {torch.float32}

    def converted(self, tensor: Tensor) -> Tensor:
        if tensor.dtype not in self.replaced or type(tensor) is not Tensor:
            return tensor
        with _disable_current_modes():
            return tensor.float()

    def __torch_dispatch__(self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") in self.replaced:
            kwargs["dtype"] = torch.float32
        if not op._schema.is_mutable:
            args = pytree.tree_map_only(Tensor, self.converted, args)
        return op(*args, **kwargs)


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """float32 by default, gradients on, no torch.compile, and the caller's random numbers left as they are."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.compiler.set_stance("force_eager"),
            torch._dynamo.config.patch(error_on_nested_fx_trace=False),
        ):
            yield
    finally:
        torch.set_default_dtype(default)


def is_statistic(name: str) -> bool:
    return name.rpartition(".")[2] in ("running_mean", "running_var")


def _computed_buffer(module: nn.Module, name: str) -> Tensor:
    """A buffer that was made on the meta device, by the initialisers that PyTorch and Hugging Face go by."""
    owner_name, _, key = name.rpartition(".")
    owner = copy.deepcopy(module.get_submodule(owner_name)).to_empty(device="cpu", recurse=False)
    values = []
    for leftover in (0, 1):  # it has been set if what it held before does not matter
        owner.get_buffer(key).fill_(leftover)
        if hasattr(owner, "reset_parameters"):
            owner.reset_parameters()
        else:
            for parent_name, parent in module.named_modules():
                if name.startswith(parent_name) and hasattr(parent, "_init_weights"):
                    parent._init_weights(owner)
        values.append(owner.get_buffer(key).clone())
    if values[0].is_meta or not torch.equal(*values):
        raise ExportError(f'the buffer "{name}" is on the meta device, so it has no values; make it on the CPU')
    return values[0]


def state_of(module: nn.Module) -> Tensors:
    """Parameters and buffers, each once, with requires_grad as in the module."""
    state = {}
    for name, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise ExportError(f'"{name}" has no shape yet; run the module once before it is exported')
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise ExportError(f'"{name}" has a gradient hook, which tutti cannot run; remove it')
        state[name] = single_precision(parameter).requires_grad_(parameter.requires_grad)
    for name, buffer in module.named_buffers():
        state[name] = single_precision(_computed_buffer(module, name) if buffer.is_meta else buffer)
    return state


@contextlib.contextmanager
def holding(module: nn.Module, state: Mapping[str, Tensor]) -> Iterator[None]:
    """The module holds these tensors for a while. Afterwards its attributes are as before, whatever forward did."""
    replacements = {id(tensor): state[name] for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    before = [(part, dict(vars(part))) for part in module.modules()]
    try:
        for part, attributes in before:
            for kind in ("_parameters", "_buffers"):
                vars(part)[kind] = {key: replacements.get(id(tensor)) for key, tensor in attributes[kind].items()}
        yield
    finally:
        for part, attributes in before:
            vars(part).clear()
            vars(part).update(attributes)


def named_outputs(result: Any) -> Tensors:
    """What is no tensor, such as a cache, is left out. A complex one gets a last axis of 2."""
    if isinstance(result, Tensor):
        result = {"output": result}
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, tuple | list):
        result = {f"output_{index}": value for index, value in enumerate(result)}
    elif not isinstance(result, Mapping):
        result = vars(result) if dataclasses.is_dataclass(result) else {}
    outputs = {str(name): as_real(value) for name, value in result.items() if isinstance(value, Tensor)}
    if not outputs:
        raise ExportError("forward must return a tensor, or a dict or tuple that holds some")
    return outputs


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
