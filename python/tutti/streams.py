"""Decides which of the data's names feed the module and which the loss, and gives each its stream."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

from torch import nn

from tutti import job_file
from tutti.errors import Error
from tutti.job_file import Job
from tutti.sources import Source

FILE_KEYS = ("train", "eval", "key", "columns", "lengths", "image", "dtype", "categories")
IGNORED_LABEL = -100  # PyTorch's and tutti's default


@dataclass
class Stream:
    keys: Job  # its entry in data.streams
    column: str | None  # its name in the data; None under `fill`
    is_input: bool

    @property
    def name(self) -> str:
        return str(self.keys["name"])


@dataclass
class Forward:
    """The parameters of a module's forward."""

    named: list[str]
    required: list[str]
    takes_any: bool  # it has **kwargs

    @staticmethod
    def of(module: nn.Module) -> "Forward":
        # torch.compile, DataParallel and peft pass their arguments on.
        module = getattr(module, "_orig_mod", module)
        module = module.module if isinstance(module, nn.DataParallel) else module
        module = (
            module.get_base_model() if hasattr(module, "peft_config") and hasattr(module, "get_base_model") else module
        )
        parameters = inspect.signature(module.forward).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return Forward(
            named=[p.name for p in named],
            required=[p.name for p in named if p.default is p.empty],
            takes_any=any(p.kind == p.VAR_KEYWORD for p in parameters),
        )


def choose(module: nn.Module, source: Source, job: Job) -> list[Stream]:
    forward, given, terms = Forward.of(module), _given_streams(job), _terms(job)
    filled = [name for name, keys in given.items() if "fill" in keys]
    for name in given:
        if (name in filled) == (name in source.names):
            fault = "which has `fill`, though the data holds it" if name in filled else "which the data lacks"
            raise Error(f'the job has a stream "{name}", {fault}; the data has {_listed(source.names)}')
    names = source.names + filled
    scored = [term[key] for term in terms for key in ("target", "weights") if isinstance(term.get(key), str)]
    for name in scored:
        if name not in names:
            raise Error(f'the job\'s loss reads "{name}", which the data lacks; it has {_listed(names)}')

    inputs = {name: name for name in forward.named if name in names}  # by parameter, its name in the data
    if "labels" in inputs and "labels" not in forward.required and any(t.get("target") == "labels" for t in terms):
        _leave_labels_to_the_loss(module, inputs, terms)
    numeric = [name for name in names if name in filled or source.holds_numbers(name)]
    spare = [name for name in numeric if name not in inputs and name not in scored]
    lacking = [name for name in forward.required if name not in inputs]
    candidates = spare or numeric
    if len(lacking) == 1 and not inputs and len(candidates) == 1:  # nn.Sequential calls its only parameter `input`
        inputs, spare = {lacking[0]: candidates[0]}, []
    elif lacking:
        raise Error(f"forward needs {_listed(lacking)}, which the data lacks; it has {_listed(names)}")
    if forward.takes_any:
        inputs, spare = inputs | {name: name for name in spare}, []
    if not inputs:
        raise Error(f"forward takes {_listed(forward.named)} by name, and the data has {_listed(names)}")
    if spare:
        warnings.warn(f"neither forward nor the loss reads {_listed(spare)}, which is left out", stacklevel=4)

    wanted = inputs | {name: name for name in scored if name not in inputs}
    return [
        Stream(given.get(column, {}) | {"name": name}, None if column in filled else column, name in inputs)
        for name, column in wanted.items()
    ]


def hide_padding(module: nn.Module, streams: list[Stream], ragged: set[str]) -> None:
    """Does for a Hugging Face model what its collator would: it gets a mask, and its own loss skips the padding."""
    by_name = {stream.name: stream for stream in streams}
    if "labels" in by_name and by_name["labels"].is_input and "labels" in ragged and hasattr(module, "config"):
        by_name["labels"].keys.setdefault("pad", IGNORED_LABEL)
    if "input_ids" in ragged and "attention_mask" in Forward.of(module).named and "attention_mask" not in by_name:
        streams.append(Stream({"name": "attention_mask", "fill": "mask", "like": "input_ids"}, None, is_input=True))


def _leave_labels_to_the_loss(module: nn.Module, inputs: dict[str, str], terms: list[Job]) -> None:
    """Given labels, a Hugging Face model computes a loss of its own, and returns it before the logits."""
    makes_decoder_input = getattr(getattr(module, "config", None), "is_encoder_decoder", False)
    has_own_loss = any(str(term.get("kind")).lower() == "output" for term in terms)
    if has_own_loss or (makes_decoder_input and "decoder_input_ids" not in inputs):
        for term in terms:
            if term.get("target") == "labels" and hasattr(module, "config"):
                term.setdefault("output", "logits")
    else:
        del inputs["labels"]


def _dicts(value: Any, key: str) -> list[Job]:
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, dict) for entry in entries):
        raise Error(f"the job's {key} must be a list of dicts")
    return entries


def _terms(job: Job) -> list[Job]:
    loss = job_file.group(job, "loss")
    return _dicts(loss["terms"], "loss.terms") if "terms" in loss else [loss]


def _given_streams(job: Job) -> dict[str, Job]:
    given: dict[str, Job] = {}
    for keys in _dicts(job_file.group(job, "data").get("streams", []), "data.streams"):
        name = keys.get("name")
        if not isinstance(name, str) or name in given:
            raise Error(f'each of the job\'s data.streams needs a "name" of its own, and {keys} has none')
        for key in FILE_KEYS:
            if key in keys:
                raise Error(f"the job's data.streams.{name}.{key} is about files; here the values come from `data`")
        given[name] = keys
    return given


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "nothing"
