#!/usr/bin/env python3
"""Measures build/tutti, or the binary that TUTTI names, on two cores. Keep the machine otherwise idle.

Needs torch, onnx, torchvision and transformers. Usage: bench/run.py [PART or WORKLOAD]...; the default is everything.
"""

import sys
import time
from functools import partial

import numpy
import onnx
from torch import nn
from workloads import (
    WORKLOADS,
    Timing,
    Workload,
    best_in_turns,
    plan,
    step_times,
    time_pytorch,
    time_tutti,
    transformer,
)


def beside_pytorch(name: str) -> None:
    workload = WORKLOADS[name]
    layouts = (partial(time_tutti, workload, {}, *layout) for layout in ((1, 1), (1, 2), (2, 1)))
    pytorch, one, threads, ranks = best_in_turns(lambda: Timing(time_pytorch(workload, 2), [], 0), *layouts)
    theirs = pytorch.step_ms
    print(f"{name}: PyTorch {theirs:.1f} ms; tutti {theirs / min(threads.step_ms, ranks.step_ms):.2f}x as fast")
    for layout, timing in (("one core", one), ("two threads", threads), ("two ranks", ranks)):
        print(
            f"  {layout}: {timing.step_ms:.1f} ms, {one.step_ms / timing.step_ms:.2f}x one core, "
            f"{sum(timing.peak_mb):.0f} MB, first step done after {timing.start_s:.2f} s"
        )


LARGE = transformer(8, 1024, 128, 16, 1, 1)  # 100M parameters
LARGE_KEYS: dict[str, object] = {"batch.lanes": 8, "train.steps": 2}


def stages() -> None:
    """Two stages beside one rank."""
    schedules = ("1f1b", "zero_bubble")
    jobs = (LARGE_KEYS | {"parallel.stages": 2, "parallel.schedule": schedule} for schedule in schedules)
    runs = (partial(time_tutti, LARGE, keys, 2) for keys in jobs)
    alone, *staged = best_in_turns(partial(time_tutti, LARGE, LARGE_KEYS), *runs)
    print(f"one rank: {alone.step_ms:.0f} ms")
    for schedule, two in zip(schedules, staged, strict=True):
        print(f"two stages, {schedule}: {two.step_ms:.0f} ms, {alone.step_ms / two.step_ms:.2f}x one rank")


def memory() -> None:
    """Four stages and recomputation beside one rank, and the plan beside what is measured."""
    alone, planned = time_tutti(LARGE, LARGE_KEYS), plan(LARGE, LARGE_KEYS)[0]
    print(f"one rank: {alone.peak_mb[0]:.0f} MB, planned {planned['memory_mb']:.0f}")
    four = LARGE_KEYS | {"parallel.stages": 4, "train.steps": 1}
    for peak, rank in zip(time_tutti(LARGE, four, 4).peak_mb, plan(LARGE, four, 4), strict=True):
        share = peak / alone.peak_mb[0]
        print(f"stage {rank['stage']} of 4: {peak:.0f} MB, {share:.1%} of one rank's, planned {rank['memory_mb']:.0f}")
    again = LARGE_KEYS | {"parallel.recompute": "true"}
    recomputed = time_tutti(LARGE, again)
    before, after = (rank["memory_by_kind_mb"]["activations"] for rank in (planned, plan(LARGE, again)[0]))
    print(
        f"recomputation: activations {before:.1f} -> {after:.1f} MB, peak lower by "
        f"{alone.peak_mb[0] - recomputed.peak_mb[0]:.0f} MB, {recomputed.step_ms / alone.step_ms - 1:+.0%} time"
    )


def checkpoints() -> None:
    """What a checkpoint adds to the two steps after it."""
    time_tutti(WORKLOADS["gpt"], {"train.steps": 14, "output.checkpoint_every": 4}, threads=2)
    times = step_times(WORKLOADS["gpt"])
    after, usual = numpy.mean(times[4::4] + times[5::4]), numpy.mean(times[2::4] + times[3::4])
    print(f"a checkpoint costs {2 * (after - usual):.0f} ms: {2 * (after - usual) / (100 * usual):.2%} of 100 steps")


def lanes() -> None:
    """The lane tree's cost at 32 micro-batches a step."""
    for count in (1, 32):
        timing = time_tutti(WORKLOADS["gpt"], {"batch.global": 128, "batch.lanes": count, "train.steps": 2}, threads=2)
        print(f"batch.lanes = {count}: {timing.step_ms:.0f} ms, {timing.peak_mb[0]:.0f} MB")


