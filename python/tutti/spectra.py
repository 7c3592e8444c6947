"""Which entries of a spectrum matter, as far as the traced graph shows.

A neural operator reads a few frequencies of a spectrum, and writes a few into a tensor of zeros. Such a tensor is held
compact: along an axis it has only the positions that something reads or writes. Its slices and rolls are compact too,
until one is used whole. So any other operator sees a tensor of the shape that it expects.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.fx import Node

aten = torch.ops.aten

ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
READS_NO_ENTRY = (aten.sym_size.int, aten.zeros_like.default, aten.new_zeros.default)
MOVES = (aten.slice.Tensor, aten.roll.default, aten.alias.default)

Held = dict[int, list[int]]  # by axis, the positions in rising order; an axis that is whole is left out
_HELD: WeakKeyDictionary[Node, Held] = WeakKeyDictionary()


def is_forward_transform(node: Node) -> bool:
    return node.target is aten._fft_r2c.default or (node.target is aten._fft_c2c.default and bool(node.args[3]))


def _is_inverse_transform(node: Node) -> bool:
    return node.target in (aten._fft_c2r.default, aten._fft_c2c.default) and not is_forward_transform(node)


def _axes_of(transform: Any) -> Sequence[int]:
    return list(transform.args[1])


def held(node: Node) -> Held:
    """What the tensor that stands for this node has of it."""
    if node not in _HELD:
        _HELD[node] = _find_held(node)
    return _HELD[node]


def _find_held(node: Node) -> Held:
    value = node.meta.get("val")
    if not isinstance(value, Tensor) or not value.is_complex():
        return {}
    positions: dict[int, set[int] | None] = {}
    if is_forward_transform(node):
        positions = {axis: _entries_used(node, axis, of_zeros=False) for axis in _axes_of(node)}
    elif node.target in ZEROS:
        positions = {axis: _entries_used(node, axis, of_zeros=True) for axis in range(value.dim())}
    elif node.target in MOVES:
        source: Any = node.args[0]
        moved = {axis: (_origins(node, axis) or [], set(had)) for axis, had in held(source).items()}
        entries = {axis: [i for i, at in enumerate(origins) if at in had] for axis, (origins, had) in moved.items()}
        return {axis: kept for axis, kept in entries.items() if len(kept) < value.shape[axis]}
    kept = {axis: sorted(used or [0]) for axis, used in positions.items() if used is not None}
    return {axis: entries for axis, entries in kept.items() if len(entries) < value.shape[axis]}


def _entries_used(node: Node, axis: int, of_zeros: bool) -> set[int] | None:
    """The positions on an axis that the users of a tensor may read or write. None stands for all.

    In a tensor that began as zeros, an inverse transform needs only what the other users may have written.
    """
    if not isinstance(node.meta["val"].shape[axis], int):
        return None
    used: set[int] = set()
    for user in node.users:
        if user.target in READS_NO_ENTRY or (of_zeros and _is_inverse_transform(user) and axis in _axes_of(user)):
            continue
        origins = _origins(user, axis)
        if origins is None:
            return None
        if user.target is aten.slice.Tensor and len(origins) > 1 and origins[1] > origins[0] + 1:
            used.update(range(origins[0], origins[-1] + 1))  # so that its steps stay even
            continue
        onward = _entries_used(user, axis, of_zeros)
        used.update(origins if onward is None else (origins[entry] for entry in onward))
    return used


def entries_filled(node: Node, axis: int) -> list[int] | None:
    """For an inverse transform's input, the positions on an axis that may differ from zero. None stands for all."""
    if axis in (compact := held(node)):
        return compact[axis]
    written = _entries_used(node, axis, of_zeros=True)
    source: Any = node.args[0] if node.args else None
    if written is None or node.target not in (aten.constant_pad_nd.default, *MOVES):
        return None
    if node.target in MOVES:
        origins, filled = _origins(node, axis), entries_filled(source, axis)
        if origins is None or filled is None:
            return None
        return sorted(written.union(entry for entry, origin in enumerate(origins) if origin in filled))
    pads: Any = node.args[1]  # before and after, from the last axis on
    size = source.meta["val"].shape[axis]
    before = dict(zip(reversed(range(source.meta["val"].dim())), pads[::2], strict=False)).get(axis, 0)
    return sorted(written.union(range(before, before + size))) if type(before) is type(size) is int else None


