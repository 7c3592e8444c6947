"""Compares an export, as tutti trains it, with the module in PyTorch.

Both sides add up the outputs, each element times a fixed factor, and take that sum's gradient for every weight. Both
replace random numbers by one fixed pattern, and leave Dropout out.
"""

import contextlib
import copy
import dataclasses
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnx.parser
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from tutti import command, draws, onnx_file
from tutti.errors import Error, ExportError
from tutti.module_state import SinglePrecision, Tensors, as_real, holding, named_outputs
from tutti.recording import line_of

TOLERANCE = 1e-3  # of a tensor's norm
NUDGE = 1e-5  # some ten times the rounding of a float32 layer
MAGNIFIED = 1024  # PyTorch's gradients, so that a hook or backward that clips them shows
MANY_CALLS = 10**6  # by which a count of calls is wound on, past the end of a warm-up
LARGEST = 1e6  # outputs are clipped, since masks put infinities there

# Element i draws ((2533 i mod 4099) + 1/2) / 4099, which is never twice the same nearby.
_FUNCTIONS = [
    """RandomUniformLike (x) => (y) {
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  step = Constant<value_int = 2533>()
        period = Constant<value_int = 4099>()  half = Constant<value_float = 0.5>()  width = Cast<to = 1>(period)
        count = Size(x)  shape = Shape(x)  i = Range(zero, count, one)  far = Mul(i, step)  whole = Mod(far, period)
        low = Cast<to = 1>(whole)  middle = Add(low, half)  flat = Div(middle, width)  y = Reshape(flat, shape) }""",
    """RandomNormalLike (x) => (y) {
        half = Constant<value_float = 0.5>()  spread = Constant<value_float = 3.5>()
        uniform = check.RandomUniformLike(x)  centred = Sub(uniform, half)  y = Mul(centred, spread) }""",
    "Bernoulli (chance) => (y) { y = Identity(chance) }",
    """Dropout (x, ratio, trains) => (y, kept) {
        y = Identity(x)  yes = Constant<value = bool {1}>()  shape = Shape(x)  kept = Expand(yes, shape) }""",
    """Nothing (x) => (y) {
        zero = Constant<value_float = 0.0>()  total = ReduceSum<keepdims = 0>(x)  y = Mul(total, zero) }""",
    f"""Probe (x) => (clipped, total) {{
        high = Constant<value_float = {LARGEST}>()  low = Neg(high)  floats = Cast<to = 1>(x)
        clipped = Clip(floats, low, high)  factors = check.RandomNormalLike(x)  terms = Mul(clipped, factors)
        total = ReduceSum<keepdims = 0>(terms) }}""",
]


def _uniform(like: Tensor) -> Tensor:
    return ((torch.arange(like.numel()) * 2533 % 4099 + 0.5) / 4099).view(like.shape)


def _normal(like: Tensor) -> Tensor:
    return (_uniform(like) - 0.5) * 3.5


