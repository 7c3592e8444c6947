#!/usr/bin/env python3
"""Times tutti_model_run beside ONNX Runtime with IO binding, on small perceptrons, with one thread each.

    bench/inference.py build/libtutti.so

It needs numpy, onnx and onnxruntime. The two take turns in short rounds, which are timed in the thread's CPU time.
"""

import argparse
import ctypes
import functools
import itertools
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# The first two are those of examples/heat and configs/mlp.
PERCEPTRONS = [
    ((17, 64, 1), "Tanh"),
    ((784, 256, 10), "Relu"),
    ((17, 64, 64, 1), "Relu"),
    ((32, 128, 128, 8), "Relu"),
    ((17, 64, 64, 1), "Tanh"),
]
ROUND_SECONDS = 0.01


class Array(ctypes.Structure):
    _fields_ = [
        ("values", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("axes", ctypes.c_int),
        ("shape", ctypes.c_int64 * 9),
    ]


class Buffer(ctypes.Structure):
    _fields_ = [("values", ctypes.c_void_p), ("type", ctypes.c_int), ("capacity", ctypes.c_int64)]


def write_perceptron(path: str, widths: tuple[int, ...], activation: str) -> None:
    """As PyTorch exports one."""
    random = numpy.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for i, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        if i:
            nodes.append(helper.make_node(activation, [x], [f"a{i}"]))
            x = f"a{i}"
        for name, shape in (f"w{i}", (fan_out, fan_in)), (f"b{i}", (fan_out,)):
            weights.append(numpy_helper.from_array(random.normal(0, fan_in**-0.5, shape).astype("float32"), name))
        y = "y" if i == len(widths) - 2 else f"h{i}"
        nodes.append(helper.make_node("Gemm", [x, f"w{i}", f"b{i}"], [y], transB=1))
        x = y
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", widths[0]])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["rows", widths[-1]])]
    graph = helper.make_graph(nodes, "perceptron", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def tutti_call(library: ctypes.CDLL, path: str, x: numpy.ndarray, y: numpy.ndarray) -> Callable[[], object]:
    model = ctypes.c_void_p()
    library.tutti_model_message.restype = ctypes.c_char_p
    array = Array(x.ctypes.data, 0, 2, (ctypes.c_int64 * 9)(*x.shape))
    buffer = Buffer(y.ctypes.data, 0, y.size)
    call = functools.partial(library.tutti_model_run, model, ctypes.byref(array), 1, ctypes.byref(buffer), 1)
    if library.tutti_model_load(path.encode(), None, 1, ctypes.byref(model)) or call():
        raise SystemExit(library.tutti_model_message(model).decode())
    return call


def peer_call(path: str, x: numpy.ndarray, y: numpy.ndarray) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, numpy.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, numpy.float32, y.shape, y.ctypes.data)
    # Straight into the extension module, so that no Python code counts against the peer.
    return functools.partial(session._sess.run_with_iobinding, binding._iobinding, onnxruntime.RunOptions())


def seconds_per_call(call: Callable[[], object], count: int) -> float:
    start = time.thread_time()
    for _ in range(count):
        call()
    return (time.thread_time() - start) / count


def compare(library: ctypes.CDLL, path: str, widths: tuple[int, ...], rows: int, rounds: int) -> tuple[float, ...]:
    """The median seconds of tutti and of the peer, and the median of the rounds' ratios."""
    x = numpy.random.default_rng(1).normal(size=(rows, widths[0])).astype("float32")
    ours, theirs = numpy.zeros((2, rows, widths[-1]), "float32")
    calls = tutti_call(library, path, x, ours), peer_call(path, x, theirs)
    count = max(1, int(ROUND_SECONDS / seconds_per_call(calls[1], 10)))
    numpy.testing.assert_allclose(ours, theirs, atol=1e-4)
    times = [[seconds_per_call(call, count) for call in calls] for _ in range(rounds)]
    return *map(statistics.median, zip(*times, strict=True)), statistics.median(peer / own for own, peer in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=pathlib.Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 4096])
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.library.resolve())
    print(f"| Perceptron | Rows | tutti, µs | ONNX Runtime {onnxruntime.__version__}, µs | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for widths, activation in PERCEPTRONS:
            path = f"{folder}/model.onnx"
            write_perceptron(path, widths, activation)
            for rows in arguments.rows:
                own, peer, ratio = compare(library, path, widths, rows, arguments.rounds)
                name = "-".join(map(str, widths))
                print(f"| {name}, {activation} | {rows:,} | {own * 1e6:,.1f} | {peer * 1e6:,.1f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