def compiler() -> None:
    """The arena with and without in-place writes, and the time to check, compile and plan a job."""
    for switch in ("true", "false"):
        arena = plan(WORKLOADS["gpt"], {"compiler.inplace": switch})[0]["memory_by_kind_mb"]["activations"]
        print(f"gpt's arena with compiler.inplace = {switch}: {arena:.1f} MB")
    for depth in (12, 48):
        workload = transformer(depth, 384, 256, 8, 4, 1)
        workload.job()
        start = time.perf_counter()
        plan(workload, {})
        print(f"compiling {depth} layers: {time.perf_counter() - start:.3f} s")


def chain(nodes: int) -> Workload:
    """Tiny layers of MatMul and Tanh, each with its own weight. They are written by hand, since exporting is slow."""
    workload = Workload(f"chain-{nodes}", lambda: nn.Linear(4, 4), (4,), 4, False, 4, 2, 1)
    path = workload.job() / "model.onnx"
    model = onnx.load(path)
    graph, layers = model.graph, nodes // 2
    del graph.node[:], graph.initializer[:], graph.input[1:]
    values = ["x", *(f"h{i}" for i in range(1, layers)), graph.output[0].name]
    for i in range(layers):
        graph.initializer.append(onnx.numpy_helper.from_array(numpy.random.rand(4, 4).astype("float32"), f"w{i}"))
        graph.node.append(onnx.helper.make_node("MatMul", [values[i], f"w{i}"], [f"product{i}"]))
        graph.node.append(onnx.helper.make_node("Tanh", [f"product{i}"], [values[i + 1]]))
    onnx.save(model, path)
    return workload


def large_graphs() -> None:
    """The time to plan a deep chain and an unrolled LSTM as they grow, and the plan beside the memory measured."""
    chains = [chain(nodes) for nodes in (3000, 12000, 24000)]
    lstms = [
        Workload(f"lstm-{length}", WORKLOADS["lstm"].build, (length,), 256, True, 1, 1, 1) for length in (512, 2048)
    ]
    for workload in chains + lstms:
        workload.job()
        start = time.perf_counter()
        planned = plan(workload, {})[0]["memory_mb"]
        seconds = time.perf_counter() - start
        peak = time_tutti(workload, {"train.steps": 1}).peak_mb[0]
        print(f"{workload.name}: planned in {seconds:.2f} s; {peak:.0f} MB, planned {planned:.0f}")


def growth() -> None:
    """Step time and memory at ten times the batch, the depth and the data."""
    small = transformer(2, 256, 128, 8, 4, 6)
    base = time_tutti(small, {}, threads=2)
    for name in ("x", "labels"):
        numpy.save(small.job() / f"more-{name}.npy", numpy.tile(numpy.load(small.job() / f"{name}.npy"), (10, 1)))
    cases: list[tuple[str, Workload, dict[str, object]]] = [
        ("batch.global", small, {"batch.global": 80}),
        ("batch.global and micro", small, {"batch.global": 80, "batch.micro": 40}),
        ("depth", transformer(20, 256, 128, 8, 4, 6), {}),
        ("data", small, {f"data.streams.{name}.train": f"more-{name}.npy" for name in ("x", "labels")}),
    ]
    for what, workload, keys in cases:
        timing = time_tutti(workload, keys, threads=2)
        slower, larger = timing.step_ms / base.step_ms, timing.peak_mb[0] / base.peak_mb[0]
        print(f"10x {what}: {slower:.2f}x the time, {larger:.2f}x the memory")


def bfloat16() -> None:
    """Both precisions on two threads."""
    for name in ("mlp", "gpt"):
        runs = (partial(time_tutti, WORKLOADS[name], {"train.precision": kind}, 1, 2) for kind in ("fp32", "bf16"))
        full, half = (timing.step_ms for timing in best_in_turns(*runs))
        print(f"{name}: {full:.1f} ms in float32, {half:.1f} ms in bfloat16, {full / half:.2f}x as fast")


def main() -> None:
    all_parts = (stages, memory, checkpoints, lanes, compiler, large_graphs, growth, bfloat16)
    parts = {part.__name__: part for part in all_parts}
    for name in sys.argv[1:] or [*WORKLOADS, *parts]:
        if name in WORKLOADS:
            beside_pytorch(name)
        elif name in parts:
            parts[name]()
        else:
            raise SystemExit(f"{__doc__}\nThere is no {name!r}; choose from {', '.join([*WORKLOADS, *parts])}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
