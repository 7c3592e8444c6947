"""A job's dict as the text of a job file. The command alone judges its keys and values."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from tutti.errors import Error

Job = dict[str, Any]


def plain(job: Mapping[str, Any]) -> Job:
    """A copy that holds only dicts, lists, text, numbers and booleans. A key whose value is None is left out."""
    if not isinstance(job, Mapping):
        raise Error(f"the job must be a dict of the job file's groups, not a {type(job).__name__}")
    copy: Job = _plain(job, "")
    return copy


def group(job: Job, name: str) -> Job:
    """That group of the job, which is added if it is absent."""
    found = job.setdefault(name, {})
    if not isinstance(found, dict):
        raise Error(f"the job's {name} must be a dict, not {found!r}")
    return found


def text(job: Job) -> str:
    return "".join(f"{key} = {_literal(value, '')};\n" for key, value in job.items())


def _plain(value: Any, path: str) -> Any:
    if hasattr(value, "tolist"):  # arrays, tensors and numpy's scalars
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", key):
                raise Error(f"{path or 'the job'} has the key {key!r}, which is no name; a group is a dict of its own")
        return {key: _plain(item, f"{path}.{key}".lstrip(".")) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [_plain(item, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise Error(f"the job's {path} must be a finite number, not {value}")
    if not isinstance(value, str | int | float):
        raise Error(f"the job's {path} is a {type(value).__name__}; a job holds text, numbers, lists and dicts")
    return value


def _literal(value: Any, indent: str) -> str:
    if isinstance(value, dict):
        return "{ " + "".join(f"{key} = {_literal(item, indent)}; " for key, item in value.items()) + "}"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "(" + ",".join(f"\n{indent}  {_literal(item, indent + '  ')}" for item in value) + f"\n{indent})"
    if isinstance(value, list):
        return "[" + ", ".join(_literal(item, indent) for item in value) + "]"
    if isinstance(value, str):
        return '"' + re.sub(r'["\\\x00-\x1f\x7f]', _escape, value) + '"'
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return f"{value:d}" if -(2**31) <= value < 2**31 else f"{value:d}L"
    return repr(float(value))


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    return f"\\{character}" if character in '"\\' else f"\\x{ord(character):02X}"
