#!/usr/bin/env python3
"""Takes a pretrained ResNet-18 to tutti's form with a new last layer, and names the classes that a run predicts."""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

NAME = "timm/resnet18.a1_in1k"
HERE = Path(__file__).parent
FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_sample() -> None:
    classes = {1: "trouser", 5: "sandal", 7: "sneaker", 8: "bag", 9: "boot"}
    for folder, stem, count in (("train", "train", 64), ("eval", "t10k", 20)):
        pixels = gzip.decompress((FASHION / f"{stem}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((FASHION / f"{stem}-labels-idx1-ubyte.gz").read_bytes())
        images = np.frombuffer(pixels, "u1", offset=16).reshape(-1, 28, 28)
        for label, name in classes.items():
            subfolder = HERE / "images" / folder / name
            subfolder.mkdir(parents=True, exist_ok=True)
            for index in np.flatnonzero(np.frombuffer(labels, "u1", offset=8) == label)[:count]:
                Image.fromarray(images[index]).save(subfolder / f"{index:05}.png")


def export(classes: int) -> None:
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download(NAME, "model.safetensors")))
    torch.manual_seed(0)
    model.fc = torch.nn.Linear(model.fc.in_features, classes)
    torch.onnx.export(
        model.eval(),  # the job freezes BatchNorm, so its statistics must stay the pretrained ones
        (torch.zeros(2, 3, 224, 224),),
        HERE / "model.onnx",
        dynamo=False,
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,  # keeps BatchNorm, and the weights' names
        dynamic_axes={"image": {0: "batch"}},
        input_names=["image"],
        output_names=["logits"],
    )


def name_predictions(run: Path) -> None:
    classes = json.loads((run / "classes.json").read_text(encoding="utf-8"))["label"]
    files = (run / "predictions/files.txt").read_text(encoding="utf-8").splitlines()
    for file, scores in zip(files, np.load(run / "predictions/logits.npy"), strict=True):
        print(f"{file}\t{classes[scores.argmax()]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("sample", help="writes images/train and images/eval from Fashion-MNIST")
    commands.add_parser("export", help="writes model.onnx").add_argument("classes", type=int, help="how many")
    commands.add_parser("name", help="prints each predicted file with its class").add_argument("run", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "sample":
        write_sample()
    elif arguments.command == "export":
        export(arguments.classes)
    else:
        name_predictions(arguments.run)


if __name__ == "__main__":
    main()
