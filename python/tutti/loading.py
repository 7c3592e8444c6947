"""A run's weights, back into a module."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import safetensors
import safetensors.torch
import torch
from torch import nn

from tutti.command import call
from tutti.errors import Error

COUNTER = "num_batches_tracked"
Tensors = dict[str, torch.Tensor]


def load(module: nn.Module, run: str | os.PathLike[str], *, best: bool = False, strict: bool = True) -> None:
    """Gives the module the weights that `tutti export` would take from a run, or those of a safetensors file.

    With `best` they are those of the best evaluation. Without `strict`, the run may lack some of the module's
    weights; a file may always lack the frozen ones. After an error the module is as it was.
    """
    path = Path(run).expanduser().absolute()
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    with _weights_file(path, best) as file:
        values = _read(file)
        given = {id(own[name]) for name in values if name in own}
        lacking = [name for name, weight in module.named_parameters() if id(weight) not in given]
        lacking = [name for name in lacking if strict and (path.is_dir() or own[name].requires_grad)]
        buffers = [name for name in _stateful_buffers(module) if id(own[name]) not in given]
        if (lacking or buffers) and path.is_dir() and (file.parent / "model.onnx").exists():
            unread, constants = _ask_model(file.parent / "model.onnx", buffers)
            lacking, values = [name for name in lacking if name not in unread], values | constants
    values = {name: _fitted(path, name, value, own) for name, value in values.items()}
    if lacking:
        raise Error(f'{path} is of another module: it has no weight "{lacking[0]}"; strict=False loads the others')
    _count_batches(module, own, values, _micro_batches(path))
    _assign(module, own, values)


def trained_weights(run: str | os.PathLike[str], *, best: bool = False) -> Tensors:
    """What a run changed, without the frozen weights: for a LoRA run, its adapter. `load` takes a file of them."""
    folder = Path(run).expanduser().absolute()
    manifests = sorted(folder.glob("checkpoints/step-*/manifest.json"))
    if not manifests:
        raise Error(f"{folder} has no checkpoint, which would tell the trained weights from the frozen ones")
    trained = {tensor["name"] for tensor in json.loads(manifests[-1].read_bytes())["tensors"]}
    with _weights_file(folder, best) as file:
        return {name: value.clone() for name, value in _read(file).items() if f"weight/{name}" in trained}


@contextlib.contextmanager
def _weights_file(run: Path, best: bool) -> Iterator[Path]:
    if not run.exists():
        raise Error(f"there is no run at {run}")
    if run.is_file():
        yield run
    elif best and not (run / "best.safetensors").exists():
        raise Error(f"{run} has no best weights, since it has not been evaluated")
    elif (run / "weights.safetensors").exists():
        newest = "ema.safetensors" if (run / "ema.safetensors").exists() else "weights.safetensors"
        yield run / ("best.safetensors" if best else newest)
    else:  # it is stopped or still training, and only the command reads checkpoints
        with tempfile.TemporaryDirectory() as folder:
            call("export", str(run), "--output", ".", *["--best"] * best, cwd=Path(folder))
            yield Path(folder) / "weights.safetensors"


def _read(file: Path) -> Tensors:
    try:
        tensors: Tensors = safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"{file} cannot be read as safetensors: {error}") from None
    return tensors


def _stateful_buffers(module: nn.Module) -> list[str]:
    """Those that may differ from the run's: random features, say, or any that is on the meta device."""
    saved = module.state_dict()
    names = [name for name, buffer in module.named_buffers() if name in saved or buffer.is_meta]
    return [name for name in names if not name.endswith(COUNTER)]


def _ask_model(path: Path, buffers: list[str]) -> tuple[list[str], Tensors]:
    """What the weights' file lacks: the names of the weights that forward never reads, and those buffers' values."""
    model = onnx.load(path, load_external_data=False)
    unread = next((entry.value for entry in model.metadata_props if entry.key == "tutti.unread"), "[]")
    constants = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor, str(path.parent)))
        for tensor in model.graph.initializer
        if tensor.name in buffers
    }
    return json.loads(unread), constants


def _fitted(run: Path, name: str, value: torch.Tensor, own: Mapping[str, torch.Tensor]) -> torch.Tensor:
    if name not in own:
        raise Error(f'{run} is of another module: this one has no weight "{name}"')
    if own[name].is_complex() and value.is_floating_point() and value.shape[-1:] == (2,):
        value = torch.view_as_complex(value.float().contiguous())
    if value.shape != own[name].shape or value.is_complex() != own[name].is_complex():
        raise Error(
            f'{run} is of another module: "{name}" is {value.dtype} {list(value.shape)} there, '
            f"and {own[name].dtype} {list(own[name].shape)} here"
        )
    return value


def _is_unchanged(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    """As far as the tensor's type and float32, in which tutti computes, can both tell."""
    coarser = torch.float32 if tensor.dtype == torch.float64 else tensor.dtype
    return not tensor.is_meta and bool(torch.equal(tensor.detach().to("cpu", coarser), value.to(coarser)))


def _micro_batches(run: Path) -> int:
    """How many a run has trained on, with a short last step counted as a whole one."""
    try:
        job = (run / "job.cfg").read_text("utf-8", "replace")
        last_line = (run / "metrics.jsonl").read_bytes().split(b"\n")[-2]
        whole, micro = (int(re.findall(rf"\b{key} = (\d+)", job)[-1]) for key in ("global", "micro"))
    except (OSError, IndexError):  # weights alone
        return 0
    return int(json.loads(last_line)["step"]) * (whole // micro)


def _count_batches(module: nn.Module, own: Tensors, values: Tensors, batches: int) -> None:
    """Adds num_batches_tracked to `values`, as PyTorch would have counted it in each BatchNorm that has moved."""
    for name, counter in module.named_buffers():
        prefix = name.removesuffix(COUNTER)
        mean = f"{prefix}running_mean"
        if prefix != name and name not in values and mean in values and not _is_unchanged(own[mean], values[mean]):
            values[name] = torch.tensor(batches + (0 if counter.is_meta else int(counter)))


def _assign(module: nn.Module, own: Tensors, values: Tensors) -> None:
    """In place, so that optimizers and ties hold. A meta tensor has no place, so its owners all get one new tensor."""
    made = {}
    with torch.no_grad():
        for name, value in values.items():
            tensor = own[name]
            if tensor.is_meta:
                real = value.to(tensor.dtype, copy=True)
                made[id(tensor)] = (
                    nn.Parameter(real, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else real
                )
            elif not _is_unchanged(tensor, value):  # a frozen float64 weight keeps the digits that the file lacks
                tensor.copy_(value)
    for name, tensor in own.items():
        if id(tensor) in made:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, made[id(tensor)])
