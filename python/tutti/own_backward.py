"""Keeps the backward of a custom autograd Function, such as gradient reversal or a straight-through estimator.

A backward is a linear map B from the result's gradient to the operand's. The result y is traced as
stop(y) + transpose(B)(x - stop(x)), which has y's value and B as its backward. Autograd gives the transpose, as the
backward of the backward. The check finds a backward that is not linear.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import BuiltinMethodType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, _SingleLevelFunction
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, set_proxy_slot


def _differentiable(values: Any) -> list[Tensor]:
    values = values if isinstance(values, tuple | list) else [values]
    return [value for value in values if isinstance(value, Tensor) and value.requires_grad]


def _trace_backward(operands: list[Tensor], results: list[Tensor]) -> None:
    incoming = [torch.zeros_like(result, requires_grad=True) for result in results]
    outgoing = torch.autograd.grad(results, operands, incoming, create_graph=True, allow_unused=True)
    pairs = [(dx, x - x.detach()) for dx, x in zip(outgoing, operands, strict=True) if _differentiable(dx)]
    if not pairs:
        return  # once_differentiable: forward's own derivative stands in
    gradients, offsets = zip(*pairs, strict=True)
    zeros = torch.autograd.grad(gradients, incoming, offsets, create_graph=True, allow_unused=True)
    tracer = get_proxy_mode().tracer
    for result, zero in zip(results, zeros, strict=True):
        if zero is not None:  # only the trace changes, so derivatives inside forward still call the Function
            set_proxy_slot(result, tracer, get_proxy_slot(result.detach() + zero, tracer))


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    apply = super(_SingleLevelFunction, function).apply
    is_pytorchs = function.__module__.startswith("torch.") or torch._C._are_functorch_transforms_active()
    if is_pytorchs or not torch.is_grad_enabled():
        return apply(*args, **kwargs)
    views = [x.view_as(x) if _differentiable([x]) else x for x in args]  # one operand may depend on another
    result = apply(*views, **kwargs)
    if _differentiable(result):
        _trace_backward(_differentiable(views), _differentiable(result))
    return result


def _is_bound_apply(value: object) -> bool:
    if type(value) is not BuiltinMethodType or value.__name__ != "apply":
        return False
    return isinstance(value.__self__, type) and issubclass(value.__self__, Function)


@contextlib.contextmanager
def kept(module: nn.Module) -> Iterator[None]:
    """Steps into every call of a Function, also through a name that its `apply` was given before."""
    with contextlib.ExitStack() as patches:
        if isinstance(vars(Function)["apply"], classmethod):  # it is written in Python, and calls its base class's
            patches.enter_context(patch.object(_SingleLevelFunction, "apply", classmethod(_apply)))
        else:
            patches.enter_context(patch.object(Function, "apply", classmethod(_apply)))
            for holder in (*sys.modules.values(), *module.modules()):
                names = getattr(holder, "__dict__", {})
                for name, value in [item for item in names.items() if _is_bound_apply(item[1])]:
                    names[name] = value.__self__.apply
                    patches.callback(names.update, {name: value})
        yield
