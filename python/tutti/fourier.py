"""Fourier transforms of complex tensors held as pairs.

A neural operator keeps a few frequencies of a spectrum. Where the graph shows which, only those are computed, as a
product with a narrow matrix.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

aten = torch.ops.aten

# Beyond these, tutti's fast transform takes over from the product.
MOST_FREQUENCIES, LONGEST_SIGNAL = 256, 4096
READS_NO_ENTRY = (aten.sym_size.int, aten.sym_numel.default, aten.zeros_like.default, aten.new_zeros.default)
ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)

Frequencies = list[int] | None  # in rising order; None stands for all


def transform(node: Node, x: Tensor, axes: Sequence[int], normalization: int, option: Any) -> Tensor:
    """Computes _fft_r2c, _fft_c2c or _fft_c2r, whose `option` is onesided, forward or the last axis's length."""
    from_real, to_real = node.target is aten._fft_r2c.default, node.target is aten._fft_c2r.default
    source: Any = node.args[0]
    x = x.unsqueeze(-1) if from_real else x
    lengths = {axis: option if to_real and axis == axes[-1] else x.shape[axis] for axis in axes}
    scale = math.prod(lengths.values()) ** (-normalization / 2)  # 0: none, 1: by the root, 2: by the length
    if from_real or (not to_real and option):
        read = {axis: _entries_used(node, axis) for axis in axes}
        sizes = dict(lengths)
        if from_real and option:
            sizes[axes[-1]] = lengths[axes[-1]] // 2 + 1
        kept = {axis: _for_product(read[axis], sizes[axis], lengths[axis]) for axis in axes}
        for axis in reversed(axes):
            x = _forward(x.movedim(axis, -2), kept[axis], sizes[axis]).movedim(-2, axis)
        x = x * scale if normalization else x
        for axis in axes:
            x = _spread(x, axis, kept[axis], sizes[axis])
        return x
    if to_real:
        x = x.narrow(axes[-1], 0, option // 2 + 1)
    kept = {axis: _for_product(_entries_filled(source, axis, node), x.shape[axis], lengths[axis]) for axis in axes}
    for axis in axes:
        x = _pick(x, axis, kept[axis])
    x = x * scale if normalization else x
    for axis in axes:
        x = _inverse(x.movedim(axis, -2), kept[axis], lengths[axis], to_real and axis == axes[-1]).movedim(-2, axis)
    return x.squeeze(-1) if to_real else x


def frequencies_of(length: int, spacing: float = 1.0, **placement: Any) -> Tensor:
    entries = torch.arange(length)
    return torch.where(2 * entries < length, entries, entries - length) / (length * spacing)


def one_sided_frequencies_of(length: int, spacing: float = 1.0, **placement: Any) -> Tensor:
    return torch.arange(length // 2 + 1) / (length * spacing)


def _for_product(entries: set[int] | None, size: int, length: int) -> Frequencies:
    """The frequencies for a product to compute, or None if the fast transform should compute all."""
    if not isinstance(length, int) or not isinstance(size, int) or length > LONGEST_SIGNAL:
        return None
    frequencies = [entry for entry in range(size) if entries is None or entry in entries] or [0]
    return frequencies if len(frequencies) <= MOST_FREQUENCIES else None


def _entries_used(node: Node, axis: int, apart_from: Node | None = None) -> set[int] | None:
    """The positions on an axis that the users of a tensor may read or write. None stands for all."""
    shape = node.meta["val"].shape
    if not isinstance(shape[axis], int):
        return None
    used: set[int] = set()
    for user in node.users:
        if user is apart_from or user.target in READS_NO_ENTRY:
            continue
        origins = _origins(user, axis)
        if origins is None:
            return None
        onward = _entries_used(user, axis)
        used.update(origins if onward is None else (origins[entry] for entry in onward))
    return used


def _entries_filled(node: Node, axis: int, reader: Node) -> set[int] | None:
    """The positions on an axis where a tensor may differ from zero. None stands for all."""
    written = _entries_used(node, axis, apart_from=reader)
    if written is None or node.target in ZEROS:
        return written
    source: Any = node.args[0] if node.args else None
    if node.target is aten.constant_pad_nd.default:
        pads: Any = node.args[1]  # before and after, from the last axis on
        size = source.meta["val"].shape[axis]
        before = dict(zip(reversed(range(source.meta["val"].dim())), pads[::2], strict=False)).get(axis, 0)
        return written | set(range(before, before + size)) if type(before) is type(size) is int else None
    origins = _origins(node, axis)
    if origins is None:
        return None
    filled = _entries_filled(source, axis, node)
    return None if filled is None else written | {entry for entry, origin in enumerate(origins) if origin in filled}


def _origins(node: Node, axis: int) -> list[int] | None:
    """For a node that only slices or rolls a tensor, where each position on an axis comes from."""
    if node.target not in (aten.slice.Tensor, aten.roll.default, aten.alias.default) or node.kwargs:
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


def _runs(frequencies: list[int]) -> list[range]:
    groups = (list(group) for _, group in groupby(enumerate(frequencies), lambda pair: pair[1] - pair[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in groups]


def _pick(x: Tensor, axis: int, frequencies: Frequencies) -> Tensor:
    if frequencies is None or len(frequencies) == x.shape[axis]:
        return x
    return torch.cat([x.narrow(axis, run.start, len(run)) for run in _runs(frequencies)], axis)


def _spread(x: Tensor, axis: int, frequencies: Frequencies, size: int) -> Tensor:
    """Undoes _pick, with zeros for the other frequencies."""
    if frequencies is None or len(frequencies) == size:
        return x

    def zeros(count: int) -> list[Tensor]:
        return [x.new_zeros(*x.shape[:axis], count, *x.shape[axis + 1 :])] if count else []

    pieces, end = [], 0
    for run in _runs(frequencies):
        pieces += [*zeros(run.start - end), x.narrow(axis, frequencies.index(run.start), len(run))]
        end = run.stop
    return torch.cat(pieces + zeros(size - end), axis)


def _waves(frequencies: list[int], length: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines as [frequencies, length]. They are made by operators, which tutti folds into constants."""
    rows = torch.cat([torch.arange(run.start, run.stop) for run in _runs(frequencies)])
    steps = rows[:, None] * torch.arange(length) % length
    angles = steps.float() * (2 * math.pi / length)
    # A rounded sine of half a turn would give a real coefficient an imaginary part, and flip its angle.
    return angles.cos(), torch.where(2 * steps == length, 0.0, angles.sin())


def _product(x: Tensor, real: Tensor, imaginary: Tensor, parts_out: int) -> Tensor:
    """Multiplies [..., entries, parts] by a complex matrix, as one real product."""
    rows = [[real, imaginary], [-imaginary, real]][: x.shape[-1]]
    matrix = torch.stack([torch.stack(row[:parts_out], -1) for row in rows], 1)
    product = x.flatten(-2) @ matrix.flatten(2).flatten(0, 1).to(x.dtype)
    return product.reshape(*x.shape[:-2], real.shape[1], parts_out)


def _forward(x: Tensor, frequencies: Frequencies, size: int) -> Tensor:
    if frequencies is None:
        return _fast_transform(x, x.shape[-2], inverse=False).narrow(-2, 0, size)
    cosines, sines = _waves(frequencies, x.shape[-2])
    return _product(x, cosines.T, -sines.T, parts_out=2)


def _inverse(x: Tensor, frequencies: Frequencies, length: int, to_real: bool) -> Tensor:
    parts_out = 1 if to_real else 2
    shares = torch.ones(1, 1)
    if to_real:  # a frequency also counts for its mirror image, if it has one
        entries = torch.arange(length // 2 + 1)[:, None]
        shares = _pick(torch.where((entries == 0) | (2 * entries == length), 1.0, 2.0), 0, frequencies)
    if frequencies is None:
        return _fast_transform(x * shares, length, inverse=True)[..., :parts_out] * length
    cosines, sines = _waves(frequencies, length)
    return _product(x, cosines * shares, sines * shares, parts_out)


def _fast_transform(x: Tensor, length: int, inverse: bool) -> Tensor:
    """ONNX's DFT of [..., entries, parts], padded to the length. It has values only in the exported model."""
    signals = x.reshape(-1, *x.shape[-2:])
    signals = torch.constant_pad_nd(signals, (0, 0, 0, length - x.shape[-2]))
    shape = (signals.shape[0], length, 2)
    spectra = torch.onnx.ops.symbolic("DFT", (signals,), {"inverse": int(inverse)}, dtype=x.dtype, shape=shape)
    return spectra.reshape(*x.shape[:-2], length, 2)
