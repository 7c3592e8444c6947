"""Solves the heat equation u_t = u_xx / pi^2 from the equation alone, with u(x, 0) = sin(pi x) and cold ends."""

import torch
from torch import Tensor, nn

import tutti


class Heat(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))

    def temperature(self, points: Tensor) -> Tensor:
        """Right at the start and at both ends, whatever the network gives."""
        x, t = points.unbind(1)
        return torch.sin(torch.pi * x) + t * x * (1 - x) * self.net(points)[:, 0]

    def forward(self, points: Tensor) -> Tensor:
        """The equation's squared residual at each point (x, t)."""
        u = self.temperature(points.requires_grad_())
        u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
        return (u_t - u_xx / torch.pi**2).square()


def largest_error(model: Heat) -> float:
    points = torch.cartesian_prod(torch.linspace(0, 1, 101), torch.linspace(0, 1, 101))
    exact = torch.sin(torch.pi * points[:, 0]) * torch.exp(-points[:, 1])
    return float((model.temperature(points).detach() - exact).abs().max())


torch.manual_seed(0)
model = Heat()
job = {
    "loss": {"kind": "output"},
    "optimizer": {"kind": "adam", "lr": 0.01, "schedule": {"kind": "cosine"}},
    "batch": {"global": 128},
    "train": {"steps": 2000},
}
before = largest_error(model)
tutti.fit(model, {"points": torch.rand(16384, 2)}, job)
print(f"largest error against the exact solution: {before:.2g} before, {largest_error(model):.2g} after")
