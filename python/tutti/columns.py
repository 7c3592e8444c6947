"""All samples of one name, written to a file as they come, so that they may exceed memory."""

import array
import math
import shutil
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tutti.errors import Error

BLOCK_BYTES = 16 << 20
HEADER_BYTES = 256  # kept free at the start of the .npy file, whose shape is known last


class Column:
    """Samples end to end. They may differ in their *length*, the size of their first axis, and in no other."""

    def __init__(self, label: str, path: Path) -> None:
        self.label, self.path = label, path
        self.count = 0
        self.dtype = np.dtype(bool)  # widened by each sample that needs it
        self.shape: tuple[int, ...] | None = None  # of the first sample that is not empty
        self.lengths = array.array("q")  # of the samples that came one by one
        self.file: BinaryIO = path.open("w+b")
        self.file.write(bytes(HEADER_BYTES))

    def add_sample(self, sample: np.ndarray) -> None:
        if sample.shape != (0,):  # an empty list has neither a type nor the shape of a row
            self._check_shape(sample.shape)
            self._write(sample)
        if sample.ndim:
            self.lengths.append(len(sample))
        self.count += 1
        if len(self.lengths) not in (0, self.count):
            raise Error(f"{self.label}: sample {self.count - 1} and those before it mix sequences with single numbers")

    def add_block(self, samples: np.ndarray) -> None:
        """Samples of one shape. A column takes either blocks or single samples."""
        self._check_shape(samples.shape[1:])
        self._write(samples)
        self.count += len(samples)

    def finish(self) -> None:
        if not self.count:
            raise Error(f"{self.label} has no samples")
        if self.shape is None or self.file.tell() == HEADER_BYTES:
            raise Error(f"{self.label}: every sample is empty")
        self.file.close()

    @property
    def sample_shape(self) -> tuple[int, ...]:
        assert self.shape is not None
        return self.shape

    def all_lengths(self) -> np.ndarray:
        """Those of single numbers count as 1."""
        if self.lengths:
            return np.frombuffer(self.lengths, np.int64)
        return np.broadcast_to(np.int64(self.sample_shape[0] if self.sample_shape else 1), self.count)

    def values(self, ragged: bool) -> np.ndarray:
        """The file, mapped: by rows if the samples' lengths differ, and else by samples."""
        shape = (int(self.all_lengths().sum()), *self.sample_shape[1:]) if ragged else (self.count, *self.sample_shape)
        return np.memmap(self.path, self.dtype, "r", HEADER_BYTES, shape)

    def save(self, ragged: bool) -> Path:
        """Completes the .npy file. With `ragged` it becomes an .npz of `values` and `lengths`."""
        fields = {"descr": self.dtype.str, "fortran_order": False, "shape": self.values(ragged).shape}
        start = b"\x93NUMPY\x01\x00" + (HEADER_BYTES - 10).to_bytes(2, "little")
        with self.path.open("r+b") as file:
            file.write((start + repr(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n")
        if not ragged:
            return self.path
        path = self.path.with_suffix(".npz")
        with zipfile.ZipFile(path, "w") as archive:
            with self.path.open("rb") as values, archive.open("values.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(values, member, BLOCK_BYTES)
            with archive.open("lengths.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, self.all_lengths())
        self.path.unlink()
        return path

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape is None:
            self.shape = shape
        if len(shape) != len(self.shape) or shape[1:] != self.shape[1:]:
            raise Error(
                f"{self.label}: sample {self.count} has the shape {list(shape)}, and an earlier one "
                f"{list(self.shape)}; samples may differ only in their first axis"
            )

    def _write(self, values: np.ndarray) -> None:
        wider = np.promote_types(self.dtype, values.dtype)
        if wider != self.dtype:
            self._widen(wider)
        self.file.write(np.ascontiguousarray(values, self.dtype).data)

    def _widen(self, dtype: np.dtype[Any]) -> None:
        """Converts what is written, as when 0.5 follows 0 and 1. It goes backward, so that it can work in place."""
        count = (self.file.tell() - HEADER_BYTES) // self.dtype.itemsize
        block = BLOCK_BYTES // dtype.itemsize
        for first in reversed(range(0, count, block)):
            self.file.seek(HEADER_BYTES + first * self.dtype.itemsize)
            values = np.frombuffer(self.file.read(min(block, count - first) * self.dtype.itemsize), self.dtype)
            self.file.seek(HEADER_BYTES + first * dtype.itemsize)
            self.file.write(values.astype(dtype).data)
        self.file.seek(HEADER_BYTES + count * dtype.itemsize)
        self.dtype = dtype


def samples_in_a_block(shape: tuple[int, ...]) -> int:
    return max(1, BLOCK_BYTES // (8 * max(1, math.prod(shape[1:]))))
