"""One batch of the module's inputs for the export, in the shapes and units that the streams will give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from tutti import job_file
from tutti.columns import Column
from tutti.errors import Error
from tutti.job_file import Job
from tutti.streams import Stream


def batch_size(job: Job) -> int:
    """A module that fixes its batch size keeps this one, which must therefore divide batch.global."""
    batch = job_file.group(job, "batch")
    micro, whole = batch.get("micro"), batch.get("global")
    if isinstance(micro, int | float) and micro >= 1:
        return int(micro)
    if not isinstance(whole, int | float):
        return 4
    return next((size for size in [4, 3, 2, *range(5, 33)] if whole % size == 0), 1)


def make(
    module: nn.Module, streams: list[Stream], columns: Mapping[str, Column], lengths: Mapping[str, range], size: int
) -> dict[str, torch.Tensor]:
    """`lengths` has the streams whose samples differ in length."""
    arrays: dict[str, np.ndarray] = {}
    masks: dict[str, np.ndarray] = {}
    for stream in streams:
        if stream.column is None or not (stream.is_input or stream.name in lengths):
            continue
        column = columns[stream.column]
        try:
            if stream.name in lengths:
                arrays[stream.name], masks[stream.name] = _padded(stream.keys, column, lengths[stream.name], size)
            else:
                arrays[stream.name] = _scaled(stream.keys, _stacked(stream.keys, column.values(ragged=False), size))
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise Error(f"{column.label} does not fit its stream's keys, {stream.keys}: {error}") from None
    for stream in streams:
        if stream.column is None and stream.is_input:
            arrays[stream.name] = _filled(stream.keys, masks, next(iter(arrays.values()), np.ones(size)))
    weight = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.empty(0))
    return {stream.name: _tensor(arrays[stream.name], weight) for stream in streams if stream.is_input}


def _stacked(keys: Job, values: np.ndarray, size: int) -> np.ndarray:
    if keys.get("whole"):
        samples = np.stack([values] * size)
    else:
        rows = np.arange(size) + keys.get("offset", 0)
        if "window" in keys:
            rows = np.arange(size * keys["window"]).reshape(size, -1) + keys.get("offset", 0)
        if "steps" in keys:
            rows = rows[:, None] + np.atleast_1d(keys["steps"])
        samples = np.asarray(values[rows.astype(np.int64) % len(values)])
    return samples.transpose(0, *(axis + 1 for axis in keys["transpose"])) if "transpose" in keys else samples


def _scaled(keys: Job, samples: np.ndarray) -> np.ndarray:
    """The export needs only plausible values, so the batch's own statistics stand in for `normalize`'s."""
    if keys.get("normalize"):
        finite = np.nan_to_num(samples.astype(np.float64))
        axes = tuple(axis for axis in range(samples.ndim) if axis != 1)
        return (finite - finite.mean(axes, keepdims=True)) / (finite.std(axes, keepdims=True) + 1e-6)
    for key, apply in ("scale", np.multiply), ("shift", np.add):
        if key in keys:
            factors = np.asarray(keys[key])
            samples = apply(samples, factors.reshape(-1, *[1] * (samples.ndim - 2)) if factors.ndim else factors)
    return np.nan_to_num(samples) if "missing" in keys else samples


def _padded(keys: Job, column: Column, sizes: range, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first samples with their padding, and the mask of their real rows."""
    rows, lengths = column.values(ragged=True), column.all_lengths()[:size]
    chosen = np.arange(size) % len(lengths)
    starts = (np.cumsum(lengths) - lengths)[chosen]
    width = max(int(lengths.max()), min(2, sizes[-1]), sizes[0])  # PyTorch fixes an axis that it sees as 1
    mask = np.arange(width) < lengths[chosen, None]
    samples = _scaled(keys, np.asarray(rows[(starts[:, None] + np.arange(width)) % len(rows)]))
    samples[~mask] = np.asarray(keys.get("pad", 0)).astype(samples.dtype)
    return samples, mask


def _filled(keys: Job, masks: Mapping[str, np.ndarray], other: np.ndarray) -> np.ndarray:
    if "like" in keys and str(keys["like"]) not in masks:
        raise Error(f'the stream "{keys["name"]}" is like "{keys["like"]}", whose samples do not differ in length')
    mask = masks[keys["like"]] if "like" in keys else np.ones(other.shape[:2], bool)
    fill: Any = keys["fill"]
    if isinstance(fill, int | float):
        return np.full(mask.shape, fill)
    if str(fill).lower() == "positions":
        return np.broadcast_to(np.arange(mask.shape[-1]), mask.shape)
    return mask.astype(np.int64)


def _tensor(values: np.ndarray, weight: torch.Tensor) -> torch.Tensor:
    """Floats get the module's own type. PyTorch has few operators for the wide unsigned integers."""
    if values.dtype.kind == "u" and values.itemsize > 1:
        values = values.astype(np.int64)
    tensor = torch.from_numpy(np.array(values, order="C"))
    tensor = tensor.to(weight.dtype) if tensor.is_floating_point() else tensor
    return tensor if weight.is_meta else tensor.to(weight.device)
