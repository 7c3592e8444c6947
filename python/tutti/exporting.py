"""From a module to a checked ONNX file."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from tutti import checking, onnx_file
from tutti.errors import ExportError
from tutti.module_state import Tensors, plain_pytorch, single_precision, state_of
from tutti.tracing import BATCH, Axis, Trace, sizes_of, trace

USUAL_BATCHES = range(2, 257)
USUAL_LENGTHS = range(2, 1025)
Sizes = dict[Axis, int]


def _resized(inputs: Tensors, sizes: Sizes) -> Tensors:
    """Cuts samples and rows off, or repeats them."""
    resized = {}
    for name, tensor in inputs.items():
        repeats = range(-(-sizes[BATCH] // len(tensor)))
        # Equal samples would leave BatchNorm nothing but rounding errors.
        copies = [tensor.roll(repeat, -1) if tensor.is_floating_point() else tensor for repeat in repeats]
        tensor = torch.cat(copies)[: sizes[BATCH]]
        resized[name] = tensor[:, torch.arange(sizes[name]) % tensor.shape[1]] if name in sizes else tensor
    return resized


def _inputs_of(example: Mapping[str, Any]) -> Tensors:
    if not isinstance(example, Mapping) or not example:
        raise ExportError("the example must be a dict with one batch for each parameter of forward")
    inputs = {name: single_precision(torch.as_tensor(value)) for name, value in example.items()}
    for name, tensor in inputs.items():
        if not tensor.dim() or not tensor.numel() or len(tensor) != len(next(iter(inputs.values()))):
            raise ExportError(f'"{name}" has the shape {list(tensor.shape)}; all inputs must have the batch axis first')
    return inputs


def _trace_open(
    module: nn.Module, inputs: Tensors, state: Tensors, largest: Sizes, axes: tuple[Axis, ...]
) -> tuple[Trace, Sizes]:
    """Opens these axes. One that stays closed, or whose size forward fixes, gets its size in `largest`."""
    own = sizes_of(inputs)
    sizes = own | largest | {axis: max(own[axis], 2) for axis in axes}  # PyTorch takes a size of 1 for a fixed one
    traced = trace(module, _resized(inputs, sizes), state, list(axes))
    fixed = {axis: size for axis, size in largest.items() if axis not in traced.symbols}
    if any(sizes[axis] != size for axis, size in fixed.items()):
        sizes |= fixed
        traced = trace(module, _resized(inputs, sizes), state, list(traced.symbols))
    return traced, sizes


def _build(
    module: nn.Module, inputs: Tensors, state: Tensors, largest: Sizes, data: Path
) -> tuple[Trace, Sizes, onnx.ModelProto, onnx_file.Lines]:
    """With as many open axes as will do. A mask made by torch.eye(batch), for one, is constant at a fixed size."""
    lengths = tuple(axis for axis in largest if axis is not BATCH)
    for axes in dict.fromkeys([tuple(largest), lengths, ()]):
        try:
            traced, sizes = _trace_open(module, inputs, state, largest, axes)
            return traced, sizes, *onnx_file.build(module, traced, _resized(inputs, sizes), state, data)
        except ExportError as error:
            failure = error
    raise failure


def _other_sizes(traced: Trace, sizes: Sizes, ranges: Mapping[Axis, range]) -> Iterator[Sizes]:
    """One that differs on every open axis, and on each the nearest ones at which forward may take another path."""
    nearby = {axis: sizes[axis] + 1 if axis is BATCH or sizes[axis] < 3 else sizes[axis] - 1 for axis in traced.symbols}
    yield sizes | nearby
    # Lengths that are equal in the example, as those of a text and its mask are, vary together.
    groups = {
        tuple(a for a in traced.symbols if (a is BATCH, sizes[a]) == (axis is BATCH, sizes[axis])): None
        for axis in traced.symbols
    }
    for group in groups:
        size, allowed = sizes[group[0]], ranges[group[0]]
        for side in (range(size + 1, allowed.stop), range(size - 1, max(allowed.start, 2) - 1, -1)):
            candidates = (sizes | dict.fromkeys(group, other) for other in side)
            if doubtful := next((other for other in candidates if not traced.holds_for(other)), None):
                yield doubtful


def _check(check: checking.Check, traced: Trace, inputs: Tensors, sizes: Sizes, ranges: Mapping[Axis, range]) -> None:
    if difference := check.compare(_resized(inputs, sizes), is_first=True):
        suspects = "a gradient hook, or a backward of the module's own that is not linear in the gradient"
        where = f" (see {', '.join(traced.own_functions[:3])})" if traced.own_functions else ""
        hint = f"; tutti cannot follow {suspects}{where}" if "gradient" in difference else ""
        raise ExportError(f"the export is another model: {difference}{hint}")
    for other in _other_sizes(traced, sizes, ranges):
        resized = _resized(inputs, other)
        try:
            difference = check.compare(resized, is_first=False)
        except checking.ModuleFails:
            continue  # the module does not take that size either
        if difference:
            shapes = ", ".join(f"{name} of {list(tensor.shape)}" for name, tensor in resized.items())
            raise ExportError(
                f"the export is another model on a later call, with {shapes}: {difference}; forward must not branch "
                "on a size that varies, or keep anything from one call to the next"
            )
    if not check.evaluates_alike:
        warnings.warn(
            "in eval() mode this module does more than switch Dropout and BatchNorm; tutti trains it rightly, but its "
            "evaluations and predictions follow the training mode in the rest",
            stacklevel=3,
        )


def export(
    module: nn.Module,
    example: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    lengths: Mapping[str, range] | None = None,
) -> None:
    """Writes the module as `path`, with its weights in `path`.data, and checks it against PyTorch.

    `example` is one batch, by the parameters of forward. The batch size stays open. So does axis 1 of the inputs in
    `lengths`, which gives the sizes that it takes; by default those are the inputs of whole numbers, such as tokens.
    """
    path, inputs, state = Path(path), _inputs_of(example), state_of(module)
    largest: Sizes = {BATCH: sizes_of(inputs)[BATCH]}
    if lengths is None:
        whole = [name for name, x in inputs.items() if x.dim() > 1 and not x.is_floating_point() and not x.is_complex()]
        lengths = dict.fromkeys(whole, USUAL_LENGTHS)
        largest |= {name: inputs[name].shape[1] for name in whole}
    else:
        for name, sizes_taken in lengths.items():
            if name not in inputs or inputs[name].dim() < 2:
                raise ExportError(f'lengths names "{name}", which is no input with an axis 1')
            largest[name] = sizes_taken[-1]
    with plain_pytorch(), tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        data = Path(folder, f"{path.name}.data")
        traced, sizes, model, lines = _build(module, inputs, state, largest, data)
        if any(tensor.is_meta for tensor in state.values()) and not checking.fits_in_memory(state):
            warnings.warn(
                "the export was not checked, since the module's weights would not fit in memory; "
                "export a smaller one of its kind to check that",
                stacklevel=2,
            )
        else:
            _check(
                checking.Check(module, state, model, lines, Path(folder)),
                traced,
                inputs,
                sizes,
                dict([(BATCH, USUAL_BATCHES), *lengths.items()]),
            )
        if data.exists():
            data.replace(path.parent / data.name)
        onnx.save(model, path)