def _origins(node: Node, axis: int) -> list[int] | None:
    """For a node that only slices or rolls a tensor, where each position on an axis comes from."""
    if node.target not in MOVES or node.kwargs:
        return None
    source: Any
    options: list[Any]
    source, *options = node.args
    shape = source.meta["val"].shape
    if not isinstance(shape[axis], int):
        return None
    origins = list(range(shape[axis]))
    if node.target is aten.slice.Tensor:
        along, *bounds = options + [0, None, None, 1][len(options) :]
        if along % len(shape) == axis:
            return None if any(isinstance(bound, Node) for bound in bounds) else origins[slice(*bounds)]
    if node.target is aten.roll.default:
        if len(options) < 2 or not options[1] or any(isinstance(shift, Node) for shift in options[0]):
            return None
        shift = sum(shift for shift, along in zip(*options, strict=True) if along % len(shape) == axis)
        return [(origin - shift) % len(origins) for origin in origins]
    return origins


def compact_arguments(node: Node, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments with which a slice, a roll or zeros_like has its effect, if its first is compact."""
    source = node.args[0] if node.args else None
    compact = held(source) if isinstance(source, Node) else {}
    if not compact or not isinstance(source, Node):
        return args
    x, shape = args[0], source.meta["val"].shape
    if node.target is aten.zeros_like.default:
        sizes = [shape[axis] if axis in compact else size for axis, size in enumerate(x.shape)]
        return x.new_zeros(sizes), *args[1:]
    if node.target is aten.slice.Tensor and (axis := (*args, 0)[1] % len(shape)) in compact:
        origins = _origins(node, axis) or [0, -1]
        start, end = bisect_left(compact[axis], origins[0]), bisect_left(compact[axis], origins[-1] + 1)
        return x, axis, start, end, *args[4:]
    if node.target is aten.roll.default:
        shifts = {axis % len(shape): 0 for axis in args[2]}
        for shift, axis in zip(args[1], args[2], strict=True):
            shifts[axis % len(shape)] += shift
        for axis in shifts.keys() & compact.keys():  # by as many as wrap around
            shifts[axis] = sum(at + shifts[axis] % shape[axis] >= shape[axis] for at in compact[axis])
        return x, list(shifts.values()), list(shifts)
    return args


def compact_zeros(node: Node, zeros: Tensor) -> Tensor:
    compact = held(node)
    for axis, entries in compact.items():
        zeros = zeros.narrow(axis, 0, len(entries))
    return zeros.clone() if compact else zeros


def runs(entries: list[int]) -> list[range]:
    """Consecutive positions, as ranges."""
    groups = (list(group) for _, group in groupby(enumerate(entries), lambda pair: pair[1] - pair[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in groups]


def pick(x: Tensor, axis: int, entries: list[int] | None) -> Tensor:
    if entries is None or len(entries) == x.shape[axis]:
        return x
    return torch.cat([x.narrow(axis, run.start, len(run)) for run in runs(entries)], axis)


def spread(x: Tensor, axis: int, entries: list[int], size: int) -> Tensor:
    """Undoes `pick`, with zeros in the other positions."""

    def zeros(count: int) -> list[Tensor]:
        return [x.new_zeros(*x.shape[:axis], count, *x.shape[axis + 1 :])] if count else []

    pieces, end = [], 0
    for run in runs(entries):
        pieces += [*zeros(run.start - end), x.narrow(axis, entries.index(run.start), len(run))]
        end = run.stop
    return torch.cat(pieces + zeros(size - end), axis)
