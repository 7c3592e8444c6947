"""Times six kinds of job on two cores, in PyTorch's own loop and in tutti. Usage: jobs.py [JOB]...

The jobs give no batch.micro, as a new user's would not. It needs tutti-train, transformers and torchvision.
"""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import JOBS, WARM_UP, mobilenet, time_tutti

import tutti

ROUNDS, STEPS_OF_DATA = 3, 4
IGNORED = -100
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": functional.mse_loss,
    "cross_entropy": functional.cross_entropy,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
}


@dataclass
class Job:
    module: nn.Module
    x: Any
    target: Any
    loss: str
    steps: int
    optimizer: str = "adamw"

    @property
    def batch(self) -> int:
        return len(self.x) // STEPS_OF_DATA

    def job(self) -> Path:
        return JOBS / "prepared"

    def loss_keys(self) -> dict[str, object]:
        return {"kind": self.loss, "target": "target"}

    def losses(self, x: Any, target: Any) -> Iterator[Tensor]:
        """PyTorch's passes over one batch. Their sum is the step's loss."""
        yield LOSSES[self.loss](self.module(x), target)


class TextJob(Job):
    def loss_keys(self) -> dict[str, object]:
        return super().loss_keys() | {"shift": 1}

    def losses(self, x: Any, target: Any) -> Iterator[Tensor]:
        """Texts of like length go together, four at a time, as in tutti."""
        labelled = sum((labels[1:] != IGNORED).sum() for labels in target)
        for group in torch.tensor([len(text) for text in x]).argsort().split(4):
            texts = nn.utils.rnn.pad_sequence([x[i] for i in group], batch_first=True)
            labels = nn.utils.rnn.pad_sequence([target[i] for i in group], batch_first=True, padding_value=IGNORED)
            logits = self.module(texts)[:, :-1].flatten(0, 1)
            yield functional.cross_entropy(logits, labels[:, 1:].flatten(), reduction="sum") / labelled


class Llama(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        sizes = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4, "vocab_size": 32000}
        heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
        self.net = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads, use_cache=False))

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x).logits


