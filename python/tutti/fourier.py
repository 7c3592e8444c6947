"""Fourier transforms of complex tensors held as pairs.

A neural operator keeps a few frequencies of a spectrum. Where the graph shows which (see spectra.py), only those are
computed, as a product with a narrow matrix.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tutti import spectra

aten = torch.ops.aten

# Beyond these, tutti's fast transform takes over from the product.
MOST_FREQUENCIES, LONGEST_SIGNAL = 256, 4096
MANY_CHANNELS = 16  # enough to fill a vector

Frequencies = list[int] | None  # in rising order; None stands for all


def transform(node: Node, x: Tensor, axes: Sequence[int], normalization: int, option: Any) -> Tensor:
    """Computes _fft_r2c, _fft_c2c or _fft_c2r, whose `option` is onesided, forward or the last axis's length."""
    source: Any = node.args[0]
    from_real, to_real = node.target is aten._fft_r2c.default, node.target is aten._fft_c2r.default
    x = x.unsqueeze(-1) if from_real else x
    compact = spectra.held(source)
    lengths = {axis: source.meta["val"].shape[axis] if axis in compact else x.shape[axis] for axis in axes}
    if to_real:
        lengths[axes[-1]] = option
    sizes = dict(lengths)  # of the spectrum
    if to_real or (from_real and option):
        sizes[axes[-1]] = lengths[axes[-1]] // 2 + 1
    scale = math.prod(lengths.values()) ** (-normalization / 2)  # 0: none, 1: by the root, 2: by the length
    if spectra.is_forward_transform(node):
        x = _forward(x, spectra.held(node), sizes)
        return x * scale if normalization else x
    kept = {}
    for axis in axes:
        kept[axis] = _for_product(spectra.entries_filled(source, axis), sizes[axis], lengths[axis])
        x = _keep(x, axis, compact.get(axis), kept[axis], sizes[axis])
    x = _inverse(x * scale if normalization else x, kept, lengths, to_real)
    return x.squeeze(-1) if to_real else x


def frequencies_of(length: int, spacing: float = 1.0, **placement: Any) -> Tensor:
    entries = torch.arange(length)
    return torch.where(2 * entries < length, entries, entries - length) / (length * spacing)


