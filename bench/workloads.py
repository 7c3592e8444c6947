"""The benchmarks' models, as PyTorch modules and as tutti jobs, and a way to time either."""

import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy
import torch
from torch import nn
from torch.nn import functional

TUTTI = Path(os.environ.get("TUTTI", Path(__file__).parent.parent / "build" / "tutti")).resolve()
JOBS = Path(os.environ.get("TUTTI_BENCH_JOBS", Path(tempfile.gettempdir()) / "tutti-bench"))
WARM_UP = 2
ROUNDS = 3


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(*conv(inputs, outputs, 3, stride), nn.ReLU(), *conv(outputs, outputs, 3, 1))
        self.shortcut = nn.Sequential(*conv(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.main(x) + self.shortcut(x))


def conv(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


def resnet() -> nn.Module:
    widths = [32, 32, 32, 64, 64, 128, 128]
    blocks = map(Residual, widths, widths[1:])
    return nn.Sequential(
        *conv(3, 32, 3, 1), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    )


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, -1, 64)).transpose(1, 3).unbind(2)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    """Causal, by default over bytes, with heads of 64 and a tied output layer."""

    def __init__(self, depth: int, width: int, context: int, vocabulary: int = 256) -> None:
        super().__init__()
        self.table = nn.Parameter(0.05 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.05 * torch.randn(context, width))
        self.layers = nn.Sequential(*(Layer(width) for _ in range(depth)), nn.LayerNorm(width))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.layers(functional.embedding(text, self.table) + self.positions) @ self.table.T


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(256, 256), nn.Linear(256, 256)
        self.cells = nn.LSTM(256, 256, num_layers=2, batch_first=True)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.head(self.cells(self.table(text))[0])


def mobilenet() -> nn.Module:
    import torchvision

    return torchvision.models.mobilenet_v3_small()


class DistilGpt2(nn.Module):
    """Its shape and dropout, with fresh weights."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.net = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.net(text, attention_mask=torch.ones_like(text)).logits


@dataclass
class Workload:
    name: str
    build: Callable[[], nn.Module]
    sample: tuple[int, ...]
    classes: int
    is_text: bool
    batch: int
    micro: int
    steps: int

    def data(self, samples: int) -> tuple[torch.Tensor, torch.Tensor]:
        torch.manual_seed(1)
        if self.is_text:
            return tuple(torch.randint(self.classes, (2, samples, *self.sample)))
        return torch.randn(samples, *self.sample), torch.randint(self.classes, (samples,))

    def model(self) -> nn.Module:
        torch.manual_seed(0)
        return self.build().train()

    def job(self) -> Path:
        """Writes the data, the model and the job, where they are missing."""
        folder = JOBS / self.name
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "labels.npy").exists():
            x, labels = self.data(max(2 * self.batch, 2 * self.micro * 32 if self.is_text else 0))
            numpy.save(folder / "x.npy", x.numpy())
            numpy.save(folder / "labels.npy", labels.numpy())
        if (folder / "job.cfg").exists():
            return folder
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.model(),
                (self.data(2)[0],),
                folder / "model.onnx",
                dynamo=False,
                input_names=["x"],
                dynamic_axes={"x": [0]},
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
                keep_initializers_as_inputs=True,
            )
        (folder / "job.cfg").write_text(f"""
            model = {{ file = "model.onnx"; }};
            data = {{ streams = ({{ name = "x"; train = "x.npy"; }}, {{ name = "labels"; train = "labels.npy"; }}); }};
            loss = {{ kind = "cross_entropy"; target = "labels"; }};
            optimizer = {{ kind = "adamw"; lr = 1e-4; weight_decay = 0.01; }};
            batch = {{ global = {self.batch}; micro = {self.micro}; }};
            train = {{ steps = {WARM_UP + self.steps}; }};
            output = {{ dir = "run"; }};
        """)
        return folder


def transformer(depth: int, width: int, context: int, batch: int, micro: int, steps: int) -> Workload:
    name = f"transformer-{depth}x{width}x{context}-{batch}x{micro}"
    return Workload(name, lambda: Transformer(depth, width, context), (context,), 256, True, batch, micro, steps)


WORKLOADS = {
    "mlp": Workload("mlp", perceptron, (784,), 10, False, 256, 128, 100),
    "resnet": Workload("resnet", resnet, (3, 32, 32), 10, False, 128, 64, 6),
    "gpt": transformer(6, 384, 256, 8, 4, 5),
    "mobilenet": Workload("mobilenet", mobilenet, (3, 224, 224), 1000, False, 32, 16, 5),
    "lstm": Workload("lstm", Recurrent, (64,), 256, True, 64, 32, 10),
    "distilgpt2": Workload("distilgpt2", DistilGpt2, (128,), 50257, True, 4, 2, 3),
}


class Runnable(Protocol):
    def job(self) -> Path:
        """The folder of its job.cfg."""


@dataclass
class Timing:
    step_ms: float
    peak_mb: list[float]
    start_s: float  # from the launch to the end of the first step


def best_in_turns(*runs: Callable[[], Timing]) -> list[Timing]:
    """Each run's fastest round. They take turns, so that a slow minute on the machine does not fall on one alone."""
    rounds = [[run() for run in runs] for _ in range(ROUNDS)]
    return [min(timings, key=lambda timing: timing.step_ms) for timings in zip(*rounds, strict=True)]


