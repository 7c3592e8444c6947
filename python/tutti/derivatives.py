"""Autograd's backward operators, for derivatives inside forward, as operators that tutti can differentiate again."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tutti.recording import stop_gradient

aten = torch.ops.aten


def _only_of_input(wanted: list[bool]) -> None:
    if any(wanted[1:]):
        raise NotImplementedError(
            "inside forward, this layer can be differentiated by its input, but not by its weights"
        )


def _convolution(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    _: object,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    __: object,
    groups: int,
    wanted: list[bool],
) -> Any:
    _only_of_input(wanted)
    axes = x.dim() - 2
    stride, padding, dilation = (list(values) * (axes // len(values)) for values in (stride, padding, dilation))
    unreached = [  # the pixels at the far end that no window covers
        x.shape[2 + i] - ((dy.shape[2 + i] - 1) * stride[i] - 2 * padding[i] + dilation[i] * (w.shape[2 + i] - 1) + 1)
        for i in range(axes)
    ]
    dx = aten.convolution(
        dy, w, None, stride, padding, dilation, not transposed, [0] * axes if transposed else unreached, groups
    )
    return dx, None, None


def _average_pool(dy: Tensor, x: Tensor, window: list[int], *options: Any) -> Any:
    stride, padding, rounds_up, counts_padding, divisor = options
    if rounds_up or (any(padding) and not counts_padding):
        raise NotImplementedError("its windows must all have one size")
    window = list(window) * (2 // len(window))
    w = torch.full([x.shape[1], 1, *window], 1 / (divisor or math.prod(window)))
    return _convolution(dy, x, w, None, stride or window, padding, [1], False, None, x.shape[1], [True])[0]


def _max_pool(dy: Tensor, x: Tensor, *options: Any) -> Tensor:
    winners = options[-1]
    return torch.zeros_like(x).flatten(2).scatter_add(2, winners.flatten(2), dy.flatten(2)).view(x.shape)


def _normalization(dy: Tensor, x: Tensor, saved_factor: Tensor, axes: list[int]) -> Tensor:
    """The saved factor, 1 / sqrt(variance + eps), has no history. So it is given its dependence on x again."""
    centred = x - x.mean(axes, True)
    variance = (centred * centred).mean(axes, True)
    saved_factor = saved_factor.reshape(variance.shape)
    factor = saved_factor * (1 + saved_factor * saved_factor * (variance - stop_gradient(variance))).rsqrt()
    normalized = centred * factor
    return factor * (dy - dy.mean(axes, True) - normalized * (dy * normalized).mean(axes, True))


def _layer_norm(
    dy: Tensor, x: Tensor, shape: list[int], _: object, factor: Tensor, scale: Any, __: object, wanted: list[bool]
) -> Any:
    _only_of_input(wanted)
    return _normalization(dy if scale is None else dy * scale, x, factor, list(range(-len(shape), 0))), None, None


def _batch_norm(
    dy: Tensor, x: Tensor, scale: Any, _: object, variance: Any, __: object, factor: Tensor, *options: Any
) -> Any:
    trains, eps, wanted = options
    _only_of_input(wanted)
    channels = [-1] + [1] * (x.dim() - 2)
    dy = dy if scale is None else dy * scale.view(channels)
    if trains:
        return _normalization(dy, x, factor, [0, *range(2, x.dim())]), None, None
    return dy * (variance + eps).rsqrt().view(channels), None, None


RESTATED: dict[Any, Callable[..., Any]] = {
    aten.convolution_backward.default: _convolution,
    aten.avg_pool2d_backward.default: _average_pool,
    aten.max_pool2d_with_indices_backward.default: _max_pool,
    aten.native_layer_norm_backward.default: _layer_norm,
    aten.native_batch_norm_backward.default: _batch_norm,
}