def one_sided_frequencies_of(length: int, spacing: float = 1.0, **placement: Any) -> Tensor:
    return torch.arange(length // 2 + 1) / (length * spacing)


def _for_product(entries: list[int] | None, size: int, length: int) -> Frequencies:
    """The frequencies for a product to compute, or None if the fast transform should compute all."""
    if not isinstance(length, int) or not isinstance(size, int) or length > LONGEST_SIGNAL:
        return None
    frequencies = list(range(size)) if entries is None else [entry for entry in entries if 0 <= entry < size]
    return frequencies if 0 < len(frequencies) <= MOST_FREQUENCIES else None


def _keep(x: Tensor, axis: int, held: Frequencies, kept: Frequencies, size: int) -> Tensor:
    """From an axis that has the frequencies `held` to one with those `kept`, of the first `size`."""
    if held is None:
        return spectra.pick(x.narrow(axis, 0, size), axis, kept)
    if kept is not None:
        return x.narrow(axis, 0, len(kept))
    held = [entry for entry in held if entry < size]
    return spectra.spread(x.narrow(axis, 0, len(held)), axis, held, size)


def _waves(frequencies: list[int], length: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines as [frequencies, length]. They are made by operators, which tutti folds into constants."""
    rows = torch.cat([torch.arange(run.start, run.stop) for run in spectra.runs(frequencies)])
    steps = rows[:, None] * torch.arange(length) % length
    angles = steps.float() * (2 * math.pi / length)
    # A rounded sine of half a turn would give a real coefficient an imaginary part, and flip its angle.
    return angles.cos(), torch.where(2 * steps == length, 0.0, angles.sin())


def real_matrix(real: Tensor, imaginary: Tensor, parts_in: int = 2, parts_out: int = 2) -> Tensor:
    """A complex matrix as it acts on pairs: [..., rows, parts in, columns, parts out]."""
    rows = [[real, imaginary], [-imaginary, real]][:parts_in]
    return torch.stack([torch.stack(row[:parts_out], -1) for row in rows], -3)


def multiply(x: Tensor, matrix: Tensor) -> Tensor:
    """Multiplies [..., entries, parts] by a real_matrix, as one real product."""
    product = x.flatten(-2) @ matrix.flatten(-2).flatten(-3, -2).to(x.dtype)
    return product.reshape(*x.shape[:-2], *matrix.shape[-2:])


def _is_of_channels(x: Tensor, kept: dict[int, Frequencies]) -> bool:
    """Whether products transform [batch, many channels, ..., parts] along all the other axes.

    tutti keeps the channels of such images last in memory. A matrix that comes from the left can then take each axis
    where it lies, and nothing is transposed.
    """
    is_wide = x.dim() > 2 and isinstance(x.shape[1], int) and x.shape[1] >= MANY_CHANNELS
    return is_wide and list(kept) == list(range(2, x.dim() - 1)) and None not in kept.values()


def _multiply_from_left(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """Replaces that axis and the next, which are the matrix's last two, by its first two."""
    columns = x.reshape(-1, math.prod(matrix.shape[2:]), math.prod(x.shape[axis + 2 :]))
    product = matrix.flatten(2).flatten(0, 1).to(x.dtype) @ columns
    return product.reshape(*x.shape[:axis], *matrix.shape[:2], *x.shape[axis + 2 :])


def _forward(x: Tensor, wanted: spectra.Held, sizes: dict[int, int]) -> Tensor:
    lengths = x.shape
    kept = {axis: _for_product(wanted.get(axis), size, lengths[axis]) for axis, size in sizes.items()}
    is_of_channels = _is_of_channels(x, kept)
    x = x.movedim(1, -1) if is_of_channels else x
    for axis, frequencies in reversed(kept.items()):
        if frequencies is None:
            x = _fast_transform(x.movedim(axis, -2), lengths[axis], inverse=False).movedim(-2, axis)
            x = spectra.pick(x.narrow(axis, 0, sizes[axis]), axis, wanted.get(axis))
            continue
        cosines, sines = _waves(frequencies, lengths[axis])
        matrix = real_matrix(cosines.T, -sines.T, parts_in=x.shape[axis if is_of_channels else -1])
        if is_of_channels:  # the parts move from behind the axis to before it, and so behind the next
            x = _multiply_from_left(x, axis - 1, matrix.permute(3, 2, 0, 1))
        else:
            x = multiply(x.movedim(axis, -2), matrix).movedim(-2, axis)
    return x.transpose(1, -1) if is_of_channels else x


def _inverse(x: Tensor, kept: dict[int, Frequencies], lengths: dict[int, int], to_real: bool) -> Tensor:
    is_of_channels = _is_of_channels(x, kept)
    x = x.transpose(1, -1) if is_of_channels else x
    for axis, frequencies in kept.items():
        length, parts_out, shares = lengths[axis], 2, torch.ones(1, 1)
        if to_real and axis == list(kept)[-1]:  # a frequency also counts for its mirror image, if it has one
            entries = torch.arange(length // 2 + 1)[:, None]
            shares = spectra.pick(torch.where((entries == 0) | (2 * entries == length), 1.0, 2.0), 0, frequencies)
            parts_out = 1
        if frequencies is None:
            x = _fast_transform(x.movedim(axis, -2) * shares, length, inverse=True)
            x = (x[..., :parts_out] * length).movedim(-2, axis)
            continue
        cosines, sines = _waves(frequencies, length)
        matrix = real_matrix(cosines * shares, sines * shares, parts_out=parts_out)
        if is_of_channels:  # the parts move from before the axis to behind it, and so before the next
            x = _multiply_from_left(x, axis - 1, matrix.permute(2, 3, 1, 0))
        else:
            x = multiply(x.movedim(axis, -2), matrix).movedim(-2, axis)
    return x.movedim(-1, 1) if is_of_channels else x


def _fast_transform(x: Tensor, length: int, inverse: bool) -> Tensor:
    """ONNX's DFT of [..., entries, parts], padded to the length. It has values only in the exported model."""
    signals = x.reshape(-1, *x.shape[-2:])
    signals = torch.constant_pad_nd(signals, (0, 0, 0, length - x.shape[-2]))
    shape = (signals.shape[0], length, 2)
    results = torch.onnx.ops.symbolic("DFT", (signals,), {"inverse": int(inverse)}, dtype=x.dtype, shape=shape)
    return results.reshape(*x.shape[:-2], length, 2)
