"""What the tests of fit, prepare and load share."""

import contextlib
import copy
import os
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import nn

JOB = {
    "data": {"shuffle": False},
    "loss": {"kind": "mse", "target": "y"},
    "optimizer": {"kind": "sgd", "lr": 0.1},
    "batch": {"global": 8, "micro": 4},
    "train": {"steps": 2},
}


def regression() -> dict[str, torch.Tensor]:
    return {"x": torch.randn(8, 4), "y": torch.randn(8, 2)}


def descended(module: nn.Module, losses: Iterable[Callable[[nn.Module], torch.Tensor]]) -> nn.Module:
    """A copy, after a step of PyTorch's SGD on each loss."""
    module = copy.deepcopy(module)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for loss in losses:
        optimizer.zero_grad()
        loss(module).backward()
        optimizer.step()
    return module


def files_in(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


class InFolder(unittest.TestCase):
    """Each test is seeded, works in an empty folder, and fails on a warning that it does not expect."""

    def setUp(self) -> None:
        torch.manual_seed(0)
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tutti [a] "))).resolve()
        stack.callback(os.chdir, Path.cwd())
        os.chdir(self.folder)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("error", category=UserWarning)

    def assert_same(self, module: nn.Module, other: nn.Module, tolerance: float = 0) -> None:
        torch.testing.assert_close(module.state_dict(), other.state_dict(), rtol=0, atol=tolerance)
