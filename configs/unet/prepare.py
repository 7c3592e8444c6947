#!/usr/bin/env python3
"""Simulates two-dimensional Burgers flows into flow-N.h5, and exports a fresh U-Net as model.onnx."""

from pathlib import Path

import h5py
import torch
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
FLOWS, FRAMES, SIDE = 20, 33, 32
VISCOSITY, TIME_STEP, STEPS_PER_FRAME = 0.3, 0.1, 10  # lengths are in cells


def random_velocity() -> torch.Tensor:
    """[2, SIDE, SIDE], periodic and made of long waves."""
    waves = torch.fft.fftfreq(SIDE, 1 / SIDE).abs() <= 3
    velocity = torch.fft.ifft2(torch.fft.fft2(torch.randn(2, SIDE, SIDE)) * (waves[:, None] & waves)).real
    return 0.4 * velocity / velocity.std()


def advance(velocity: torch.Tensor) -> torch.Tensor:
    """An Euler step of du/dt = -(u . grad) u + viscosity * laplacian(u), by central differences."""
    change = torch.zeros_like(velocity)
    for axis in (1, 2):
        ahead, behind = velocity.roll(-1, axis), velocity.roll(1, axis)
        change += VISCOSITY * (ahead - 2 * velocity + behind) - velocity[axis - 1] * (ahead - behind) / 2
    return velocity + TIME_STEP * change


def simulate(path: Path) -> None:
    velocity = random_velocity()
    with h5py.File(path, "w") as file:
        frames = file.create_dataset("velocity", (FRAMES, 2, SIDE, SIDE), "float32", chunks=(1, 2, SIDE, SIDE))
        for frame in range(FRAMES):
            frames[frame] = velocity.numpy()
            for _ in range(STEPS_PER_FRAME):
                velocity = advance(velocity)


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="circular"), nn.SiLU())


class UNet(nn.Module):
    """Predicts the change from one frame to the next, and adds it."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.down1, self.down2, self.bottom = stage(2, width), stage(width, 2 * width), stage(2 * width, 2 * width)
        self.up2, self.up1 = stage(4 * width, width), stage(2 * width, width)
        self.head = nn.Conv2d(width, 2, 1)
        nn.init.zeros_(self.head.weight)  # so the first loss is that of predicting no change
        nn.init.zeros_(self.head.bias)

    def forward(self, now: torch.Tensor) -> torch.Tensor:
        def joined(coarse: torch.Tensor, skipped: torch.Tensor) -> torch.Tensor:
            return torch.cat([functional.interpolate(coarse, scale_factor=2.0), skipped], 1)

        full = self.down1(now)
        half = self.down2(functional.avg_pool2d(full, 2))
        quarter = self.bottom(functional.avg_pool2d(half, 2))
        return now + self.head(self.up1(joined(self.up2(joined(quarter, half)), full)))


def main() -> None:
    torch.manual_seed(0)
    for flow in range(FLOWS):
        simulate(HERE / f"flow-{flow:02}.h5")
    torch.onnx.export(
        UNet().train(),
        (torch.zeros(2, 2, SIDE, SIDE),),
        HERE / "model.onnx",
        dynamo=True,
        optimize=False,
        external_data=False,
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
        input_names=["now"],
        output_names=["predicted"],
        verbose=False,
    )


if __name__ == "__main__":
    main()
