"""Traces a forward pass into a graph of aten operators, on fake tensors, which have shapes and no values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import make_fx

from tutti import own_backward
from tutti.errors import ExportError
from tutti.module_state import SinglePrecision, Tensors, holding, is_statistic, named_outputs
from tutti.recording import Constants, Recorder, line_of

# An axis whose size may vary: BATCH, or the name of the input whose axis 1 it is.
Axis = str | None
BATCH: Axis = None

_DEPENDS_ON_DATA = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    symbolic_shapes.GuardOnDataDependentSymNode,
)


@dataclasses.dataclass
class Trace:
    graph: torch.fx.GraphModule  # takes the inputs and then the state, and returns the outputs
    outputs: list[str]
    symbols: dict[Axis, Any]  # of the axes that forward left open
    guards: set[Any]  # conditions on those. Where one is false, forward may take another path
    own_functions: list[str]  # the lines of custom autograd Functions

    def holds_for(self, sizes: Mapping[Axis, int]) -> bool:
        values = {symbol: sizes[axis] for axis, symbol in self.symbols.items()}
        return all(bool(guard.subs(values)) for guard in self.guards)


def sizes_of(inputs: Tensors) -> dict[Axis, int]:
    sizes: dict[Axis, int] = {name: tensor.shape[1] for name, tensor in inputs.items() if tensor.dim() > 1}
    return sizes | {BATCH: len(next(iter(inputs.values())))}


def _explained(error: Exception) -> ExportError:
    line = line_of(error)
    if isinstance(error, _DEPENDS_ON_DATA):
        cause = (
            "a branch, a Python number or a size depends on a tensor's values here, but tutti runs one fixed graph; "
            "use torch.where or a mask"
        )
    else:
        cause = str(error) if isinstance(error, ExportError) else f"cannot be traced: {type(error).__name__}: {error}"
    return ExportError(f"{line}: {cause}" if line else cause)


def trace(module: nn.Module, inputs: Tensors, state: Tensors, open_axes: list[Axis]) -> Trace:
    shapes = symbolic_shapes.ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
    sizes: dict[Axis, Any] = dict(sizes_of(inputs))
    symbols = {}
    for index, axis in enumerate(open_axes):
        source = ConstantSource(f"axis{index}")
        symbols[axis] = shapes.create_symbol(sizes[axis], source, symbolic_shapes.DimDynamic.DYNAMIC)
        sizes[axis] = shapes.create_symintnode(symbols[axis], hint=sizes[axis], source=source)
    found: dict[str, Any] = {}
    precision = SinglePrecision(module)

    def forward(*fakes: Tensor) -> list[Tensor]:
        given, held = dict(zip(inputs, fakes, strict=False)), dict(zip(state, fakes[len(inputs) :], strict=True))
        recorder = Recorder(held, Constants((held[name], state[name]) for name in constant_buffers))
        with holding(module, held), own_backward.kept(module), recorder, precision, torch.enable_grad():
            outputs = named_outputs(module(**given))
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if held.get(name, tensor) is not tensor:
                    raise ExportError(f"forward replaces {name}, and tutti updates only BatchNorm's statistics")
        found.update(outputs=list(outputs), own_functions=list(filter(None, recorder.own_functions)))
        found.update(python_draw=recorder.python_draw)
        with torch.enable_grad():
            return [recorder.cut(output) for output in outputs.values()]

    constant_buffers = [name for name, _ in module.named_buffers() if not is_statistic(name)]
    try:
        with (
            fake_tensor.FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True),
            enable_python_dispatcher(),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # its LSTM cannot be exported
            torch.backends.nnpack.flags(enabled=False),  # choosing it would look like a branch on the batch size
        ):
            fakes = []
            for name, tensor in inputs.items():
                leading = [sizes[BATCH], sizes[name]] if name in sizes else [sizes[BATCH]]
                fakes.append(torch.empty([*leading, *tensor.shape[2:]], dtype=tensor.dtype))
            fakes += [torch.empty(x.shape, dtype=x.dtype, requires_grad=x.requires_grad) for x in state.values()]
            graph = make_fx(forward)(*fakes)
    except Exception as error:
        raise _explained(error) from error
    if python_draw := found.pop("python_draw"):
        raise ExportError(
            f"{python_draw}: just before this, forward draws from `random` or `numpy.random`, and tutti would keep "
            "that one draw; use torch.rand and torch.where"
        )
    symbols = {axis: symbol for axis, symbol in symbols.items() if not shapes.replace(symbol).is_number}
    return Trace(graph, symbols=symbols, guards={guard.expr for guard in shapes.guards}, **found)