class _FixedDraws(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.native_dropout.default:
            return args[0].clone(), torch.ones_like(args[0], dtype=torch.bool)
        values = None
        if torch.Tag.nondeterministic_seeded in op.tags:
            values = draws.draw(op, args, kwargs or {}, _uniform, _normal, lambda chance: chance)
        return op(*args, **(kwargs or {})) if values is None else values


class ModuleFails(ExportError):
    """PyTorch itself cannot run the module on these inputs."""


@contextlib.contextmanager
def _as_module_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        line = line_of(error) or "the module"
        raise ModuleFails(f"{line}: PyTorch cannot run it on the example: {type(error).__name__}: {error}") from error


def _numbers(module: nn.Module) -> dict[tuple[nn.Module, str], float]:
    """Plain attributes, among which a count of steps may be."""
    return {(part, name): x for part in module.modules() for name, x in vars(part).items() if type(x) in (int, float)}


@dataclasses.dataclass
class Results:
    """By a phrase that names each tensor."""

    outputs: Tensors
    gradients: Tensors


def _telling_values(state: Tensors) -> Tensors:
    """Values for the weights that have none, or only one. A layer of zeros would hide the gradients before it."""
    generator, values = torch.Generator().manual_seed(0), {}
    for name, tensor in state.items():
        if tensor.is_meta or (tensor.requires_grad and tensor.numel() and (tensor == tensor.flatten()[0]).all()):
            noise = torch.randn(tensor.shape, generator=generator, dtype=tensor.dtype)
            if tensor.is_meta:
                value = noise / (tensor.numel() / len(tensor)) ** 0.5 if tensor.dim() > 1 else 0.5 + 0.1 * noise
            else:
                value = tensor.detach() + 0.02 * noise
            values[name] = value.requires_grad_(tensor.requires_grad)
    return values


def fits_in_memory(state: Tensors) -> bool:
    copies = 5  # weights and gradients on both sides, and the gradients that tutti hands over
    needed: int = copies * sum(x.nbytes for x in state.values())
    return needed < os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Check:
    """Its files go in the folder of the model's data file."""

    def __init__(
        self, module: nn.Module, state: Tensors, model: onnx.ModelProto, lines: onnx_file.Lines, folder: Path
    ) -> None:
        self.module, self.lines, self.folder = module, lines, folder
        self.evaluates_alike = True
        self.precision = SinglePrecision(module)
        self.inputs = [value.name for value in model.graph.input]
        self.outputs = [value.name for value in model.graph.output]
        model = copy.deepcopy(model)
        initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        changed = _telling_values(state)
        self.state = state | changed
        self.trained = [name for name, tensor in state.items() if tensor.requires_grad]
        onnx_file.store(
            initializers, {name: changed[name] for name in changed if name in initializers}, folder / "check.data"
        )
        self.write_model(model, initializers.keys() & self.trained)
        self.buffers = [name for name, _ in module.named_buffers()]

    def write_model(self, model: onnx.ModelProto, stored: set[str]) -> None:
        """Its tensors get plain names, which are those of the anchors' files too."""
        graph = model.graph
        self.plain = {name: f"w{index}" for index, name in enumerate(self.trained) if name in stored}
        onnx_file.rename(graph, self.plain | {name: f"x{index}" for index, name in enumerate(self.inputs)}, "/")
        imports = f'<domain: "check", opset_import: ["" : {model.opset_import[0].version}, "check" : 1]>'
        functions = [onnx.parser.parse_function(imports + text) for text in _FUNCTIONS]
        model.functions.extend(functions)
        model.opset_import.add(domain="check", version=1)
        for node in graph.node:
            if node.op_type in (function.name for function in functions):
                node.domain = "check"
                del node.attribute[:]
        totals = [f"total{index}" for index in range(len(graph.output))]
        for index, output in enumerate(graph.output):
            graph.node.append(
                onnx.helper.make_node("Probe", [output.name], [f"y{index}", totals[index]], domain="check")
            )
        for weight in self.plain.values():  # so that it has a gradient even if no other reaches it
            totals.append(f"nothing_{weight}")
            graph.node.append(onnx.helper.make_node("Nothing", [weight], totals[-1:], domain="check"))
        graph.node.append(onnx.helper.make_node("Sum", totals, ["sum"]))
        del graph.output[:]
        graph.output.add(name="sum")
        onnx.save(model, self.folder / "check.onnx")

    def in_tutti(self, inputs: Tensors) -> tuple[Results, float]:
        """Also returns the sum in an evaluation, after the step has moved the running statistics."""
        streams = []
        for index, name in enumerate(self.inputs):
            numpy.save(self.folder / f"x{index}.npy", as_real(inputs[name]).numpy())
            streams.append(f'{{ name = "x{index}"; train = "x{index}.npy"; eval = "x{index}.npy"; }}')
        anchors = [f"y{index}" for index in range(len(self.outputs))] + [f"grad:{name}" for name in self.plain.values()]
        anchors = [f'{{ name = "{name}"; kind = "final"; }}' for name in anchors]
        samples = len(inputs[self.inputs[0]])
        (self.folder / "check.cfg").write_text(f"""
            model = {{ file = "check.onnx"; }};
            data = {{ shuffle = false; streams = ({", ".join(streams)}); }};
            loss = {{ kind = "output"; }};
            optimizer = {{ kind = "sgd"; lr = 0.0; }};
            batch = {{ global = {samples}; micro = {samples}; }};
            train = {{ steps = 1; }};
            output = {{ dir = "run"; }};
            anchors = ({", ".join(anchors)});""")
        try:
            command.call("train", "check.cfg", "--overwrite", cwd=self.folder)
        except Error as error:
            lines = [self.lines[word] for word in re.findall(r"\w+", str(error)) if self.lines.get(word)]
            raise ExportError(f"{lines[0] if lines else 'the module'}: tutti cannot train it: {error}") from None

        def anchor(name: str) -> Tensor:
            return torch.from_numpy(numpy.load(self.folder / "run" / "anchors" / f"{name}.npy", mmap_mode="c"))[0]

        outputs = {name: anchor(f"y{index}")[0] for index, name in enumerate(self.outputs)}
        gradients = {name: anchor(f"grad_{plain}") for name, plain in self.plain.items()}
        last = (self.folder / "run" / "metrics.jsonl").read_text().splitlines()[-1]
        return Results(outputs, gradients), json.loads(last)["eval_loss"]

    def forward(self, inputs: Tensors) -> Tensors:
        with _as_module_failure(), _FixedDraws(), self.precision:
            outputs = named_outputs(self.module(**{name: tensor.clone() for name, tensor in inputs.items()}))
        return {name: output.float().clamp(-LARGEST, LARGEST) for name, output in outputs.items()}

    def in_pytorch(self, inputs: Tensors, state: Tensors, calls: int) -> Results:
        """A module that counts its calls, or keeps something from one to the next, shows it after several."""
        with holding(self.module, state | {name: state[name].clone() for name in self.buffers}), torch.enable_grad():
            for _ in range(calls):
                before = _numbers(self.module)
                outputs = self.forward(inputs)
            counters = {key: now for key, now in _numbers(self.module).items() if before.get(key, now) != now}
            if calls > 1 and counters:
                for (part, name), now in counters.items():
                    setattr(part, name, now + (now - before[part, name]) * MANY_CALLS)
                outputs = self.forward(inputs)
            total = _probe(outputs)
            weights = [state[name] for name in self.trained]
            for weight in weights:
                weight.grad = None
            if total.requires_grad:
                with _as_module_failure():
                    (total * MAGNIFIED).backward()
        gradients = {
            name: as_real(weight.grad.to_dense()) / MAGNIFIED
            for name, weight in zip(self.trained, weights, strict=True)
            if weight.grad is not None
        }
        return Results({name: output.detach() for name, output in outputs.items()}, gradients)

    def nudged(self) -> Tensors:
        generator, state = torch.Generator().manual_seed(1), dict(self.state)
        for name, _ in self.module.named_parameters():
            if state[name].is_floating_point() or state[name].is_complex():
                factors = 1 + NUDGE * torch.randn(state[name].shape, generator=generator)
                state[name] = (state[name].detach() * factors).requires_grad_(state[name].requires_grad)
        return state

    def compare(self, inputs: Tensors, is_first: bool) -> str | None:
        """Says what differs."""
        calls = 1 if is_first else 2
        theirs = self.in_pytorch(inputs, self.state, calls)
        for name, tensor in (theirs.outputs | theirs.gradients).items():
            if not tensor.isfinite().all():
                raise ModuleFails(f'on the example, PyTorch itself gets a NaN or an infinite gradient for "{name}"')
        ours, evaluated = self.in_tutti(inputs)
        difference = _difference(ours, theirs, theirs)
        if difference:  # it may be rounding, which a deep network magnifies
            difference = _difference(ours, theirs, self.in_pytorch(inputs, self.nudged(), calls))
        if is_first and not difference:
            self.evaluates_alike = self.evaluates_to(inputs, evaluated)
        return difference

    def evaluates_to(self, inputs: Tensors, total: float | None) -> bool:
        with holding(self.module, self.state | {name: self.state[name].clone() for name in self.buffers}):
            self.forward(inputs)
            self.module.eval()
            outputs = self.forward(inputs)
        scale = sum(output.norm().item() for output in outputs.values())
        return total is not None and abs(_probe(outputs).item() - total) <= 10 * TOLERANCE * scale


def _probe(outputs: Tensors) -> Tensor:
    return sum((output * _normal(output)).sum() for output in outputs.values())


def _difference(ours: Results, theirs: Results, nudged: Results) -> str | None:
    """What nudging the weights does to PyTorch's own results is allowed on top of the tolerance."""
    for kind, what in (("outputs", "the output"), ("gradients", "the gradient of")):
        got, wanted, moved = (getattr(results, kind) for results in (ours, theirs, nudged))
        norms = {name: tensor.norm().item() for name, tensor in wanted.items()}
        floor = 1e-5 * max(norms.values(), default=0)  # for gradients that are 0 but for rounding
        for name in reversed({**got, **wanted}):  # the last one that differs is the nearest to the cause
            mine, right = got.get(name, torch.zeros(())), wanted.get(name, torch.zeros(()))
            if name in got and name in wanted and mine.shape != right.shape:
                return f'{what} "{name}" has the shape {list(mine.shape)} in tutti, and {list(right.shape)} in PyTorch'
            error, norm = (mine - right).norm().item(), norms.get(name, 0)
            if not error <= TOLERANCE * norm + floor + 3 * (moved.get(name, right) - right).norm().item():
                return f'{what} "{name}" differs from PyTorch\'s by {error:.3g}, where its norm is {norm:.3g}'
    return None
