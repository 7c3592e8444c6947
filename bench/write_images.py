#!/usr/bin/env python3
"""Writes a folder of five classes to measure with. Its JPEGs are like ImageNet's: 500 x 375, and about 100 kB."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 5
DISTINCT = 100  # the other files are hard links to these


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    generator = np.random.default_rng(0)
    for label in range(CLASSES):
        (arguments.folder / str(label)).mkdir(parents=True)

    def path(index: int) -> Path:
        return Path(arguments.folder, str(index % CLASSES), f"{index:07}.jpg")

    for index in range(arguments.count):
        if index >= DISTINCT:
            path(index).hardlink_to(path(index % DISTINCT))
            continue
        smooth = Image.fromarray(generator.integers(0, 256, (30, 40, 3), "u1")).resize((500, 375))
        grainy = np.asarray(smooth) + generator.normal(0, 12, (375, 500, 3))
        Image.fromarray(grainy.clip(0, 255).astype("u1")).save(path(index), quality=92)


if __name__ == "__main__":
    main()
