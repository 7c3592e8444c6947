"""Complex operators on pairs give PyTorch's values and gradients."""

import tempfile
import unittest
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fft, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from tutti.complex_pairs import run_on_pairs
from tutti.exporting import export

R2C = torch.ops.aten._fft_r2c.default
Case = Callable[[Tensor, Tensor], Tensor]  # of a real and a complex tensor, both [2, 6, 7]


def as_pairs(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


class OnPairs(torch.fx.Interpreter):
    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return as_pairs(super().get_attr(target, args, kwargs))

    def run_node(self, node: torch.fx.Node) -> Any:
        traced = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
        if hasattr(node.target, "overloadpacket") and any(torch.is_tensor(x) and x.is_complex() for x in traced):
            return run_on_pairs(node, *self.fetch_args_kwargs_from_env(node), restated={})
        return super().run_node(node)


def few_modes(x: Tensor, z: Tensor) -> Tensor:
    spectrum = fft.rfft2(x)
    mixed = torch.zeros_like(spectrum)
    mixed[:, :2, :2] = torch.einsum("bxy,oxy->oxy", spectrum[:, :2, :2], z[:, :2, :2])
    mixed[:, -1:, :3] += spectrum[:, -1:, 1:4]
    return fft.irfft2(mixed, s=x.shape[1:])


def centred_modes(x: Tensor, z: Tensor) -> Tensor:
    mixed = torch.zeros(2, 6, 7, dtype=torch.cfloat)
    mixed[:, 2:5, 1:6:2] = fft.fftshift(fft.fft2(z), dim=(1, 2))[:, 1:4, 2:5]
    shifted = fft.ifftshift(mixed, dim=(1, 2))
    shifted[:, 3:4, 3:4] = 2j
    return fft.ifft2(shifted)


def widened(x: Tensor) -> Tensor:
    """With enough channels that the transforms take them last."""
    return x[:, None] * torch.linspace(-1, 2, 16)[:, None, None]


def modes_of_channels(x: Tensor, z: Tensor) -> Tensor:
    spectrum = fft.rfft2(widened(x))
    mixed = torch.zeros_like(spectrum)
    weights = widened(z)[0, :, None, :2, :3] * torch.arange(16)[:, None, None].cos()
    for rows in (slice(2), slice(-2, None)):
        mixed[:, :, rows, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, rows, :3], weights)
    return fft.irfft2(mixed, s=x.shape[1:])


def modes_of_volumes(x: Tensor, z: Tensor) -> Tensor:
    spectrum = fft.fftn(widened(z).movedim(0, 1)[None], dim=(2, 3, 4))
    mixed = spectrum.new_zeros(1, 16, 3, 6, 8)
    mixed[:, :, 1:, 4:, :2] = spectrum.roll((1, -2, 3), (3, 4, -2))[..., :2, 5:]
    return fft.ifftn(mixed, dim=(2, 3, 4), norm="ortho") + fft.irfft(mixed, 14)[..., :8]


def scattered_modes(x: Tensor, z: Tensor) -> Tensor:
    spectrum = fft.fft(x)
    mixed = torch.zeros_like(spectrum)
    mixed[..., 1::3][..., 1:] = spectrum[..., 2:][..., 3:4]
    mixed[..., 6:] = z[..., :1]
    silent = fft.irfft(torch.zeros_like(z)) + fft.irfft(mixed[..., :1], 12) + fft.irfft(mixed, 3).sum()
    return fft.irfft(mixed) + silent + torch.zeros_like(spectrum, dtype=torch.float32).sum()


def writes(x: Tensor, z: Tensor) -> Tensor:
    y = z.clone()
    row = y[:, 1]
    y.real[0] = x[1]
    y[1, 2:4] = x[0, :2]
    y.view(2, -1)[:, 3].zero_()
    y.transpose(1, 2).mul_(1 - 2j)
    y[:, torch.arange(2) * 2] = z[:, :2]
    return y + row[:, None]


