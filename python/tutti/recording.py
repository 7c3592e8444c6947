"""Watches the operators of a forward pass while it is traced, and records what a trace would lose.

A trace holds values alone. Whether a gradient flows back through an operand is autograd's business: it does if the
operand has a history and gradients are on. Where that is not so for an operand that depends on a trained weight, a
`stop_gradient` goes into the trace. This one rule covers detach, .data, no_grad, and derivatives inside forward.
"""

import random
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tutti.errors import ExportError
from tutti.module_state import Tensors, is_statistic

aten = torch.ops.aten
LARGEST_KNOWN = 1 << 22  # elements of a constant that is computed while tracing
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LIBRARIES = tuple(f"{Path(file).parent}/" for file in (torch.__file__, __file__))


@torch.library.custom_op("tutti::stop_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def stop_gradient(x: Tensor) -> Tensor:
    return x.clone()


stop_gradient.register_fake(torch.empty_like)


def users_line(frames: Iterable[tuple[Any, int]]) -> str | None:
    """The first of the frames that is neither PyTorch's nor tutti's, as "FILE:LINE"."""
    for frame, line in frames:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.endswith("contextlib.py") and "<eval_with_key>" not in file:
            return f"{file}:{line}"
    return None


def line_of(error: Exception) -> str | None:
    return users_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def mark_new_nodes(line: str | None) -> None:
    """Gives the line to the nodes that were traced since the last call."""
    for node in reversed(get_proxy_mode().tracer.graph.nodes):
        if node.op == "placeholder" or "line" in node.meta:
            break
        node.meta["line"] = node.stack_trace = line


def _tensors(*values: object) -> list[Tensor]:
    return [value for value in pytree.tree_leaves(values) if isinstance(value, Tensor)]


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _written(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterator[Tensor]:
    for index, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from _tensors(args[index] if index < len(args) else kwargs.get(argument.name))


def _in_own_function() -> bool:
    """Inside a torch.autograd.Function. Gradients flow through its forward, unless own_backward.py steps in."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _python_generators() -> object:
    _, words, *position = numpy.random.get_state()
    return random.getstate(), words.tobytes(), position


def _in_argument_check(op: Any) -> bool | None:
    """What PyTorch's own tests of an argument's values give for a valid one. None for any other operator."""
    if op is aten._is_all_true.default:  # in torch.distributions
        return True
    if op in (aten.all.default, aten.any.default):
        for frame, _ in traceback.walk_stack(None):
            if frame.f_code.co_filename == torch.distributions.constraints.__file__:
                return True
            if frame.f_code is torch.nn.functional.gaussian_nll_loss.__code__:
                return False
    return None


class Constants:
    """The values of traced tensors that follow from buffers and numbers alone, so that forward may branch on them."""

    def __init__(self, known: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.values = {id(fake): (fake, value) for fake, value in known}  # a fake is kept, so its id stays its own
        self.overwritten: set[StorageWeakRef] = set()
        self.uniform: set[StorageWeakRef] = set()

    def has(self, value: object) -> bool:
        if isinstance(value, FakeTensor):
            return id(value) in self.values and _storage(value) not in self.overwritten
        return not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)

    def has_all(self, *values: object) -> bool:
        return all(map(self.has, pytree.tree_leaves(values)))

    def compute(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = pytree.tree_map_only(FakeTensor, lambda fake: self.values[id(fake)][1], (args, kwargs))
        with _disable_current_modes():
            return op(*args, **kwargs)

    def note(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], result: object) -> None:
        fakes = _tensors(result)
        if op is aten.rand.default:
            self.uniform.add(_storage(fakes[0]))
        elif op is aten.lt.Scalar and _storage(args[0]) in self.uniform and not args[0].dim() and args[1] <= 0:
            with _disable_current_modes():  # LayerDrop with a rate of 0
                self.values[id(result)] = (result, torch.tensor(False))
        elif (
            torch.Tag.nondeterministic_seeded not in op.tags
            and self.has_all(args, kwargs)
            and all(fake.numel() <= LARGEST_KNOWN for fake in fakes)
            and all(isinstance(tensor, FakeTensor) for tensor in _written(op, args, kwargs))
        ):
            for fake, value in zip(fakes, _tensors(self.compute(op, args, kwargs)), strict=True):
                self.values[id(fake)] = (fake, value)
            return
        self.overwritten.update(map(_storage, _written(op, args, kwargs)))


class Recorder(TorchDispatchMode):
    """Gives each node of the trace the user's line as its stack trace."""

    def __init__(self, state: Tensors, constants: Constants) -> None:
        super().__init__()
        self.constants = constants
        self.names = {_storage(tensor): name for name, tensor in state.items()}
        self.trained = {id(tensor) for tensor in state.values() if tensor.requires_grad}
        self.from_weights = {_storage(tensor) for tensor in state.values() if tensor.requires_grad}
        self.resolved: dict[int, Tensor] = {}  # copies that PyTorch makes of lazy conjugates, unseen by autograd
        self.own_functions: dict[str | None, None] = {}  # their lines, in order
        self.generators = _python_generators()
        self.python_draw: str | None = None  # the line of the next operator after it

    def watch_generators(self) -> None:
        if not self.python_draw and self.generators != _python_generators():
            self.python_draw = users_line(traceback.walk_stack(None))

    def has_history(self, tensor: Tensor) -> bool:
        return id(tensor) in self.trained or id(tensor) in self.resolved or tensor.grad_fn is not None

    def cut(self, operand: Tensor) -> Tensor:
        flows = torch.is_grad_enabled() and self.has_history(operand)
        return (
            operand if flows or _storage(operand) not in self.from_weights else torch.ops.tutti.stop_gradient(operand)
        )

    def cut_operands(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        written = list(_written(op, args, kwargs))
        for target in written:
            if not self.has_history(target) and _storage(target) in self.from_weights:
                whole = target if target._base is None else target._base
                aten.copy_(whole, torch.ops.tutti.stop_gradient(whole))
                self.from_weights.remove(_storage(target))
        kept = set(map(id, written))
        return pytree.tree_map_only(Tensor, lambda x: x if id(x) in kept else self.cut(x), (args, kwargs))

    def check_operands(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        for tensor in _tensors(args, kwargs):
            if not isinstance(tensor, FakeTensor) and tensor.requires_grad and torch.is_grad_enabled():
                raise ExportError(
                    "this reads a tensor that requires a gradient, but not as a parameter of the module; register "
                    "it and read it through the module, or call requires_grad_(False) on it"
                )
        for tensor in _written(op, args, kwargs):
            name = self.names.get(_storage(tensor), "" if isinstance(tensor, FakeTensor) else "a tensor that it keeps")
            if name and not (is_statistic(name) and "batch_norm" in op.name()):
                raise ExportError(f"forward changes {name}, and tutti updates only BatchNorm's statistics")

    def run(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if op is aten.add_.Tensor and self.names.get(_storage(args[0]), "").endswith("num_batches_tracked"):
            self.constants.overwritten.add(_storage(args[0]))
            return args[0]
        if op is aten._efficientzerotensor.default:  # sums with one would bypass autograd, and fix the batch size
            op = aten.zeros.default
        if (answer := _in_argument_check(op)) is not None:
            with _disable_current_modes():
                value = torch.tensor(answer)
            return self.constant(value)
        self.watch_generators()
        self.check_operands(op, args, kwargs)
        if op in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default):
            args = (args[0], [axis for index in args[1] for axis in self.without_mask(index)], *args[2:])
        elif _NEEDS_VALUES.intersection(op.tags) and self.constants.has_all(args, kwargs):
            return pytree.tree_map_only(Tensor, self.constant, self.constants.compute(op, args, kwargs))

        reads_shape_only = op._opname.endswith("_like") or op._opname.startswith(("new_", "sym_", "is_"))
        if _in_own_function():
            self.own_functions[users_line(traceback.walk_stack(None))] = None
        elif not op.is_view and not reads_shape_only and op.namespace != "prim":
            args, kwargs = self.cut_operands(op, args, kwargs)
        result = self.call(op, args, kwargs)
        if op.namespace == "prim" or not _tensors(result):
            return result
        if op is aten.clone.default and (args[0].is_conj() or args[0].is_neg()) and self.has_history(args[0]):
            self.resolved[id(result)] = result
        if not reads_shape_only and any(_storage(x) in self.from_weights for x in _tensors(args, kwargs)):
            self.from_weights.update(_storage(x) for x in _tensors(result) if x.is_floating_point() or x.is_complex())
        self.constants.note(op, args, kwargs, result)
        return result

    def call(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """A write under no_grad changes a tensor's values, and its gradient goes on as if it had not."""
        is_unseen = not torch.is_grad_enabled() and not _in_own_function()
        targets = [x for x in _written(op, args, kwargs) if is_unseen and x.grad_fn is not None]
        zeros = [x - stop_gradient(x) for x in targets]
        result = op(*args, **kwargs)
        for target, zero in zip(targets, zeros, strict=True):
            aten.copy_(target, stop_gradient(target) + zero)
        return result

    def constant(self, value: Tensor) -> Tensor:
        with _disable_current_modes():
            value = value.clone(memory_format=torch.contiguous_format)
        fake = aten.lift_fresh_copy(value)
        self.constants.values[id(fake)] = (fake, value)
        return fake

    def without_mask(self, index: Tensor | None) -> list[Tensor | None]:
        """A constant mask as the positions that it selects, whose number is then known."""
        if index is None or index.dtype != torch.bool or not self.constants.has(index):
            return [index]
        return list(map(self.constant, self.constants.compute(torch.nonzero, (index,), {"as_tuple": True})))

    def __torch_dispatch__(self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = self.run(op, args, kwargs or {})
        if _tensors(result):
            mark_new_nodes(users_line(traceback.walk_stack(None)))
        return result
