"""What an export refuses, what it leaves alone, and what its file says."""

import copy
import json

import numpy
import onnx
import torch
from torch import nn

import tutti
from test_idioms import ExportCase, Module
from tutti import command, draws


def nonlinear_hook(m, x):
    h = m.a(x)
    h.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return m.b(h)


def counts_its_calls(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.a(x) * m.calls


def moves_a_buffer(m, x):
    m.centre.mul_(0.9).add_(x.mean(0))
    return m.a(x)


class Refusals(ExportCase):
    def expect_refusal(self, words, formula, **parts):
        with self.assertRaisesRegex(tutti.ExportError, words):
            self.export(formula, **parts)
        self.assertEqual(list(self.path.parent.iterdir()), [])

    def test_what_cannot_be_traced_names_its_line(self):
        stranger = nn.Linear(4, 4)
        for words, formula in {
            "depends on a tensor's values": lambda m, x: m.a(x) if x.sum() > 0 else m.b(x),
            "torch.where or a mask": lambda m, x: m.a(x)[x > 0],
            "cannot be traced": lambda m, x: m.a(torch.from_numpy(numpy.sin(x.numpy()))),
            "not as a parameter": lambda m, x: stranger(m.a(x)),
            "torch.rand": lambda m, x: m.a(x) * torch.poisson(x.abs()),
        }.items():
            with self.subTest(words):
                self.expect_refusal(rf"test_export.py:{formula.__code__.co_firstlineno}: .*{words}", formula)

    def test_a_buffer_that_moves_is_named(self):
        self.expect_refusal("changes centre", moves_a_buffer, centre=nn.Buffer(torch.zeros(4)))

    def test_a_hook_shows_even_behind_a_layer_of_zeros(self):
        zeros = nn.Linear(4, 4)
        nn.init.zeros_(zeros.weight)
        self.expect_refusal('gradient of "a\\.', lambda m, x: 100 * nonlinear_hook(m, x), b=zeros)

    def test_a_branch_on_a_size_that_the_example_lacks(self):
        self.expect_refusal(r"x of \[41, 4\]", lambda m, x: m.a(x) * (2 if x.shape[0] > 40 else 1))

    def test_a_module_that_counts_its_calls(self):
        self.expect_refusal("later call", counts_its_calls)

    def test_noise_that_stays_on_in_evaluations_is_a_warning(self):
        module = Module(lambda m, x: m.a(x + torch.randn_like(x) if m.training else x))
        with self.assertWarnsRegex(UserWarning, "eval"):
            tutti.export(module, {"x": torch.randn(2, 4)}, self.path)


class Files(ExportCase):
    def inspected(self):
        done = command.call("inspect", self.path, "--json", cwd=self.path.parent)
        return json.loads(done.stdout)

    def test_the_module_and_the_generator_are_left_alone(self):
        module = Module(lambda m, x: m.drop(m.norm(m.a(x))), norm=nn.BatchNorm1d(4), drop=nn.Dropout())
        example, before, generator = {"x": torch.randn(1, 4)}, copy.deepcopy(module), torch.get_rng_state()
        tutti.export(module, example, self.path)
        torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
        self.assertTrue(module.norm.training and module.a.weight.grad is None)
        self.assertTrue(torch.equal(generator, torch.get_rng_state()))
        onnx.checker.check_model(self.path)
        self.assertNotIn(b"test_export", self.path.read_bytes())
        self.assertEqual(self.inspected()["warnings"], [])

    def test_a_module_on_the_meta_device_has_no_data(self):
        with torch.device("meta"):
            module = Module(lambda m, x: m.b(m.norm(m.a(x))), norm=nn.BatchNorm1d(4))
        tutti.export(module, {"x": torch.randn(2, 4)}, self.path)
        sizes = {file.name: file.stat().st_size for file in self.path.parent.iterdir()}
        self.assertLess(sizes.get("model.onnx.data", 0), 100)  # the running statistics alone
        self.assertTrue(module.a.weight.is_meta)

    def test_a_loop_over_the_samples_fixes_their_number(self):
        self.export(lambda m, x: torch.stack([m.a(row) for row in x]), torch.randn(1, 4))
        self.assertEqual(onnx.load(self.path).graph.input[0].type.tensor_type.shape.dim[0].dim_value, 1)


class Draws(ExportCase):
    def test_the_formulas_have_pytorchs_distributions(self):
        """The check cannot tell, since both of its sides use them."""
        aten, x, shares = torch.ops.aten, torch.full((40000,), 0.3), torch.tensor([0.1, 0.35, 0.8, 0.95])
        for op, *args in [
            (aten.rand_like.default, x),
            (aten.uniform_.default, x, -2.0, 1.0),
            (aten.randn.default, [40000]),
            (aten.normal_.default, x, 1.0, 0.5),
            (aten.normal.Tensor_Tensor, x, 2 * x),
            (aten.randint.low, 2, 5, [40000]),
            (aten.exponential_.default, x, 3.0),
            (aten.bernoulli.default, x),
            (aten.bernoulli_.float, x, 0.3),
        ]:
            with self.subTest(str(op)):
                ours = draws.draw(op, copy.deepcopy(args), {}, torch.rand_like, torch.randn_like, torch.bernoulli)
                theirs = op(*copy.deepcopy(args))
                self.assertEqual(ours.dtype, theirs.dtype)
                torch.testing.assert_close(
                    ours.float().quantile(shares), theirs.float().quantile(shares), atol=0.05, rtol=0
                )

    def test_classes_are_drawn_by_their_chances(self):
        chances = torch.tensor([0.1, 0.0, 0.6, 0.3])
        for args in ((chances, 40000, True), (chances.expand(40000, 4), 1)):
            drawn = draws.draw(torch.ops.aten.multinomial.default, args, {}, torch.rand_like, None, None)
            torch.testing.assert_close(drawn.flatten().bincount() / 40000, chances, atol=0.01, rtol=0)
