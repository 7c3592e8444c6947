"""From a module to a trained module. What the command trains from goes into a subfolder of the run's."""

import contextlib
import itertools
import operator
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from torch import nn

from tutti import job_file, launching, preparing
from tutti.errors import Error
from tutti.loading import load
from tutti.progress import Progress
from tutti.runs import Run

MODEL_FILES = ("model.onnx", "model.onnx.data")


def fit(
    module: nn.Module,
    data: Any,
    job: Mapping[str, Any],
    eval_data: Any = None,
    ranks: int = 1,
    dir: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Trains the module, which then holds the result. A run that fails or is stopped leaves it as it was.

    `dir` is the run folder: by default the job's output.dir, or else a new one under runs/. A run that it already
    holds is continued with `resume`, replaced with `overwrite`, and otherwise refused.
    """
    keys = job_file.plain(job)
    if not hasattr(ranks, "__index__") or operator.index(ranks) < 1:
        raise Error(f"ranks must be a whole number from 1, not {ranks!r}")
    if resume and overwrite:
        raise Error("pass resume or overwrite, not both")
    output, model = job_file.group(keys, "output"), job_file.group(keys, "model")
    named = output.get("dir") if dir is None else os.fspath(dir)
    if resume and named is None:
        raise Error("resume needs the dir of the run")
    if isinstance(model.get("weights"), str):
        model["weights"] = str(Path(model["weights"]).expanduser().absolute())
    flags = ["--resume"] * resume + ["--overwrite"] * overwrite

    folder = Path(str(named or time.strftime(f"runs/%Y%m%d-%H%M%S-{os.urandom(2).hex()}"))).expanduser().absolute()
    output["dir"] = str(folder)
    with preparing.file_errors(), preparing.made(folder):
        if not flags and _holds_work(folder):
            raise Error(f"{folder} holds a run; pass resume=True or overwrite=True, or choose another dir")
        earlier, inputs = _inputs_in_use(folder), _new_inputs(folder)
        try:
            preparing.write(module, data, keys, eval_data, inputs)
            if resume and earlier and _holds_work(folder):
                _keep_model(module, earlier, inputs)
            launching.train(inputs, operator.index(ranks), flags, Progress(folder, progress))
        finally:
            _remove_unused(folder, earlier, inputs)
        load(module, folder, strict=False)
        if hasattr(module, "peft_config"):
            _save_adapter(module, folder)
    return Run(folder)


def _holds_work(folder: Path) -> bool:
    metrics = folder / "metrics.jsonl"
    return any(folder.glob("checkpoints/step-*")) or (metrics.exists() and metrics.stat().st_size > 0)


def _new_inputs(folder: Path) -> Path:
    """Each launch has its own, since the command may yet refuse it, and an earlier run must then stay whole."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder / f"inputs-{number}").mkdir()
            break
    return folder / f"inputs-{number}"


def _inputs_in_use(folder: Path) -> Path | None:
    if not (folder / "job.cfg").exists():
        return None
    match = re.search(rb'/(inputs-\d+)/model\.onnx"', (folder / "job.cfg").read_bytes())
    return folder / match[1].decode() if match else None


def _remove_unused(folder: Path, earlier: Path | None, inputs: Path) -> None:
    if _inputs_in_use(folder) != inputs:
        shutil.rmtree(inputs, ignore_errors=True)
    elif earlier and earlier != inputs:
        with contextlib.suppress(OSError):
            preparing.remove_files(earlier)
            earlier.rmdir()


def _keep_model(module: nn.Module, earlier: Path, inputs: Path) -> None:
    """A run is tied to the weights that it started from, and by now the module may hold others."""
    weights = {name for name, _ in module.named_parameters()}
    weights |= {name for name, _ in module.named_buffers() if name.endswith(("running_mean", "running_var"))}
    if _outline(earlier / "model.onnx", weights) != _outline(inputs / "model.onnx", weights):
        raise Error(f"the run in {earlier.parent} is of another module, so it cannot be resumed with this one")
    for name in MODEL_FILES:
        (inputs / name).unlink(missing_ok=True)
        if (earlier / name).exists():
            preparing.link_or_copy(earlier / name, inputs / name)


def _outline(path: Path, weights: set[str]) -> list[object]:
    """A model without its weights' values, and without the source lines that it records."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.name not in weights and tensor.external_data:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
    nodes = [(node.op_type, list(node.input), list(node.attribute)) for node in model.graph.node]
    tensors = [(t.name, list(t.dims), None if t.name in weights else t.raw_data) for t in model.graph.initializer]
    return [nodes, tensors]


def _save_adapter(module: nn.Module, folder: Path) -> None:
    """In peft's own format. The files join the run's list, so that they go when the run is replaced."""
    listing = folder / ".written"
    if (folder / "adapter").exists() and "\nadapter/" not in listing.read_text():
        raise Error(f"the module is trained, but {folder / 'adapter'} is in the way of its adapter")
    module.save_pretrained(str(folder / "adapter"))
    with listing.open("a") as file:
        file.writelines(f"{path.relative_to(folder)}\n" for path in folder.glob("adapter/**/*") if path.is_file())
