"""Times tutti beside PyTorch, DDP, torch.compile and JAX on two cores. Usage: peers.py [mlp | resnet | gpt]...

Each peer runs in a process of its own, so that its peak memory is its own. JAX_PYTHON may name another interpreter.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from workloads import WARM_UP, WORKLOADS, Workload, time_pytorch, time_tutti

ROUNDS = 2
Cost = tuple[float, float]  # milliseconds a step, and peak megabytes


def run_together(commands: list[list[str]]) -> Cost:
    """Each command ends with a line of its cost. The slowest counts, and memory adds up."""
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        raise SystemExit(f"this failed: {commands[0]}")
    costs = [[float(word) for word in output.splitlines()[-1].split()] for output in outputs]
    return max(cost[0] for cost in costs), sum(cost[1] for cost in costs)


def pytorch_ranks(name: str, ranks: int, is_compiled: bool) -> list[list[str]]:
    """Their commands."""
    meeting = WORKLOADS[name].job() / "meeting"
    meeting.unlink(missing_ok=True)
    command = [sys.executable, __file__, "--rank", name, str(ranks), str(int(is_compiled)), str(meeting)]
    return [[*command, str(rank)] for rank in range(ranks)]


def pytorch(name: str, ranks: int, is_compiled: bool) -> Cost:
    return run_together(pytorch_ranks(name, ranks, is_compiled))


def be_pytorch_rank(name: str, ranks: str, is_compiled: str, meeting: str, rank: str) -> None:
    def wrap(model: nn.Module) -> nn.Module:
        if int(ranks) > 1:
            model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        return torch.compile(model) if int(is_compiled) else model

    if int(ranks) > 1:
        torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=int(ranks))
    step_ms = time_pytorch(WORKLOADS[name], 2 // int(ranks), wrap=wrap, replicas=int(ranks))
    print(step_ms, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)


def describe(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's structure and its weights, as two trees that jax_peer.py can read without PyTorch."""
    children = {name: describe(child) for name, child in module.named_children()}
    structure = {"kind": type(module).__name__, "children": {name: child[0] for name, child in children.items()}}
    structure |= {key: getattr(module, key) for key in ("stride", "padding") if hasattr(module, key)}
    weights = {name: weight.detach().numpy() for name, weight in module.named_parameters(recurse=False)}
    return structure, weights | {name: child[1] for name, child in children.items()}


def jax(workload: Workload, devices: int) -> Cost:
    job = workload.job() / "jax.pickle"
    data = [part.numpy() for part in workload.data(workload.batch)]
    job.write_bytes(pickle.dumps((*describe(workload.model()), *data, WARM_UP, workload.steps)))
    script = Path(__file__).with_name("jax_peer.py")
    return run_together([[os.environ.get("JAX_PYTHON", sys.executable), str(script), str(job), str(devices)]])


def ours(workload: Workload, ranks: int) -> Cost:
    timing = time_tutti(workload, {}, ranks, 2 // ranks)
    return timing.step_ms, sum(timing.peak_mb)


def compare(name: str) -> None:
    workload = WORKLOADS[name]
    runners: dict[str, Callable[[], Cost]] = {
        "PyTorch, 2 threads": lambda: pytorch(name, 1, False),
        "PyTorch DDP, 2 ranks": lambda: pytorch(name, 2, False),
        "torch.compile, 2 threads": lambda: pytorch(name, 1, True),
        "torch.compile with DDP": lambda: pytorch(name, 2, True),
        "JAX, 1 device": lambda: jax(workload, 1),
        "JAX, 2 devices": lambda: jax(workload, 2),
        "tutti, 2 threads": lambda: ours(workload, 1),
        "tutti, 2 ranks": lambda: ours(workload, 2),
    }
    rounds = [{label: run() for label, run in runners.items()} for _ in range(ROUNDS)]
    best = {label: min(costs[label] for costs in rounds) for label in runners}
    for label, (step_ms, peak_mb) in best.items():
        print(f"{name}: {label}: {step_ms:.1f} ms, {peak_mb:.0f} MB")
    threads, ranks = best.pop("tutti, 2 threads"), best.pop("tutti, 2 ranks")
    speed = min(best.values())[0] / min(threads, ranks)[0]
    memory = threads[1] / min(peak_mb for _, peak_mb in best.values())
    print(f"{name}: {speed:.2f}x the fastest peer's speed, in {memory:.0%} of the leanest one's memory", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        be_pytorch_rank(*sys.argv[2:])
    else:
        for chosen in sys.argv[1:] or ["mlp", "resnet", "gpt"]:
            compare(chosen)