def derivative(x: Tensor, z: Tensor) -> Tensor:
    energy = fft.irfft(fft.rfft(x)[..., :3] * z[..., :3], 7).square().sum() + (z * x).abs()[0].sum()
    return torch.autograd.grad(energy, x, create_graph=True)[0]


CASES: dict[str, Case] = {
    "fft": lambda x, z: fft.fft(x, dim=1) + fft.fft(z, norm="ortho") + fft.ifft(z, dim=0) + fft.ifft(x),
    "lengths": lambda x, z: fft.fftn(z, s=(4, 9), norm="forward") * fft.ifft2(z, s=(4, 9), dim=(1, 2)),
    "rfft": lambda x, z: fft.rfftn(x, dim=(2, 0, 1), norm="ortho").flatten(1),
    "irfft": lambda x, z: torch.cat([fft.irfft(z), fft.irfft(z, 5), fft.irfft2(z, s=(6, 16)), fft.hfft(z)], -1),
    "irfft across": lambda x, z: fft.irfft(z, dim=1).transpose(1, 2).flatten(1),
    "padded modes": lambda x, z: fft.irfft2(F.pad(z[:, :2, :3], (1, 0, 2, 1)), s=(6, 16)),
    "few modes": few_modes,
    "centred modes": centred_modes,
    "modes of channels": modes_of_channels,
    "modes of volumes": modes_of_volumes,
    "scattered modes": scattered_modes,
    "padded and shifted": lambda x, z: fft.ifft(fft.ifftshift(F.pad(z[..., :3], (2, 4)), dim=-1)),
    "stft": lambda x, z: torch.stft(x.flatten(1), 8, 3, window=x[0].flatten()[:8], return_complex=True),
    "arithmetic": lambda x, z: (1j * x * z - x / z + z / (2 - 1j)) * (3 - z) + torch.add(x, -z, alpha=2j) / x + 1 / z,
    "powers": lambda x, z: z**2 + z**5 + z**-1 + z**0 + z.sqrt() + z**x + z.exp() + z.log(),
    "parts": lambda x, z: torch.polar(z.abs(), z.angle() * x) + torch.complex(z.imag, x) * z.sgn() + z.conj().imag,
    "at zero": lambda x, z: (z * (x > 0)).abs() + torch.where(x > 0, z, 0).angle() + (1j * x).angle(),
    "real coefficients": lambda x, z: fft.rfft(x, dim=1).angle().cos(),
    "products": lambda x, z: F.linear(z @ z.mH, z[0, :, :6], z[1, 0, :6]) @ z[0, :, 0] + z[0, 0] @ z[1, 1].conj(),
    "wide products": lambda x, z: z[:, :2, :6] @ z + z[0, 2:4, 1:] @ z[1],
    "sums": lambda x, z: z.sum(-1, keepdim=True) + z.mean() + z.mean((0, -2)) + z.cumsum(-1) + z.norm(),
    "views": lambda x, z: z.permute(-1, 0, 1)[None, ..., -1].squeeze(0).t().unsqueeze(-1).expand(-1, -1, 3).flip(-2),
    "joins": lambda x, z: torch.stack([*z.split(3, -2), *torch.cat([x, z], -1)[..., 3:10].chunk(2, 1)], -1),
    "moves": lambda x, z: F.pad(z.roll(3) + z.roll(1, -1), (1, 2)).repeat(1, 2, 1)[..., torch.arange(3) * 2],
    "choices": lambda x, z: torch.where(x > 0, z, -z) + z.masked_fill(x < 0, 1j) + torch.ones_like(z) + z.new_zeros(7),
    "casts": lambda x, z: torch.view_as_complex(torch.view_as_real(z).flip(-1)) * x.to(torch.cfloat),
    "writes": writes,
    "derivative": derivative,
}


