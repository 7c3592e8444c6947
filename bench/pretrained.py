#!/usr/bin/env python3
"""Fine-tunes pretrained models for five steps in tutti and in PyTorch, and compares losses, predictions and times.

Needs torch, onnxscript, onnxruntime, transformers and timm, and downloads the models from Hugging Face.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from torch import nn
from torch.nn import functional

STEPS, BATCH, TOKENS, CLASSES = 5, 4, 32, 10
SAMPLES = STEPS * BATCH
LEARNING_RATE = 2e-5
TOLERANCE = 1e-3
TEXT = Path("/usr/share/common-licenses/GPL-3")


@dataclass
class Task:
    model: nn.Module
    inputs: dict[str, torch.Tensor]  # in the order of the model's arguments
    target: torch.Tensor
    has_batchnorm: bool = False


@dataclass
class Run:
    losses: list[float]
    milliseconds: list[float]

    def step_ms(self) -> float:
        return statistics.median(self.milliseconds[1:])


def tokenised(name: str, length: int) -> torch.Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(" ".join(TEXT.read_text().split()), verbose=False).input_ids
    return torch.tensor(tokens[: SAMPLES * length]).reshape(SAMPLES, length)


def labels() -> torch.Tensor:
    return torch.randint(CLASSES, (SAMPLES,))


def distilgpt2() -> Task:
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, use_cache=False, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0
    )
    text = tokenised(name, TOKENS + 1)
    return Task(model, {"input_ids": text[:, :-1].contiguous()}, text[:, 1:].contiguous())


def distilbert() -> Task:
    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=CLASSES, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )
    mask = (torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS + 1, (SAMPLES, 1))).long()
    return Task(model, {"input_ids": tokenised(name, TOKENS) * mask, "attention_mask": mask}, labels())


def resnet18() -> Task:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=CLASSES)
    return Task(model, {"x": torch.randn(SAMPLES, 3, 224, 224)}, labels(), has_batchnorm=True)


def vit_base() -> Task:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Task(model, {"pixel_values": torch.randn(SAMPLES, 3, 224, 224)}, labels())


TASKS: dict[str, Callable[[], Task]] = {task.__name__: task for task in (distilgpt2, distilbert, resnet18, vit_base)}


def export(task: Task, path: Path) -> None:
    """By either exporter, as docs/exporting.md says."""
    dynamo = {"dynamo": True, "optimize": False, "dynamic_shapes": [{0: torch.export.Dim.DYNAMIC} for _ in task.inputs]}
    torchscript = {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
        "dynamic_axes": {name: {0: "batch"} for name in task.inputs},
    }
    torch.onnx.export(
        task.model.train(),
        tuple(values[:BATCH] for values in task.inputs.values()),
        path,
        input_names=list(task.inputs),
        output_names=["logits"],
        verbose=False,
        **(torchscript if task.has_batchnorm else dynamo),
    )


def write_job(task: Task, folder: Path, threads: int) -> None:
    export(task, folder / "model.onnx")
    streams = []
    for name, values in (task.inputs | {"target": task.target}).items():
        np.save(folder / f"{name}.npy", values.numpy())
        np.save(folder / f"{name}-eval.npy", values[:BATCH].numpy())
        streams.append(f'{{ name = "{name}"; train = "{name}.npy"; eval = "{name}-eval.npy"; }}')
    (folder / "job.cfg").write_text(f"""
        model = {{ file = "model.onnx"; }};
        data = {{ streams = ({", ".join(streams)}); shuffle = false; }};
        loss = {{ kind = "cross_entropy"; target = "target"; }};
        optimizer = {{ kind = "adamw"; lr = {LEARNING_RATE}; }};
        batch = {{ global = {BATCH}; micro = {BATCH}; }};
        train = {{ steps = {STEPS}; }};
        parallel = {{ threads = {threads}; }};
        output = {{ dir = "run"; }};
    """)


def train_in_tutti(tutti: Path, folder: Path) -> Run:
    subprocess.run([tutti, "train", folder / "job.cfg"], check=True, stdout=subprocess.DEVNULL)
    lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    steps = [line for line in lines if "loss" in line]
    return Run([step["loss"] for step in steps], [step["step_ms"] for step in steps])


def train_in_pytorch(task: Task) -> Run:
    optimizer = torch.optim.AdamW(task.model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    run = Run([], [])
    for first in range(0, SAMPLES, BATCH):
        started = time.perf_counter()
        output = task.model(*(values[first : first + BATCH] for values in task.inputs.values()))
        logits = output if isinstance(output, torch.Tensor) else output.logits
        loss = functional.cross_entropy(logits.flatten(0, -2), task.target[first : first + BATCH].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.losses.append(loss.item())
        run.milliseconds.append(1000 * (time.perf_counter() - started))
    return run


def prediction_gap(task: Task, tutti: Path, folder: Path, threads: int) -> float:
    """Between `tutti predict` and ONNX Runtime on the trained model, as a share of the largest logit."""
    subprocess.run([tutti, "predict", folder / "job.cfg"], check=True, stdout=subprocess.DEVNULL)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(folder / "run/model.onnx", options)
    (expected,) = session.run(["logits"], {name: values[:BATCH].numpy() for name, values in task.inputs.items()})
    return float(np.abs(np.load(folder / "run/predictions/logits.npy") - expected).max() / np.abs(expected).max())


def compare(name: str, tutti: Path, threads: int) -> bool:
    torch.manual_seed(0)
    task = TASKS[name]()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_job(task, folder, threads)
        runs = {"tutti": train_in_tutti(tutti, folder), "PyTorch": train_in_pytorch(task)}
        logit_gap = prediction_gap(task, tutti, folder, threads)
    loss_gap = float(np.abs(np.subtract(runs["tutti"].losses, runs["PyTorch"].losses)).max())
    agrees = loss_gap < TOLERANCE and logit_gap < TOLERANCE
    print(f"{name}: {'agrees' if agrees else 'DIFFERS'}; losses to {loss_gap:.0e}, ONNX Runtime to {logit_gap:.0e}")
    for trainer, run in runs.items():
        print(f"  {trainer:8}", *(f"{loss:9.5f}" for loss in run.losses), f"{run.step_ms():7.0f} ms a step", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tutti", type=Path, default=Path(__file__).parent.parent / "build/tutti")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    outcomes = [compare(name, arguments.tutti, arguments.threads) for name in arguments.models]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
