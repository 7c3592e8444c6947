"""Measures how samples of different sizes and large lookup tables scale. Needs numpy and onnx."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy
import onnx
import onnx.parser

WIDTH, STEPS = 32, 400
random = numpy.random.default_rng(0)


def write_model(folder: Path, inputs: str, body: str, rows: int) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => (y) {{ {body} }}')
    for name, shape in {"table": (rows, WIDTH), "w": (WIDTH, 1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, "f4") / 8, name))
    onnx.save(model, folder / "model.onnx")


def train(command: list[str], folder: Path, streams: str, optimizer: str, batch: str) -> str:
    """Returns the cells of a table's row."""
    (folder / "job.cfg").write_text(f"""
        model = {{ file = "model.onnx"; }};  data = {{ streams = ({streams}); }};
        loss = {{ kind = "mse"; target = "t"; }};  optimizer = {{ kind = "{optimizer}"; lr = 0.01; }};
        batch = {{ {batch} }};  train = {{ steps = {STEPS}; }};
        parallel = {{ threads = 1; }};  output = {{ dir = "run"; }};""")
    process = subprocess.Popen([*command, "train", "job.cfg", "--overwrite"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("tutti failed")
    lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    # Samples are read ahead in bursts, which a median would leave out.
    step = statistics.mean(line["step_ms"] for line in lines[1:])
    padding = statistics.mean(line.get("padding", 0) for line in lines)
    memory = max(json.loads((folder / "run/summary.json").read_text())["peak_mb"])
    return f"{step:.2f} | {usage.ru_utime:.2f} | {memory:.0f} | {padding:.0%}"


def texts(command: list[str], folder: Path, samples: int) -> None:
    lengths = random.lognormal(3, 0.7, samples).clip(2, 512).astype(int)
    tokens = random.integers(0, 200, lengths.sum(), "u1")
    numpy.savez(folder / "d.npz", x=tokens, t=tokens % 2, n=lengths)
    write_model(folder, "int64[N,T] x", "h = Gather(table, x)  y = MatMul(h, w)", 200)
    streams = ", ".join(f'{{ name = "{name}"; train = "d.npz"; lengths = "n"; }}' for name in "xt")
    cells = train(command, folder, streams, "adam", "global = 64; micro = 4;")
    print(f"| {samples:,} texts, {lengths.mean():.0f} tokens of up to {lengths.max()} | {cells} |")


def clicks(command: list[str], folder: Path, rows: int, optimizer: str) -> None:
    numpy.savez(folder / "d.npz", x=random.integers(0, rows, 1024 * STEPS), t=random.random(1024 * STEPS, "f4"))
    write_model(folder, "int64[N] x", "h = Gather(table, x)  y = MatMul(h, w)", rows)
    streams = ", ".join(f'{{ name = "{name}"; train = "d.npz"; }}' for name in "xt")
    print(f"| A table of {rows:,} rows, {optimizer} | {train(command, folder, streams, optimizer, 'global = 1024;')} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+", help="such as: -- mpirun -n 2 /usr/bin/tutti")
    command = parser.parse_args().command
    print("| Job | Step, ms | Whole run, user s | Peak MB | Padding |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for size in (100_000, 1_000_000):
            texts(command, Path(folder), size)
        for size in (100_000, 1_000_000):
            clicks(command, Path(folder), size, "adagrad")
        clicks(command, Path(folder), 100_000, "adam")


if __name__ == "__main__":
    main()