def operands() -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    return torch.randn(2, 6, 7, requires_grad=True), torch.randn(2, 6, 7, dtype=torch.cfloat, requires_grad=True)


def on_pairs(case: Case, x: Tensor, z: Tensor) -> Callable[[], Any]:
    graph = make_fx(case)(x, z)
    return lambda: OnPairs(graph).run(x, as_pairs(z))


class Pairs(unittest.TestCase):
    def test_values_and_gradients_are_pytorchs(self) -> None:
        for name, case in CASES.items():
            with self.subTest(name):
                x, z = operands()
                expected, actual = as_pairs(case(x, z)), on_pairs(case, x, z)()
                torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
                weights = torch.randn_like(expected)
                ours, theirs = (
                    torch.autograd.grad(y, (x, z), weights, materialize_grads=True) for y in (actual, expected)
                )
                torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)

    def test_unused_frequencies_cost_nothing(self) -> None:
        def operations(modes: int) -> int:
            def low_pass(x: Tensor, z: Tensor) -> Tensor:
                kept = torch.zeros_like(z)
                kept[..., :modes] = fft.fft(x)[..., :modes]
                return fft.ifft(kept)

            run = on_pairs(low_pass, *operands())
            with FlopCounterMode(display=False) as counter:
                run()
            return int(counter.get_total_flops())

        self.assertEqual(operations(4), 4 * operations(1))

    def test_no_tensor_has_all_the_frequencies(self) -> None:
        x, z = operands()
        graph = make_fx(modes_of_channels)(x, z)
        lowered = OnPairs(graph, garbage_collect_values=False)
        lowered.run(x, as_pairs(z))
        spectra = [
            value for node, value in lowered.env.items() if node.target in (R2C, torch.ops.aten.zeros_like.default)
        ]
        self.assertEqual([tuple(value.shape) for value in spectra], [(2, 16, 4, 3, 2)] * 2)

    def test_an_operator_without_a_rule_is_named(self) -> None:
        with self.assertRaisesRegex(NotImplementedError, "tanh"):
            on_pairs(lambda x, z: z.tanh(), *operands())()


class Spectral(nn.Module):
    def __init__(self, formula: Case) -> None:
        super().__init__()
        self.formula, (self.x, self.z) = formula, map(nn.Parameter, operands())

    def forward(self, signal: Tensor) -> Tensor:
        return self.formula(signal * self.x[0, 0, 0], self.z)


class Exports(unittest.TestCase):
    """An export raises an error unless tutti's outputs and gradients are PyTorch's."""

    def check(self, formula: Case, shape: tuple[int, ...], **lengths: range) -> None:
        with tempfile.TemporaryDirectory() as folder:
            export(Spectral(formula), {"signal": torch.randn(shape)}, f"{folder}/model.onnx", lengths=lengths)

    def test_few_modes_and_conjugates(self) -> None:
        def formula(x: Tensor, z: Tensor) -> Tensor:
            spectrum = fft.fftshift(fft.rfft2(x), dim=1)
            mixed = torch.zeros_like(spectrum)
            mixed[:, 2:5, :2] = spectrum[:, -4:-1, :2] * z[0, :3, :2].conj()
            mixed[:, ::3, -1:] = z[1, :2, :1]
            return fft.irfft2(mixed, s=(6, 7)) * z[1].conj().imag

        self.check(formula, (2, 6, 7))

    def test_long_and_varying_lengths(self) -> None:
        def formula(x: Tensor, z: Tensor) -> Tensor:
            slope = fft.ifft(1j * fft.fftfreq(601) * fft.fft(x)).real
            damped = fft.rfft(slope, dim=1, norm="ortho") * fft.rfftfreq(x.shape[1], 0.5)[:, None] * z[0, 0, 0]
            return fft.irfft(damped, x.shape[1], dim=1)

        self.check(formula, (2, 6, 601), signal=range(2, 20))
