"""Writes a folder that the command trains from: a model, its data and a job."""

import contextlib
import glob
import itertools
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from tutti import example, job_file, padding, streams
from tutti.columns import Column
from tutti.command import call
from tutti.errors import Error
from tutti.exporting import export
from tutti.job_file import Job
from tutti.launching import pass_on_warning
from tutti.sources import Source
from tutti.streams import Stream

LISTING = ".prepared"  # names the files that were written, which alone may be removed again
Columns = dict[str, Column]


def prepare(
    module: nn.Module,
    data: Any,
    job: Mapping[str, Any],
    eval_data: Any = None,
    dir: str | os.PathLike[str] = "prepared",
    *,
    overwrite: bool = False,
) -> Path:
    """Writes a folder in which `tutti train job.cfg` runs the job, on any machine and with no Python.

    With `overwrite` it replaces what an earlier call wrote there. No other file is ever replaced.
    """
    folder, keys = Path(dir).expanduser().absolute(), job_file.plain(job)
    job_file.group(keys, "output").setdefault("dir", "run")
    with file_errors(), made(folder), tempfile.TemporaryDirectory(prefix=".preparing-", dir=folder) as name:
        stage, replaceable = Path(name), listed_files(folder)
        if replaceable and not overwrite:
            raise Error(f"{folder} holds a prepared job; pass overwrite=True to replace it, or choose another dir")
        _check_free(folder, ["job.cfg", "model.onnx"], replaceable)
        _bring_weights(job_file.group(keys, "model"), stage)
        write(module, data, keys, eval_data, stage)
        _plan(keys, stage)
        names = listed_files(stage)
        _check_free(folder, names, replaceable)
        remove_files(folder)
        for file in reversed(names):  # the listing first, so that it covers whatever a crash leaves
            (stage / file).rename(folder / file)
    return folder


def write(module: nn.Module, data: Any, job: Job, eval_data: Any, folder: Path) -> None:
    """Fills a folder that holds nothing of the user's, and completes `job`."""
    if not isinstance(module, nn.Module):
        raise Error(f"the module must be a torch.nn.Module, not a {type(module).__name__}")
    if "file" in job_file.group(job, "model"):
        raise Error("the job's model.file must be left out, since the model is the module")
    sources = {"train": Source("data", data)} | ({} if eval_data is None else {"eval": Source("eval_data", eval_data)})
    chosen = streams.choose(module, sources["train"], job)
    splits = {split: _write_columns(split, source, chosen, folder) for split, source in sources.items()}
    lengths = _varying_lengths(chosen, splits, job)
    streams.hide_padding(module, chosen, set(lengths))
    lengths |= {stream.name: lengths[like] for stream in chosen if (like := str(stream.keys.get("like"))) in lengths}

    batch = example.make(module, chosen, splits["train"], lengths, example.batch_size(job))
    _save_columns(chosen, splits, lengths)
    export(module, batch, folder / "model.onnx", lengths={name: lengths[name] for name in batch if name in lengths})
    padding.warn_of_leaks(module, batch, [stream for stream in chosen if stream.is_input and stream.name in lengths])

    job["model"]["file"] = "model.onnx"
    job["data"]["streams"] = [stream.keys for stream in chosen]
    (folder / "job.cfg").write_text(job_file.text(job), "utf-8", "surrogateescape")
    (folder / LISTING).write_text(json.dumps(sorted(os.listdir(folder))))


def listed_files(folder: Path) -> list[str]:
    if not (folder / LISTING).exists():
        return []
    return [Path(name).name for name in json.loads((folder / LISTING).read_text())] + [LISTING]


def remove_files(folder: Path) -> None:
    for name in listed_files(folder):
        (folder / name).unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, target)


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(str(error)) from error


