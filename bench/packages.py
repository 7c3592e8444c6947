"""Trains real packages' models, unmodified, for five steps in PyTorch and in `tutti.fit`, and compares the losses.

Needs tutti-train, transformers, peft, timm and neuraloperator. It downloads the pretrained weights from Hugging Face.
"""

import argparse
import copy
import dataclasses
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tutti

STEPS, BATCH, TOLERANCE = 5, 4, 1e-3
SAMPLES = STEPS * BATCH


@dataclasses.dataclass
class Case:
    module: nn.Module
    data: dict[str, Tensor]  # "target" is no input of the module
    loss: dict[str, Any]
    in_pytorch: Callable[[Any, Tensor], Tensor]  # of the module's result and the target
    lr: float = 1e-5


def tokens(length: int) -> Tensor:
    return torch.randint(5, 2000, (SAMPLES, length))


def with_own_loss(module: nn.Module, data: dict[str, Tensor], lr: float = 1e-5) -> Case:
    """Hugging Face's models compute their loss when they get `labels`."""
    return Case(module, data, {"kind": "output", "output": "loss"}, lambda result, _: result.loss, lr)


def smollm2(lora: bool = False) -> Case:
    import transformers

    module = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32)
    if lora:
        import peft

        module = peft.get_peft_model(
            module, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"])
        )
    ids = tokens(16)
    mask = (torch.arange(16) < torch.randint(8, 17, (SAMPLES, 1))).long()
    return Case(
        module,
        {"input_ids": ids, "attention_mask": mask, "target": ids.masked_fill(mask == 0, -100)},
        {"kind": "cross_entropy", "output": "logits", "target": "target", "shift": 1},
        lambda result, target: F.cross_entropy(result.logits[:, :-1].flatten(0, 1), target[:, 1:].flatten()),
        1e-3 if lora else 1e-5,
    )


def whisper() -> Case:
    import transformers

    module = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return with_own_loss(module, {"input_features": torch.randn(SAMPLES, 80, 3000) / 2, "labels": tokens(12)})


def t5() -> Case:
    import transformers

    module = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", dropout_rate=0.0)
    return with_own_loss(module, {"input_ids": tokens(20), "labels": tokens(9)}, 1e-4)


def dinov2() -> Case:
    import transformers

    module = transformers.AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=10)
    return with_own_loss(
        module, {"pixel_values": torch.randn(SAMPLES, 3, 112, 112), "labels": torch.randint(10, (SAMPLES,))}
    )


def resnet18() -> Case:
    import timm

    data = {"x": torch.randn(SAMPLES, 3, 128, 128), "target": torch.randint(10, (SAMPLES,))}
    module = timm.create_model("resnet18", pretrained=True, num_classes=10)
    return Case(module, data, {"kind": "cross_entropy", "target": "target"}, F.cross_entropy, 1e-4)


def fno() -> Case:
    import neuralop

    module = neuralop.models.FNO(n_modes=(12, 12), in_channels=1, out_channels=1, hidden_channels=16)
    x = torch.randn(SAMPLES, 1, 32, 32)
    return Case(module, {"x": x, "target": x.cumsum(2) / 4}, {"kind": "mse", "target": "target"}, F.mse_loss, 1e-2)


CASES: dict[str, Callable[[], Case]] = {
    "smollm2": smollm2,
    "smollm2-lora": lambda: smollm2(lora=True),
    "whisper": whisper,
    "t5": t5,
    "dinov2": dinov2,
    "resnet18": resnet18,
    "fno": fno,
}


def losses_in_pytorch(case: Case) -> list[float]:
    module, losses = copy.deepcopy(case.module), []
    optimizer = torch.optim.Adam(module.parameters(), case.lr)
    for step in range(STEPS):
        batch = {name: values.split(BATCH)[step] for name, values in case.data.items()}
        target = batch.pop("target", None)
        loss = case.in_pytorch(module(**batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def losses_in_tutti(case: Case) -> list[float]:
    job = {
        "data": {"shuffle": False},
        "loss": case.loss,
        "optimizer": {"kind": "adam", "lr": case.lr},
        "batch": {"global": BATCH, "micro": BATCH},
        "train": {"steps": STEPS},
    }
    with tempfile.TemporaryDirectory() as folder:
        run = tutti.fit(case.module, case.data, job, dir=f"{folder}/run")
        return [line["loss"] for line in run.metrics if "loss" in line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    worst = 0.0
    print("| Model | First and last loss | Largest relative difference | Seconds in fit |\n|---|---|---|---|")
    for name in parser.parse_args().cases:
        torch.manual_seed(0)
        case = CASES[name]()
        case.module.train()
        theirs, start = losses_in_pytorch(case), time.perf_counter()
        ours = losses_in_tutti(case)
        difference = max(abs(own / right - 1) for own, right in zip(ours, theirs, strict=True))
        print(
            f"| {name} | {ours[0]:.3f}, {ours[-1]:.3f} | {difference:.0e} | {time.perf_counter() - start:.0f} |",
            flush=True,
        )
        worst = max(worst, difference)
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
