"""Learns the forces in clusters of five atoms, as the gradient of an energy. The data comes from a Morse potential."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import tutti

ATOMS = 5
FIRST, SECOND = torch.triu_indices(ATOMS, ATOMS, 1)


def forces_of(pair_energy: Callable[[Tensor], Tensor], positions: Tensor) -> Tensor:
    positions.requires_grad_()
    distances = (positions[:, FIRST] - positions[:, SECOND]).norm(dim=-1, keepdim=True)
    return -torch.autograd.grad(pair_energy(distances).sum(), positions, create_graph=True)[0]


class ForceField(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.linspace(0.4, 3.0, 16))
        self.net = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 1))

    def pair_energy(self, distances: Tensor) -> Tensor:
        return self.net(torch.exp(-16 * (distances - self.centres) ** 2))

    def forward(self, positions: Tensor) -> Tensor:
        return forces_of(self.pair_energy, positions)


def clusters(count: int) -> dict[str, Tensor]:
    """Shaken copies of a trigonal bipyramid."""
    rest = torch.tensor([[0.58, 0, 0], [-0.29, 0.5, 0], [-0.29, -0.5, 0], [0, 0, 0.82], [0, 0, -0.82]])
    positions = rest + 0.08 * torch.randn(count, ATOMS, 3)
    forces = forces_of(lambda r: (1 - torch.exp(-2 * (r - 1))) ** 2, positions.clone())
    return {"positions": positions, "forces": forces.detach()}


def force_error(model: ForceField, data: dict[str, Tensor]) -> float:
    return float((model(data["positions"].clone()).detach() - data["forces"]).abs().mean())


torch.manual_seed(0)
model, training, held_out = ForceField(), clusters(4096), clusters(512)
job = {
    "loss": {"kind": "mse", "target": "forces"},
    "optimizer": {"kind": "adam", "lr": 0.01, "schedule": {"kind": "cosine"}},
    "batch": {"global": 64},
    "train": {"epochs": 20},
}
before = force_error(model, held_out)
tutti.fit(model, training, job, eval_data=held_out)
print(f"mean error of the held-out forces: {before:.2g} before, {force_error(model, held_out):.2g} after")
