#!/usr/bin/env python3
"""Takes distilgpt2 and a text from Hugging Face's forms to tutti's, and the fine-tuned weights back."""

import argparse
from pathlib import Path

import numpy as np
import peft
import torch
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
HERE = Path(__file__).parent


def pretrained(with_lora: bool) -> nn.Module:
    model = AutoModelForCausalLM.from_pretrained(NAME)
    if not with_lora:
        return model
    torch.manual_seed(0)
    adapters = peft.LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True
    )
    return peft.get_peft_model(model, adapters)


def tokenise(text: Path) -> None:
    tokens = AutoTokenizer.from_pretrained(NAME)(text.read_text(encoding="utf-8-sig"), verbose=False).input_ids
    np.array(tokens, dtype="<u2").tofile(HERE / "tokens.bin")
    print(f"tokens.bin: {len(tokens):,} tokens")


def export(with_lora: bool) -> None:
    model = pretrained(with_lora)
    model.config.use_cache = False  # past_key_values serve generation
    torch.onnx.export(
        model.train(),  # keeps Dropout
        (torch.zeros(2, 16, dtype=torch.int64),),
        HERE / ("lora.onnx" if with_lora else "full.onnx"),
        dynamo=True,
        optimize=False,  # keeps the weights' names, and their ties
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}],
        input_names=["input_ids"],
        output_names=["logits"],
        verbose=False,
    )


def collect(run: Path) -> None:
    weights = load_file(run / "weights.safetensors")
    with_lora = any("lora_" in name for name in weights)
    model = pretrained(with_lora)
    # Not strict, since the embedding and the output layer are one weight, which is saved under one of its names.
    outcome = model.load_state_dict(weights, strict=False)
    if outcome.unexpected_keys or len(outcome.missing_keys) > 1:
        raise SystemExit(f"{run} does not hold the weights of {NAME}: {outcome}")
    (model.merge_and_unload() if with_lora else model).save_pretrained(run / "pretrained")
    AutoTokenizer.from_pretrained(NAME).save_pretrained(run / "pretrained")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tokenise", help="writes tokens.bin").add_argument("text", type=Path)
    commands.add_parser("export", help="writes full.onnx or lora.onnx").add_argument("--lora", action="store_true")
    commands.add_parser("collect", help="writes RUN/pretrained, for from_pretrained").add_argument("run", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "tokenise":
        tokenise(arguments.text)
    elif arguments.command == "export":
        export(arguments.lora)
    else:
        collect(arguments.run)


if __name__ == "__main__":
    main()
