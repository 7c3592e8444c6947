"""The forms that users keep their data in, each read into columns in one pass."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tutti.columns import Column, samples_in_a_block
from tutti.errors import Error

FORMS = "give a dict of arrays, a DataFrame, or a dataset whose items are dicts"


class Source:
    """A mapping of names to all their samples, or a dataset whose items map names to one sample each."""

    def __init__(self, label: str, data: Any) -> None:
        self.label = label
        self.mapping: Mapping[Any, Any] | None = None
        self.items: Iterator[Any] = iter(())
        self.first: Mapping[Any, Any]
        if isinstance(data, Mapping) or (_is_pandas(data) and data.ndim == 2):
            self.mapping = dict(data.items())
            self.first = {name: _first_of(values) for name, values in self.mapping.items()}
            return
        items = _items(label, data)
        first = next(items, None)
        if first is None:
            raise Error(f"{label} has no samples")
        self.first = self._checked(first, 0)
        self.items = itertools.chain([first], items)

    @property
    def names(self) -> list[str]:
        return [name for name in self.first if isinstance(name, str)]

    def holds_numbers(self, name: str) -> bool:
        try:
            numbers(self.first[name], name)
        except Error:
            return False
        return True

    def write(self, columns: Mapping[str, Column]) -> None:
        if self.mapping is not None:
            for name, column in columns.items():
                _write_all(self.mapping[name], column)
        for index, item in enumerate(self.items):
            self._checked(item, index)
            for name, column in columns.items():
                if name not in item:
                    raise Error(f'{self.label}: sample {index} has no "{name}"')
                column.add_sample(numbers(item[name], f"{column.label}: sample {index}"))
        for column in columns.values():
            column.finish()

    def _checked(self, item: Any, index: int) -> Mapping[Any, Any]:
        if not isinstance(item, Mapping):
            raise Error(f"{self.label}: sample {index} is a {type(item).__name__}, which has no names; {FORMS}")
        return item


def numbers(value: Any, label: str) -> np.ndarray:
    """The value as an array of booleans, integers or floats."""
    try:
        if isinstance(value, torch.Tensor):
            value = value.float() if value.dtype == torch.bfloat16 else value
            value = value.numpy(force=True)
        result = np.asarray(value)
        if result.dtype == object:  # as pandas and Arrow keep nested lists, and columns of several types
            result = np.asarray(result.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{label} is no array of numbers: {error}") from None
    if result.dtype.kind in "biuf":
        return result
    if result.dtype.kind in "US":
        raise Error(f"{label} holds text; turn it into numbers first, as a tokenizer or pandas.factorize does")
    if result.dtype.kind == "c":
        raise Error(f"{label} is complex; give its real and imaginary parts as an axis of 2")
    odd = next((item for item in result.flat if not isinstance(item, int | float)), result)
    raise Error(f"{label} holds {odd!r:.60}, which is not a number")


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def _items(label: str, dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise Error(f"{label} is a DataLoader, whose items are batches; give its .dataset, since tutti forms batches")
    if isinstance(dataset, Iterable) and not isinstance(dataset, str | bytes):
        return iter(dataset)
    if isinstance(dataset, str | bytes) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise Error(f"{label} is a {type(dataset).__name__}; {FORMS}")
    return (dataset[index] for index in range(len(dataset)))


def _first_of(values: Any) -> Any:
    """The first sample, if it can be had without using an iterator up; else a number in its place."""
    try:
        return values.iloc[:1] if _is_pandas(values) else values[0]
    except (TypeError, LookupError, ValueError):
        return 0


def _write_all(values: Any, column: Column) -> None:
    if _is_pandas(values):
        values = values.to_numpy()
    is_array = hasattr(values, "shape") and hasattr(values, "dtype") and not getattr(values, "is_nested", False)
    if isinstance(values, str | bytes | Mapping) or not (len(values.shape) if is_array else _is_iterable(values)):
        raise Error(f"{column.label} is a single {type(values).__name__}; it needs an entry for each sample")
    if is_array and values.dtype != object:
        step = samples_in_a_block(tuple(values.shape))
        for first in range(0, values.shape[0], step):
            column.add_block(numbers(values[first : first + step], column.label))
        return
    for index, sample in enumerate(_items(column.label, values)):
        column.add_sample(numbers(sample, f"{column.label}: sample {index}"))


def _is_iterable(values: Any) -> bool:
    return isinstance(values, Iterable) or hasattr(values, "__getitem__")
