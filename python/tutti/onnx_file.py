"""Turns a trace into an ONNX file that says what is trained. docs/python.md lists the marks."""

import contextlib
import json
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_slice_scatter
from torch import Tensor, nn

from tutti.errors import ExportError
from tutti.lowering import Lowering
from tutti.module_state import Tensors, as_real, is_statistic
from tutti.tracing import BATCH, Trace

ALIGNMENT = 64
Lines = dict[str, str]  # by node: the user's line


def _stop_gradient(x: Any) -> Any:
    y = op.Identity(x)
    y.producer().metadata_props["tutti.gradient"] = "stop"
    return y


def _batch_norm(x: Any, scale: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float) -> Any:
    y, _, _ = op.BatchNormalization(x, scale, bias, mean, variance, epsilon=eps, momentum=1 - momentum, training_mode=1)
    y.producer().metadata_props["tutti.running_variance"] = "unbiased"
    return y


def _bernoulli(self: Any) -> Any:
    return op.Bernoulli(self)


def _slice_scatter(self: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    """An assignment to a slice as a Concat. The exporter's ScatterND between transposes is several times as slow."""
    if step != 1 or not isinstance(start, int | None):
        return aten_slice_scatter(self, src, dim, start, end, step)
    axis, first, stop, last = (op.Constant(value_ints=[value]) for value in (dim, 0, start or 0, sys.maxsize))
    before = op.Slice(self, first, stop, axis)
    resume = op.Gather(op.Add(op.Shape(before), op.Shape(src)), axis)
    return op.Concat(before, src, op.Slice(self, resume, last, axis), axis=dim)


class _Lowered(nn.Module):
    def __init__(self, graph: torch.fx.GraphModule, inputs: int) -> None:
        super().__init__()
        self.run, self.inputs = Lowering(graph).run, inputs

    def forward(self, tensors: list[Tensor]) -> Any:
        return self.run(*(x.clone() for x in tensors[: self.inputs]), *tensors[self.inputs :])  # it may write to them


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about the trace, which is not what the user wrote."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _explained(error: BaseException, trace: Trace) -> ExportError:
    chain = [error]
    while chain[-1].__cause__ and not isinstance(chain[-1], ExportError):
        chain.append(chain[-1].__cause__)
    if isinstance(chain[-1], ExportError):
        return chain[-1]
    text = "\n".join(map(str, reversed(chain)))
    nodes = [node for node in trace.graph.graph.nodes if node.meta.get("line")]
    lines = [node.meta["line"] for node in nodes if re.search(rf"{re.escape(node.meta['line'])}\b", text)]
    lines += [node.meta["line"] for node in nodes if str(node.target) in text]
    frames = (frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__))
    at_work = (frame.f_locals.get("node") for frame in frames)  # a decomposed operator has another name
    lines += [node.stack_trace for node in at_work if isinstance(node, torch.fx.Node) and node.stack_trace]
    return ExportError(f"{lines[0] if lines else 'the module'}: PyTorch's exporter fails: {str(chain[-1])[:400]}")


def _translate(trace: Trace, inputs: Tensors, state: Tensors) -> onnx.ModelProto:
    # The state goes in as further inputs, whose memory is never touched. So no weight is copied, renamed or folded.
    tensors = [torch.empty_like(as_real(x), device="cpu") for x in (*inputs.values(), *state.values())]
    shapes = [
        {index: torch.export.Dim.AUTO for index, axis in enumerate((BATCH, name)) if axis in trace.symbols}
        for name in inputs
    ]
    translations = {
        torch.ops.tutti.stop_gradient.default: _stop_gradient,
        torch.ops.tutti.batch_norm.default: _batch_norm,
        torch.ops.aten.bernoulli.default: _bernoulli,
        torch.ops.aten.slice_scatter.default: _slice_scatter,
    }
    trace.graph.graph.eliminate_dead_code()
    try:
        with _quietly(), torch.no_grad():
            lowered = _Lowered(trace.graph, len(inputs)).eval()
            program = torch.export.export(
                lowered, (tensors,), dynamic_shapes=[shapes + [{}] * len(state)], strict=False
            )
            exported = torch.onnx.export(program, optimize=False, verbose=False, custom_translation_table=translations)
    except Exception as error:
        raise _explained(error, trace) from error
    return exported.model_proto


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def rename(graph: onnx.GraphProto, names: Mapping[str, str], prefix: str = "") -> None:
    """The other tensors get the prefix."""

    def renamed(name: str) -> str:
        return names.get(name, name and prefix + name)

    for part in _graphs(graph):
        for value in (*part.input, *part.output, *part.initializer):
            value.name = renamed(value.name)
        for node in part.node:
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))


