"""Runs a trace again inside PyTorch's exporter, restating the operators that it would lose or get wrong."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from tutti import complex_pairs, derivatives, draws, formulas, fourier
from tutti.errors import ExportError
from tutti.module_state import as_real, single_precision
from tutti.recording import mark_new_nodes, stop_gradient

aten = torch.ops.aten


@torch.library.custom_op("tutti::batch_norm", mutates_args=())  # type: ignore[untyped-decorator]
def training_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> Tensor:
    """It hides the update of the statistics, which the exporter cannot express and ONNX's operator implies."""
    return F.batch_norm(x, None, None, scale, bias, True, momentum, eps)


training_batch_norm.register_fake(lambda x, *_: torch.empty_like(x))


def _batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, trains: bool, momentum: float, eps: float
) -> Any:
    scale = x.new_ones(x.shape[1]) if scale is None else scale
    bias = x.new_zeros(x.shape[1]) if bias is None else bias
    if not trains:
        return aten._native_batch_norm_legit_no_training(x, scale, bias, mean, variance, momentum, eps)
    axes, channels = [0, *range(2, x.dim())], [-1] + [1] * (x.dim() - 2)
    own_mean = x.mean(axes)
    centred = x - own_mean.view(channels)
    factor = ((centred * centred).mean(axes) + eps).rsqrt()
    if mean is None:
        return centred * (factor * scale).view(channels) + bias.view(channels), own_mean, factor
    return training_batch_norm(x, scale, bias, mean, variance, momentum, eps), own_mean, factor


def _embedding(table: Tensor, rows: Tensor, padding_row: int = -1, by_frequency: bool = False, *_: bool) -> Tensor:
    if by_frequency:
        raise NotImplementedError("scale_grad_by_freq is not supported")
    found = F.embedding(rows, table)
    return found if padding_row < 0 else torch.where((rows == padding_row)[..., None], stop_gradient(found), found)


def _attention(q: Tensor, k: Tensor, v: Tensor, dropout: float = 0, is_causal: bool = False, **options: Any) -> Any:
    if k.shape[1] != q.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=is_causal, **options), None


def _spread(index: Tensor, axis: int, source: Tensor) -> Tensor:
    along = [-1 if i == axis % source.dim() else 1 for i in range(source.dim())]
    return index.long().view(along).expand_as(source)


