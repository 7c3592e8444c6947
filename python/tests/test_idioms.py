"""Things that people write in forward. An export checks itself against PyTorch, so each must simply succeed."""

import random
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import distributions, nn
from torch.utils.checkpoint import checkpoint

from tutti.errors import ExportError
from tutti.exporting import export


class Module(nn.Module):
    """Has the linear layers a and b, from 4 features to 4, beside the parts that are given."""

    def __init__(self, formula, **parts):
        super().__init__()
        self.formula = formula
        for name, part in ({"a": nn.Linear(4, 4), "b": nn.Linear(4, 4)} | parts).items():
            setattr(self, name, part)

    def forward(self, x):
        return self.formula(self, x)


class ExportCase(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.onnx")

    def export(self, formula, x=None, lengths=None, **parts):
        module = Module(formula, **parts)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", module="tutti")
            export(module, {"x": torch.randn(3, 4) if x is None else x}, self.path, lengths=lengths)
        self.assertTrue(self.path.exists())
        return module


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class Binarized(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0].abs() < 0.5)


binarized = Binarized.apply


class WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x, backward):
        context.formula = backward
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return context.formula(gradient), None


class Idioms(ExportCase):
    def test_ways_to_stop_a_gradient(self):
        def formula(m, x):
            h = m.a(x)
            with torch.no_grad():
                taught, row = m.a(x).tanh(), m.b.weight[0]
            written = m.a(x).detach()
            written[:, :2] += m.b(x)[:, 2:]
            leaf = h.detach().requires_grad_()
            rounded = h + ((3 * h).round() - h).detach()
            return m.b(rounded), h * taught * row, h * h.data, written, leaf * h, h.detach(), m.frozen(h)

        self.export(formula, frozen=nn.Linear(4, 4).requires_grad_(False), unused=nn.Linear(2, 2))

    def test_derivatives(self):
        def formula(m, x):
            u = m.b(m.norm(F.softplus(m.a(x.requires_grad_()).tanh()))).sigmoid()
            (first,) = torch.autograd.grad(u.sum(), x, create_graph=True)
            (second,) = torch.autograd.grad(first[:, 0].sum(), x, create_graph=True)
            (constant,) = torch.autograd.grad(u.square().sum(), x, retain_graph=True)
            return {"residual": second + u * constant, "penalty": (first.norm(dim=1) - 1).square()}

        self.export(formula, norm=nn.LayerNorm(4))

    def test_function_transforms(self):
        def formula(m, x):
            def net(x):
                return m.b(m.a(x).tanh())

            slope = torch.func.jvp(net, (x,), (torch.ones_like(x),))[1]
            return slope, torch.func.grad(lambda x: net(x).square().sum())(x), torch.vmap(torch.func.jacrev(net))(x)

        self.export(formula)

    def test_a_gradient_penalty_through_convolutions(self):
        def formula(m, x):
            score = m.critic(x.requires_grad_())
            return torch.autograd.grad(score.sum(), x, create_graph=True)[0].flatten(1).norm(dim=1)

        critic = nn.Sequential(
            nn.Conv2d(2, 3, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(3, 2, 3, 1, 1),
            nn.GELU(),
            nn.BatchNorm2d(2).eval(),
            nn.GroupNorm(1, 2),
            nn.MaxPool2d(2),
            nn.AvgPool2d(2),
        )
        self.export(formula, torch.randn(2, 2, 16, 16), critic=critic)

    def test_scatters(self):
        def formula(m, x):
            h, bins = m.a(x), (x > 0).long()
            pairs = (1 - torch.eye(4)).nonzero()
            reduced = [
                m.b(x).scatter_reduce(1, bins, h, kind, include_self=own)
                for kind in ("sum", "mean", "amax")
                for own in (False, True)
            ]
            added = torch.zeros_like(h).index_add_(1, pairs[:, 0], h[:, pairs[:, 1]], alpha=2)
            put = m.b(x)
            put[:, [3, 0]] = h[:, :2]
            put[x > 1] = 0
            return *reduced, added, put, h[:, m.chosen], h.roll(1, 1), h.gather(1, bins)

        self.export(formula, chosen=nn.Buffer(torch.tensor([True, False, True, True])))

    def test_noise(self):
        def formula(m, x):
            h = m.a(x)
            if torch.rand([]) < 0.0:
                h = m.a(h)
            noisy = h + m.b(x) * torch.randn_like(h) + torch.empty_like(h).uniform_(-2, 1) + torch.normal(h, 0.1)
            dropped = F.dropout(noisy, 0.3, m.training) + F.dropout1d(h[..., None], 0.2, m.training)[..., 0]
            return (
                dropped,
                h * h.sigmoid().bernoulli(),
                F.gumbel_softmax(h, hard=True),
                h * torch.randint(1, 9, h.shape),
            )

        self.export(formula)

    def test_layers(self):
        layers = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(
                nn.BatchNorm2d(4).eval(),
                nn.GroupNorm(2, 4),
                nn.InstanceNorm2d(4, affine=True),
                nn.Upsample(scale_factor=2, mode="bilinear"),
            ),
            *(
                nn.utils.parametrizations.weight_norm(nn.ConvTranspose2d(4, 4, 2, 2)),
                nn.BatchNorm2d(4, affine=False),
                nn.AdaptiveAvgPool2d(2),
            ),
        )
        self.export(lambda m, x: m.layers(x), torch.randn(2, 2, 6, 6), layers=layers)

    def test_tokens_of_any_length(self):
        def formula(m, x):
            h = m.encoder(m.table(x), src_key_padding_mask=x == 0)
            h = F.scaled_dot_product_attention(*[h[:, None]] * 3, is_causal=True)[:, 0]
            return m.head(h)

        table, head = nn.Embedding(7, 4, padding_idx=0), nn.Linear(4, 7)
        head.weight = table.weight
        encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.export(formula, torch.tensor([[1, 2, 3, 0, 0], [4, 5, 6, 1, 2]]), table=table, head=head, encoder=encoder)

    def test_recurrent_layers(self):
        parts = {"lstm": nn.LSTM(4, 4, batch_first=True), "gru": nn.GRU(4, 4, batch_first=True)}
        self.export(lambda m, x: m.gru(m.lstm(x)[0])[0], torch.randn(2, 2, 4), {"x": range(1, 4)}, **parts)

    def test_functions_whose_backward_is_the_derivative(self):
        self.export(
            lambda m, x: (
                checkpoint(m.b, Swish.apply(m.a(x)), use_reentrant=True) + checkpoint(m.b, x, use_reentrant=False)
            )
        )

    def test_functions_with_a_backward_of_their_own(self):
        def formula(m, x):
            h = m.a(x.requires_grad_())
            turned = WithBackward.apply(h, lambda gradient: -0.5 * gradient.flip(1))
            slope = torch.autograd.grad(Swish.apply(h).sum(), x, create_graph=True)[0]
            return m.b(turned), binarized(h), m.held(m.b(x)), slope

        self.export(formula, held=Binarized.apply)

    def test_ties_zeros_and_saturation(self):
        def formula(m, x):
            h, points = m.a(x), m.b(x).view(-1, 2, 2)
            zero, written = h - h.detach(), h.clone()
            with torch.no_grad():
                written.clamp_(min=0)
            ties = zero.max(1).values, zero.clamp(min=0), zero.clamp(max=0 * x), F.hardtanh(zero + 1), written
            zeros = torch.cdist(points, points), *torch.std_mean(zero, 1), torch.atan2(h, zero), torch.atan2(zero, h)
            return *ties, *zeros, torch.logaddexp(h + 200, x), F.binary_cross_entropy((99 * h).sigmoid(), x.sigmoid())

        self.export(formula)

    def test_operators_that_the_exporter_lacks(self):
        def formula(m, x):
            h, rows = m.a(x), (x > 0).long() + (x > 1)
            square = m.b(x).view(-1, 2, 2)
            algebra = torch.linalg.solve(square, h[:, :2]), *square.slogdet(), square.det()
            indexed = m.bag(rows), h.index_fill(1, torch.tensor([3, 1]), 0), torch.searchsorted(x.sort().values, h)
            return *algebra, *indexed, h.cumprod(1), h.median(1).values, F.adaptive_max_pool1d(h[:, None], 3)

        self.export(formula, bag=nn.EmbeddingBag(3, 2, padding_idx=0))

    def test_distributions(self):
        def formula(m, x):
            h, spread = m.a(x), m.b(x).exp()
            joint = distributions.MultivariateNormal(h[:, :2], spread[:, :2].diag_embed() + 0.1)
            choice, shuffled = distributions.Categorical(logits=h), h[torch.randperm(h.shape[0])]
            scores = joint.log_prob(x[:, :2]), choice.log_prob(choice.sample()), F.gaussian_nll_loss(h, x, spread)
            return *scores, shuffled, distributions.Normal(h, spread).rsample(), spread.lgamma(), spread.digamma()

        self.export(formula)

    def test_a_mask_that_is_constant_at_a_fixed_batch_size(self):
        self.export(lambda m, x: (m.a(x) @ m.b(x).T)[~torch.eye(x.shape[0], dtype=torch.bool)].view(x.shape[0], -1))

    def test_other_precisions_and_compiled_parts(self):
        def formula(m, x):
            with torch.autocast("cpu", torch.bfloat16):
                return m.b(m.a(x.double() @ torch.eye(4, dtype=torch.float64)).float())

        self.export(formula, a=nn.Linear(4, 4).double(), b=torch.compile(nn.Linear(4, 4), backend="eager"))


class DifferencesThatTheExampleDoesNotShow(ExportCase):
    def test_pythons_random_numbers(self):
        with self.assertRaisesRegex(ExportError, r"test_idioms.py:\d+: .*`random`"):
            self.export(lambda m, x: m.b(x) if random.random() < 1e-9 else m.a(x))

    def test_a_backward_that_clips(self):
        with self.assertRaisesRegex(ExportError, r"not linear.*test_idioms.py:\d+"):
            self.export(lambda m, x: WithBackward.apply(m.a(x), lambda gradient: gradient.clamp(-5, 5)))

    def test_a_warm_up_that_counts_calls(self):
        def formula(m, x):
            m.calls += 1
            return m.a(x) * (m.calls > 1000) + m.b(x)

        with self.assertRaisesRegex(ExportError, "on a later call"):
            self.export(formula, calls=0)