def texts() -> Job:
    """Instruction tuning: the lengths are skewed, and only the second half of a text has labels."""
    lengths = (4.2 + 0.7 * torch.randn(16 * STEPS_OF_DATA)).exp().clamp(8, 512).long().tolist()
    x = [torch.randint(32000, (length,)) for length in lengths]
    target = [torch.cat([torch.full((len(text) // 2,), IGNORED), text[len(text) // 2 :]]) for text in x]
    return TextJob(Llama(), x, target, "cross_entropy", steps=8)


class Recommender(nn.Module):
    ROWS = (1_000_000, 10_000)

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 64, sparse=True) for rows in self.ROWS)
        self.hidden, self.score = nn.Linear(128, 128), nn.Linear(128, 1)

    def forward(self, x: Tensor) -> Tensor:
        found = [table(x[:, column]) for column, table in enumerate(self.tables)]
        return self.score(self.hidden(torch.cat(found, 1)).relu())


def clicks() -> Job:
    samples = 1024 * STEPS_OF_DATA
    x = (torch.rand(samples, 2) * torch.tensor(Recommender.ROWS)).long()
    clicked = torch.randint(2, (samples, 1)).float()
    return Job(Recommender(), x, clicked, "binary_cross_entropy", steps=200, optimizer="adagrad")


class SpectralLayer(nn.Module):
    """A layer of Li and others' Fourier neural operator."""

    WIDTH, MODES = 32, 12

    def __init__(self) -> None:
        super().__init__()
        shape = (self.WIDTH, self.WIDTH, self.MODES, self.MODES)
        self.corners = nn.ParameterList(torch.randn(shape, dtype=torch.cfloat) / self.WIDTH**2 for _ in range(2))
        self.local = nn.Conv2d(self.WIDTH, self.WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        waves = torch.fft.rfft2(x)
        filtered = torch.zeros_like(waves)
        for rows, weights in zip((slice(self.MODES), slice(-self.MODES, None)), self.corners, strict=True):
            corner = (slice(None), slice(None), rows, slice(self.MODES))
            filtered[corner] = torch.einsum("nchw,cdhw->ndhw", waves[corner], weights)
        return functional.gelu(self.local(x) + torch.fft.irfft2(filtered, x.shape[-2:]))


class Plain(nn.Module):
    """Calls a module's one input x."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)


def fno() -> Job:
    module = Plain(nn.Conv2d(1, 32, 1), *(SpectralLayer() for _ in range(4)), nn.Conv2d(32, 1, 1))
    x, target = torch.randn(2, 16 * STEPS_OF_DATA, 1, 64, 64)
    return Job(module, x, target, "mse", steps=12)


class Burgers(Plain):
    """The residual of Burgers' equation, for a network of place and time."""

    def forward(self, x: Tensor) -> Tensor:
        def slopes(of: Tensor) -> tuple[Tensor, ...]:
            return tuple(torch.autograd.grad(of, points, torch.ones_like(of), create_graph=True)[0].split(1, 1))

        points = x.detach().requires_grad_()
        u = self.net(points)
        u_x, u_t = slopes(u)
        return u_t + u * u_x - 0.01 * slopes(u_x)[0]


def pinn() -> Job:
    hidden = [layer for inputs in (2, 64, 64, 64) for layer in (nn.Linear(inputs, 64), nn.Tanh())]
    samples = 4096 * STEPS_OF_DATA
    return Job(Burgers(*hidden, nn.Linear(64, 1)), torch.rand(samples, 2), torch.randn(samples, 1), "mse", steps=50)


def normalized_convolutions(*widths: int, stride: int = 1) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.Conv3d(inputs, outputs, 3, 1 if layers else stride, 1), nn.GroupNorm(4, outputs), nn.SiLU()]
    return layers


class VolumeUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(*normalized_convolutions(4, 16, 16))
        self.coarse = nn.Sequential(
            *normalized_convolutions(16, 32, 32, 32, stride=2), nn.ConvTranspose3d(32, 16, 2, 2)
        )
        self.joined = nn.Sequential(*normalized_convolutions(32, 16), nn.Conv3d(16, 4, 1))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        return self.joined(torch.cat([fine, self.coarse(fine)], 1))


def volumes() -> Job:
    x, target = torch.randn(2, 4 * STEPS_OF_DATA, 4, 32, 32, 32)
    return Job(VolumeUNet(), x, target, "mse", steps=8)


def photos() -> Job:
    """mobilenet_v3_small, with its channels last, which PyTorch is fastest with."""
    samples = 32 * STEPS_OF_DATA
    x = torch.randn(samples, 224, 224, 3).permute(0, 3, 1, 2)
    module = Plain(mobilenet().to(memory_format=torch.channels_last))
    return Job(module, x, torch.randint(1000, (samples,)), "cross_entropy", steps=8)


def prepare(job: Job) -> None:
    keys = {
        "loss": job.loss_keys(),
        "optimizer": {"kind": job.optimizer, "lr": 1e-4},
        "batch": {"global": job.batch},
        "data": {"shuffle": False},
        "train": {"steps": WARM_UP + job.steps},
    }
    shutil.rmtree(job.job(), ignore_errors=True)
    JOBS.mkdir(parents=True, exist_ok=True)
    tutti.prepare(job.module, {"x": job.x, "target": job.target}, keys, dir=job.job())


def time_pytorch(job: Job) -> tuple[float, float]:
    """Milliseconds a step, and the first loss."""
    weights = list(job.module.parameters())
    can_fuse = not any(weight.is_complex() for weight in weights)
    is_sparse = job.optimizer == "adagrad"
    optimizer = torch.optim.Adagrad(weights, 1e-4) if is_sparse else torch.optim.AdamW(weights, 1e-4, fused=can_fuse)
    times, losses = [], [0.0] * (WARM_UP + job.steps)
    for step in range(WARM_UP + job.steps):
        first = step % STEPS_OF_DATA * job.batch
        start = time.perf_counter()
        optimizer.zero_grad()
        for loss in job.losses(job.x[first : first + job.batch], job.target[first : first + job.batch]):
            loss.backward()
            losses[step] += loss.item()
        optimizer.step()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP:]), losses[0]


def compare(name: str, job: Job) -> float:
    prepare(job)
    rounds = [(*time_pytorch(job), time_tutti(job, {}, threads=2), time_tutti(job, {}, ranks=2)) for _ in range(ROUNDS)]
    theirs = min(each[0] for each in rounds)
    threads, ranks = min(each[2].step_ms for each in rounds), min(each[3].step_ms for each in rounds)
    with open(job.job() / "run/metrics.jsonl") as metrics:
        first_loss = json.loads(metrics.readline())["loss"]
    ratio = theirs / min(threads, ranks)
    print(f"{name}: PyTorch {theirs:.1f} ms; tutti {threads:.1f} on 2 threads and {ranks:.1f} on 2 ranks;", end=" ")
    print(f"{ratio:.2f}x; first losses {rounds[0][1]:.4f} and {first_loss:.4f}", flush=True)
    return ratio


def main() -> None:
    makers = {make.__name__: make for make in (texts, clicks, fno, pinn, volumes, photos)}
    torch.set_num_threads(2)
    ratios = []
    for name in sys.argv[1:] or makers:
        torch.manual_seed(0)
        ratios.append(compare(name, makers[name]()))
    print(f"least {min(ratios):.2f}x, geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