def _index_add(x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    return _scatter_add(x, axis, _spread(index, axis, source), source if alpha == 1 else source * alpha)


def _embedding_bag(
    table: Tensor,
    rows: Tensor,
    starts: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    _: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding_row: int = -1,
) -> Any:
    found = _embedding(table, rows, -1, by_frequency)
    found = found if weights is None else found * weights[:, None]
    count = starts.shape[0] - int(has_end)
    bags = (torch.arange(rows.shape[0])[:, None] >= starts).sum(1) - 1
    bags = torch.where(rows == padding_row, count, bags)[:, None].expand_as(found)  # a spare bag takes the padding
    reduce = ("sum", "mean", "amax")[mode]
    return _scatter_reduce(torch.zeros(count + 1, table.shape[1]), 0, bags, found, reduce, False)[:-1], None, None, None


def _fitted(source: Tensor, index: Tensor) -> Tensor:
    """PyTorch lets a scatter's source be larger than its index, and ONNX does not."""
    for axis, size in enumerate(index.shape):
        source = source if source.shape[axis] == size else source.narrow(axis, 0, size)
    return source


def _scatter_add(x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    return x.scatter_add(axis, index, _fitted(source, index))


def _scatter_reduce(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    source = _fitted(source, index)
    counts = torch.zeros_like(x).scatter_add(axis, index, torch.ones_like(source))
    neutral = {"sum": 0, "mean": 0, "prod": 1, "amax": -torch.inf, "amin": torch.inf}[reduce]
    start = x if include_self else torch.where(counts > 0, neutral, x)
    if reduce not in ("sum", "mean"):
        return start.scatter_reduce(axis, index, source, reduce)
    total = start.scatter_add(axis, index, source)
    return total if reduce == "sum" else total / (counts + int(include_self)).clamp(min=1)


def _index_reduce(x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Tensor:
    return _scatter_reduce(x, axis, _spread(index, axis, source), source, reduce, **options)


def _max_unpool(x: Tensor, winners: Tensor, size: list[int]) -> Tensor:
    canvas = torch.zeros(*x.shape[:-2], size[0] * size[1])
    return canvas.scatter(-1, winners.flatten(-2), x.flatten(-2)).unflatten(-1, size)


def _index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    """By the elements' numbers, which takes any mixture of indices."""
    given = [index for index in indices if index is not None]
    if any(index.dtype == torch.bool for index in given):
        if len(given) > 1 or values.numel() > 1:
            raise NotImplementedError("only one number can be assigned through a mask; use torch.where")
        mask = given[0].view(*given[0].shape, *[1] * (x.dim() - len(indices) + 1 - given[0].dim()))
        return torch.where(mask, x + values if accumulate else values, x)
    numbers = aten.index(torch.arange(x.numel()).view(x.shape), indices)
    scatter = torch.scatter_add if accumulate else torch.scatter
    return scatter(x.flatten(), 0, numbers.flatten(), values.expand(numbers.shape).flatten()).view(x.shape)


def _index_copy(x: Tensor, axis: int, index: Tensor, source: Any) -> Tensor:
    source = source if isinstance(source, Tensor) else x.new_full([], source)
    return _index_put(x, [*[None] * (axis % x.dim()), index.flatten()], source)


def _scatter_combining(x: Tensor, axis: int, index: Tensor, source: Any, *, reduce: str) -> Tensor:
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return _scatter_reduce(x, axis, index, source, {"add": "sum", "multiply": "prod"}[reduce])


def _roll(x: Tensor, shifts: list[int], axes: list[int] | None = None) -> Tensor:
    if not axes:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[axis]
        cut = -shift % size
        x = torch.cat([x.narrow(axis, cut, size - cut), x.narrow(axis, 0, cut)], axis)
    return x


RESTATED: dict[Any, Callable[..., Any]] = {
    aten.detach.default: lambda x: x,  # the recorder has marked where gradients stop
    aten.view.default: aten.reshape,  # strides may differ from those of the trace
    aten._unsafe_view.default: aten.reshape,
    aten._neg_view.default: aten.neg,  # the imaginary part of a conjugate
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: lambda x, scale, bias, *rest: _batch_norm(
        x, scale, bias, None, None, *rest
    ),
    aten.embedding.default: _embedding,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten.index_add.default: _index_add,
    aten.scatter_add.default: _scatter_add,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_put.default: _index_put,
    aten._unsafe_index_put.default: _index_put,
    aten.index_reduce.default: _index_reduce,
    aten.max_unpool2d.default: _max_unpool,
    aten.index_copy.default: _index_copy,
    aten.index_fill.int_Scalar: _index_copy,
    aten.index_fill.int_Tensor: _index_copy,
    aten.scatter.reduce: _scatter_combining,
    aten.scatter.value_reduce: _scatter_combining,
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    aten.fft_fftfreq.default: fourier.frequencies_of,
    aten.fft_rfftfreq.default: fourier.one_sided_frequencies_of,
    aten.roll.default: _roll,
    aten.unbind.int: lambda x, axis=0: [x.select(axis, index) for index in range(x.shape[axis])],
    **derivatives.RESTATED,
    **formulas.RESTATED,
}


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *args, **kwargs: x.copy_(function(x, *args, **kwargs))


RESTATED |= {
    twin: _in_place(function)
    for op, function in RESTATED.items()
    if op is not aten.detach.default
    and (twin := getattr(getattr(aten, f"{op._opname}_", None), op._overloadname, None))
}


def _is_dropout_mask(node: torch.fx.Node) -> bool:
    """Draws that are divided by their own chance, as in Dropout2d and stochastic depth."""
    divisors = [user.args[1] for user in node.users if user.target in (aten.div_.Tensor, aten.div_.Scalar)]
    return node.target is aten.bernoulli_.float and list(node.args[1:] or [0.5]) == divisors


def _draw(node: torch.fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    if _is_dropout_mask(node):  # as a Dropout, it is off in evaluations
        chance = args[1] if args[1:] else 0.5
        return args[0].copy_(aten.native_dropout(torch.full_like(args[0], chance), 1 - chance, True)[0])
    if not node.target._opname.endswith("_"):  # no gradient reaches a distribution's mean or chance
        args = pytree.tree_map_only(Tensor, stop_gradient, args)
    values = draws.draw(node.target, args, kwargs, torch.rand_like, torch.randn_like, torch.bernoulli)
    if values is None:
        raise NotImplementedError("make it from torch.rand or torch.randn")
    return values


def _has_complex(node: torch.fx.Node) -> bool:
    values = pytree.tree_leaves([other.meta.get("val") for other in (node, *node.all_input_nodes)])
    return any(isinstance(value, Tensor) and value.is_complex() for value in values)


class Lowering(torch.fx.Interpreter):
    """A complex tensor is a float one here, with a last axis of 2."""

    def get_attr(self, target: str, args: object, kwargs: object) -> Any:
        return self.constants[target]

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        attributes = graph.graph.find_nodes(op="get_attr")
        self.constants = {node.target: as_real(single_precision(self.fetch_attr(node.target))) for node in attributes}

    def write_through(self, view: torch.fx.Node, values: Tensor) -> Tensor:
        """For a diagonal or other strided view, which the exporter cannot write to."""
        (base, *args), kwargs = self.fetch_args_kwargs_from_env(view)
        numbers = view.target(torch.arange(base.numel()).view(base.shape), *args, **kwargs)
        base.copy_(base.flatten().scatter(0, numbers.flatten(), values.flatten()).view(base.shape))
        return self.env[view]

    def lower(self, node: torch.fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op = node.target
        if _has_complex(node) and op.namespace == "aten" and op is not aten.detach.default:
            return complex_pairs.run_on_pairs(node, args, kwargs, RESTATED)
        if op._opname.endswith("_") and node.args[0].target in (aten.diagonal.default, aten.as_strided.default):
            return self.write_through(node.args[0], op(args[0].clone(), *args[1:], **kwargs))
        if op in RESTATED:
            return RESTATED[op](*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags and op is not aten.native_dropout.default:
            return _draw(node, args, kwargs)
        return op(*args, **kwargs)

    def run_node(self, node: torch.fx.Node) -> Any:
        if not isinstance(node.target, torch._ops.OpOverload):
            return super().run_node(node)
        try:
            result = self.lower(node, *self.fetch_args_kwargs_from_env(node))
        except Exception as error:
            raise ExportError(f"{node.meta.get('line')}: {node.target} cannot be exported: {error}") from error
        mark_new_nodes(node.meta.get("line"))
        return result