@contextlib.contextmanager
def made(folder: Path) -> Iterator[None]:
    """Creates the folder and its parents, and takes them back if they stay empty."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for path in new:
                path.rmdir()


def _check_free(folder: Path, names: list[str], replaceable: list[str]) -> None:
    for name in names:
        if name not in replaceable and os.path.lexists(folder / name):
            raise Error(f"{folder / name} is in the way, and tutti.prepare did not write it; choose another dir")


def _write_columns(split: str, source: Source, chosen: list[Stream], folder: Path) -> Columns:
    keys = {stream.column: stream.keys for stream in chosen if stream.column is not None}
    columns: Columns = {}
    with contextlib.ExitStack() as files:
        for index, name in enumerate(keys):
            if keys[name].get("whole") and split == "eval":
                continue
            if name not in source.names:
                raise Error(f'{source.label} has no "{name}"')
            stem = name if re.fullmatch(r"[a-z_][a-z0-9_]{0,99}", name) else index
            columns[name] = Column(f'{source.label}["{name}"]', folder / f"{split}-{stem}.npy")
            files.callback(columns[name].file.close)
        source.write(columns)
    # Under these keys a sample is not an entry of the first axis, and the command does the counting.
    if not any(key in given for given in keys.values() for key in ("whole", "steps", "window", "offset")):
        for one, other in itertools.pairwise(columns.values()):
            if one.count != other.count:
                raise Error(f"{one.label} has {one.count} samples, but {other.label} has {other.count}")
    return columns


def _varying_lengths(chosen: list[Stream], splits: Mapping[str, Columns], job: Job) -> dict[str, range]:
    """For each stream whose samples differ in length, the sizes that they may be padded to."""
    buckets = job["data"].get("buckets", [])
    buckets = [int(size) for size in (buckets if isinstance(buckets, list) else [buckets]) if isinstance(size, int)]
    followed = [stream.keys.get("like") for stream in chosen]
    lengths = {}
    for stream in chosen:
        columns = [split[stream.column] for split in splits.values() if stream.column in split]
        if not columns:
            continue
        train, last = columns[0].sample_shape, columns[-1].sample_shape
        if len(train) != len(last) or train[1:] != last[1:]:
            raise Error(f"{columns[-1].label} has samples of {list(last)}, but {columns[0].label} of {list(train)}")
        shortest = min(int(column.all_lengths().min()) for column in columns)
        longest = max(int(column.all_lengths().max()) for column in columns)
        # A job that is written for lengths must also take data whose lengths happen to be equal.
        if shortest < longest or (train and ("pad" in stream.keys or stream.name in followed)):
            lengths[stream.name] = range(max(shortest, 1), max([longest, *buckets]) + 1)
    return lengths


def _save_columns(chosen: list[Stream], splits: Mapping[str, Columns], lengths: Mapping[str, range]) -> None:
    ragged = {stream.column for stream in chosen if stream.name in lengths}
    for split, columns in splits.items():
        for name, column in columns.items():
            file = column.save(name in ragged).name
            for stream in chosen:
                if stream.column == name:
                    stream.keys |= {split: file} | ({"key": "values", "lengths": "lengths"} if name in ragged else {})


def _bring_weights(model: Job, folder: Path) -> None:
    """Puts the files of model.weights into the folder, so that it needs nothing outside."""
    if not isinstance(model.get("weights"), str):
        return
    path = Path(model["weights"]).expanduser()
    if path.name.endswith(".index.json") and path.is_file():
        try:
            shards = [path.parent / name for name in sorted(set(json.loads(path.read_text())["weight_map"].values()))]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Error(f"model.weights: {path} is no index of shards, with a weight_map") from None
    else:
        shards = [path] if path.exists() else [Path(match) for match in sorted(glob.glob(str(path)))]
    if not shards or not all(shard.is_file() for shard in shards):
        raise Error(f"model.weights: there is no file {next((s for s in shards if not s.is_file()), path)}")
    for index, shard in enumerate(shards):
        link_or_copy(shard, folder / f"start-{index:05}.safetensors")
    model["weights"] = "start-*.safetensors"


def _plan(job: Job, folder: Path) -> None:
    """Has the command check the job here and now, and not after the wait in a cluster's queue."""
    parallel = job.get("parallel", {})
    counts = [parallel.get(key, 1) if isinstance(parallel, dict) else 1 for key in ("replicas", "stages", "shards")]
    ranks = math.prod(int(count) if isinstance(count, int | float) and count >= 1 else 1 for count in counts)
    for line in call("plan", "job.cfg", "--ranks", str(ranks), cwd=folder).stderr.splitlines():
        pass_on_warning(line)
