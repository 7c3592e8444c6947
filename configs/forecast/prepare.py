#!/usr/bin/env python3
"""Makes up half a year of weather, writes it with xarray as weather-MONTH.nc, and exports a fresh model.onnx."""

from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn

HERE = Path(__file__).parent
ROWS, COLUMNS, VARIABLES = 16, 32, 3
TIMES = np.arange("2020-01-01", "2020-07-01", np.timedelta64(6, "h"), dtype="datetime64[ns]")
GRID = {"latitude": np.linspace(75, -75, ROWS), "longitude": np.linspace(0, 360, COLUMNS, endpoint=False)}
random = np.random.default_rng(0)


def waves(count: int, speed: float) -> np.ndarray:
    """[count, ROWS, COLUMNS] of long waves that drift east by `speed` cells a step, while new ones replace them."""
    north, east = np.fft.fftfreq(ROWS)[:, None], np.fft.fftfreq(COLUMNS)
    is_long = np.hypot(north, east) < 0.15
    spectrum, fields = np.zeros((ROWS, COLUMNS), complex), []
    for _ in range(count + 200):  # the first ones are still growing
        fresh = np.fft.fft2(random.normal(size=(ROWS, COLUMNS))) * is_long
        spectrum = 0.99 * spectrum * np.exp(-2j * np.pi * east * speed) + fresh
        fields.append(np.fft.ifft2(spectrum).real)
    return np.array(fields[-count:]) / np.std(fields[-count:])


def write_archive() -> None:
    land = waves(1, 0)[0] > 0.5
    xr.Dataset({"lsm": (list(GRID), land.astype("float32"))}, GRID).to_netcdf(HERE / "land.nc")
    axes = ["time", *GRID]
    weather = xr.Dataset(
        {
            "t2m": (axes, 280 + 10 * waves(len(TIMES), 1.0), {"units": "K"}),
            "msl": (axes, 101300 + 900 * waves(len(TIMES), 0.7), {"units": "Pa"}),
            "sst": (axes, np.where(land, np.nan, 288 + 4 * waves(len(TIMES), 0.2)), {"units": "K"}),
        },
        {"time": TIMES} | GRID,
    )
    packed = {"dtype": "int16", "_FillValue": -32767, "zlib": True, "chunksizes": (1, ROWS, COLUMNS)}
    encoding = {
        "t2m": packed | {"scale_factor": 0.005, "add_offset": 280.0},
        "msl": packed | {"scale_factor": 0.5, "add_offset": 101300.0},
        "sst": packed | {"scale_factor": 0.005, "add_offset": 288.0},
    }
    for month, part in weather.groupby("time.month"):
        part.to_netcdf(HERE / f"weather-{month:02}.nc", encoding=encoding)


class Forecaster(nn.Module):
    """One network takes a step from the last two states. Its first forecast feeds its second."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.body = nn.Conv2d(2 * VARIABLES + 1, width, 3, padding=1, padding_mode="circular")
        self.head = nn.Conv2d(width, VARIABLES, 3, padding=1, padding_mode="circular")
        nn.init.zeros_(self.head.weight)  # so the first loss is that of predicting no change
        nn.init.zeros_(self.head.bias)

    def step(self, before: torch.Tensor, now: torch.Tensor, land: torch.Tensor) -> torch.Tensor:
        return now + self.head(nn.functional.silu(self.body(torch.cat([before, now, land], 1))))

    def forward(self, past: torch.Tensor, land: torch.Tensor) -> torch.Tensor:
        first = self.step(past[:, 0], past[:, 1], land)
        return torch.stack([first, self.step(past[:, 1], first, land)], 1)


def main() -> None:
    torch.manual_seed(0)
    write_archive()
    torch.onnx.export(
        Forecaster().train(),
        (torch.zeros(2, 2, VARIABLES, ROWS, COLUMNS), torch.zeros(2, 1, ROWS, COLUMNS)),
        HERE / "model.onnx",
        dynamo=True,
        optimize=False,
        external_data=False,
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 2,
        input_names=["past", "land"],
        output_names=["forecast"],
        verbose=False,
    )


if __name__ == "__main__":
    main()