def _strip(model: onnx.ModelProto) -> Lines:
    """Removes the exporter's records, which describe the trace and hold the paths of this machine."""
    lines = {}
    for graph in _graphs(model.graph):
        del graph.metadata_props[:], graph.value_info[:]
        for value in (*graph.input, *graph.output, *graph.initializer):
            del value.metadata_props[:]
        for node in graph.node:
            records = {entry.key: entry.value for entry in node.metadata_props}
            lines[node.name] = records.get("pkg.torch.onnx.stack_trace", "")
            del node.metadata_props[:]
            for key in sorted(key for key in records if key.startswith("tutti.")):
                node.metadata_props.add(key=key, value=records[key])
    return lines


def _restore_training_mode(graph: onnx.GraphProto) -> None:
    """The exporter switches off a BatchNormalization whose new statistics nothing reads."""
    for node in graph.node:
        if any(entry.key == "tutti.running_variance" for entry in node.metadata_props):
            kept = [attribute for attribute in node.attribute if attribute.name != "training_mode"]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute("training_mode", 1)])
            node.output[1:] = [f"{node.output[0]}_mean", f"{node.output[0]}_variance"]


def _remove_unread(graph: onnx.GraphProto) -> set[str]:
    """Returns the tensors that are read."""
    read = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if read.isdisjoint(node.output):
            del graph.node[index]
            continue
        read.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                read |= _remove_unread(attribute.g)
        read.discard("")
    return read


def store(initializers: Mapping[str, onnx.TensorProto], values: Tensors, path: Path) -> None:
    """Writes the values, one at a time, to a file of external data. Those on the meta device are left absent."""
    with path.open("wb") as file:
        for name, value in values.items():
            place = {"location": "absent.data", "offset": 0, "length": value.nbytes}
            if not value.is_meta:
                file.write(bytes(-file.tell() % ALIGNMENT))
                place |= {"location": path.name, "offset": file.tell()}
                file.write(as_real(value.detach()).numpy().data)
            initializers[name].data_location = onnx.TensorProto.EXTERNAL
            del initializers[name].external_data[:]
            for key, entry in place.items():
                initializers[name].external_data.add(key=key, value=str(entry))


def build(
    module: nn.Module, trace: Trace, inputs: Tensors, state: Tensors, data_path: Path
) -> tuple[onnx.ModelProto, Lines]:
    """Writes the data file, and returns the model that refers to it."""
    for name in trace.outputs:
        if name in inputs or name in state:
            raise ExportError(f'the output "{name}" has the name of an input or a weight; rename it')
    model = _translate(trace, inputs, state)
    graph, lines = model.graph, _strip(model)
    _restore_training_mode(graph)
    model.producer_name, model.producer_version = "tutti.export", "1"
    rename(graph, dict(zip((value.name for value in graph.input), (*inputs, *state), strict=True)), prefix="/")
    for output, name in zip(graph.output, trace.outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [name], name=f"return_{name}"))
        output.name = name

    read, parameters = _remove_unread(graph), dict(module.named_parameters())
    stored = {}
    for value in graph.input[len(inputs) :]:
        name = value.name
        if name not in read:
            continue
        shape, element = as_real(state[name]).shape, value.type.tensor_type.elem_type
        stored[name] = graph.initializer.add(name=name, dims=shape, data_type=element)
        if name in parameters and element == onnx.TensorProto.FLOAT:
            stored[name].metadata_props.add(
                key="tutti.role", value="trained" if state[name].requires_grad else "frozen"
            )
        elif not is_statistic(name):
            stored.pop(name).raw_data = as_real(state[name]).numpy().tobytes()
    del graph.input[len(inputs) :]
    if unread := [name for name in parameters if name not in read]:  # by these, `load` knows the module again
        model.metadata_props.add(key="tutti.unread", value=json.dumps(unread))
    store(stored, {name: state[name] for name in stored}, data_path)
    if not data_path.stat().st_size:
        data_path.unlink()
    return model, lines
