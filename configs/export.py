#!/usr/bin/env python3
"""Writes the examples' model.onnx files, and shows how to export a PyTorch model so that it can still be trained.

Needs torch and onnx. Usage: configs/export.py
"""

import io
from collections import OrderedDict
from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional

CLASSES = 10
BYTE_VALUES = 256
CONTEXT = 64  # the `window` of transformer/job.cfg
LATENTS = 12
HEAT_WINDOW = 17  # as in examples/heat/heat.c


def perceptron() -> nn.Module:
    return nn.Sequential(
        OrderedDict(flatten=nn.Flatten(), hidden=nn.Linear(28 * 28, 256), relu=nn.ReLU(), head=nn.Linear(256, CLASSES))
    )


def convnet() -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU(), pool=nn.MaxPool2d(2)))

    return nn.Sequential(
        OrderedDict(
            stage1=stage(1, 16),
            stage2=stage(16, 32),
            flatten=nn.Flatten(),
            hidden=nn.Linear(32 * 7 * 7, 96),
            relu=nn.ReLU(),
            dropout=nn.Dropout(0.2),
            head=nn.Linear(96, CLASSES),
        )
    )


def heat_surrogate() -> nn.Module:
    return nn.Sequential(OrderedDict(hidden=nn.Linear(HEAT_WINDOW, 64), tanh=nn.Tanh(), head=nn.Linear(64, 1)))


class Layer(nn.Module):
    """Causal self-attention, then a perceptron, each after a normalization and beside a residual path."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def attend(self, x: torch.Tensor) -> torch.Tensor:
        by_head = (-1, CONTEXT, self.heads, self.width // self.heads)
        q, k, v = (project(x).reshape(by_head).transpose(1, 2) for project in (self.query, self.key, self.value))
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.merge(heads.transpose(1, 2).reshape(-1, CONTEXT, self.width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attend(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    """Gives, at each position of a text, the logits of the next byte."""

    def __init__(self, width: int = 64, heads: int = 4, depth: int = 3) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTE_VALUES, width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, width))
        self.layers = nn.Sequential(*(Layer(width, heads) for _ in range(depth)))
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, BYTE_VALUES)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.head(self.final_norm(self.layers(self.embedding(text) + self.positions)))


class Autoencoder(nn.Module):
    """A variational autoencoder. For each image it also draws a new one, which owes nothing to that image."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.SiLU(),
            nn.Flatten(),
        )
        self.mean, self.log_variance = nn.Linear(32 * 7 * 7, LATENTS), nn.Linear(32 * 7 * 7, LATENTS)
        self.hidden = nn.Sequential(nn.Linear(LATENTS, 48), nn.SiLU(), nn.Linear(48, 32 * 7 * 7), nn.SiLU())
        self.decoder = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1),
        )

    def decode(self, code: torch.Tensor) -> torch.Tensor:
        return self.decoder(self.hidden(code).reshape(-1, 32, 7, 7))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features = self.encoder(image)
        mean, log_variance = self.mean(features), self.log_variance(features)
        logits = self.decode(mean + torch.exp(log_variance / 2) * torch.randn_like(mean))
        divergence = (mean * mean + torch.exp(log_variance) - log_variance - 1).sum(1) / 2
        return logits, divergence, torch.sigmoid(self.decode(torch.randn_like(mean)))


def export(model: nn.Module, input_name: str, output_names: list[str], example: torch.Tensor, path: Path) -> None:
    exported = io.BytesIO()
    torch.onnx.export(
        model.train(),
        (example,),
        exported,
        dynamo=False,
        opset_version=17,
        input_names=[input_name],
        output_names=output_names,
        dynamic_axes={name: {0: "batch"} for name in [input_name, *output_names]},  # leaves batch.micro to the job
        training=torch.onnx.TrainingMode.TRAINING,  # keeps Dropout and BatchNormalization
        do_constant_folding=False,  # folding renames weights and bakes them into others
        keep_initializers_as_inputs=True,  # or equal weights, such as fresh LayerNorm scales, may be merged
    )
    proto = onnx.load_from_string(exported.getvalue())
    del proto.graph.input[1:]  # the weights
    for node in proto.graph.node:
        node.ClearField("doc_string")  # a stack trace, with the paths of the exporting machine

    lost = dict(model.named_parameters()).keys() - {weight.name for weight in proto.graph.initializer}
    if lost:
        raise RuntimeError(f"the exporter merged or renamed {sorted(lost)}")
    onnx.checker.check_model(proto, full_check=True)
    onnx.save(proto, path)
    print(f"{path}: {sum(weight.numel() for weight in model.parameters()):,} parameters")


def main() -> None:
    images, text = torch.zeros(2, 1, 28, 28), torch.zeros(2, CONTEXT, dtype=torch.int64)
    for folder, build, input_name, output_names, example in (
        ("mlp", perceptron, "image", ["logits"], images),
        ("convnet", convnet, "image", ["logits"], images),
        ("transformer", Transformer, "text", ["logits"], text),
        ("vae", Autoencoder, "image", ["logits", "divergence", "sample"], images),
        ("../examples/heat", heat_surrogate, "window", ["change"], torch.zeros(2, HEAT_WINDOW)),
    ):
        torch.manual_seed(0)
        export(build(), input_name, output_names, example, Path(__file__).parent / folder / "model.onnx")


if __name__ == "__main__":
    main()
