"""Keeps the backward of a custom autograd Function, such as gradient reversal or a straight-through estimator.

A backward is a linear map B from the result's gradient to the operand's. The result y is traced as
stop(y) + transpose(B)(x - stop(x)), which has y's value and B as its backward. Autograd gives the transpose, as the
backward of the backward. The check finds a backward that is not linear.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction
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


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Steps in below Function.apply, which a module may have bound to a name already."""
    _SingleLevelFunction.apply = classmethod(_apply)
    try:
        yield
    finally:
        del _SingleLevelFunction.apply