def tutti(workload: Runnable, words: list[str], keys: dict[str, object], ranks: int = 1) -> subprocess.Popen[str]:
    launcher = ["env", "HWLOC_COMPONENTS=-gl,-opencl"]  # docs/slurm.md says why
    launcher += ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    overrides = [f"--set={key}={value}" for key, value in keys.items()]
    command = [*(launcher if ranks > 1 else []), str(TUTTI), *words, "job.cfg", *overrides]
    return subprocess.Popen(command, cwd=workload.job(), stdout=subprocess.PIPE, text=True)


def output_of(process: subprocess.Popen[str]) -> str:
    text = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{process.args!r} ended with status {process.returncode}")
    return text


def plan(workload: Workload, keys: dict[str, object], ranks: int = 1) -> list[dict[str, Any]]:
    return list(json.loads(output_of(tutti(workload, ["plan", "--json", f"--ranks={ranks}"], keys)))["ranks"])


def step_times(workload: Runnable) -> list[float]:
    """Of its last run."""
    return [json.loads(line)["step_ms"] for line in (workload.job() / "run/metrics.jsonl").read_text().splitlines()]


def time_tutti(workload: Runnable, keys: dict[str, object], ranks: int = 1, threads: int = 1) -> Timing:
    run = workload.job() / "run"
    launched = time.perf_counter()
    process = tutti(workload, ["train", "--overwrite"], {"parallel.threads": threads} | keys, ranks)
    for line in process.stdout or ():
        if line.startswith("step 1/"):
            break
    start_s = time.perf_counter() - launched
    output_of(process)
    times = step_times(workload)
    peaks = json.loads((run / "summary.json").read_text())["peak_mb"]
    return Timing(statistics.median(times[min(WARM_UP, len(times) - 1) :]), peaks, start_s)


def time_pytorch(
    workload: Workload,
    threads: int,
    device: str = "cpu",
    wrap: Callable[[nn.Module], nn.Module] = lambda model: model,
    replicas: int = 1,
) -> float:
    """Milliseconds for a replica's step in PyTorch, with its fused optimizer and channels-last images."""
    torch.set_num_threads(threads)
    model = workload.model().to(device)
    x, labels = (part.to(device) for part in workload.data(workload.batch // replicas))
    if x.ndim == 4:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    model, times = wrap(model), []
    for _ in range(WARM_UP + workload.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        functional.cross_entropy(model(x).flatten(0, -2), labels.flatten()).backward()
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP:])
