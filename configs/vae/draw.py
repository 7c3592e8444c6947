#!/usr/bin/env python3
"""Lays the first images of a .npy file out in a grid. Needs numpy and pillow."""

import argparse

import numpy as np
from PIL import Image

ROWS, COLUMNS = 8, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", help="grey images with values from 0 to 1, as tutti predict writes them")
    parser.add_argument("picture", help="the file to write, such as samples.png")
    arguments = parser.parse_args()
    images = np.load(arguments.samples, mmap_mode="r")[: ROWS * COLUMNS]
    height, width = images.shape[-2:]
    grid = images.reshape(ROWS, COLUMNS, height, width).transpose(0, 2, 1, 3).reshape(ROWS * height, COLUMNS * width)
    Image.fromarray(np.round(255 * grid).astype(np.uint8)).save(arguments.picture)


if __name__ == "__main__":
    main()
