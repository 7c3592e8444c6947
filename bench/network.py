"""Times tutti and PyTorch's DDP on two hosts of one core each, joined at 1 Gbit/s. Usage: network.py [WORKLOAD]...

The hosts are network namespaces of this machine, so it needs root and iproute2.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from peers import pytorch_ranks, run_together
from workloads import TUTTI, WARM_UP, WORKLOADS, Workload, step_times, time_tutti

BITS_PER_SECOND = 10**9
ROUNDS = 4
ADDRESSES = ("192.0.2.1", "192.0.2.2")
HOSTS = [f"tutti-{os.getpid()}-{number}" for number in range(2)]


def on_host(number: int) -> list[str]:
    core = sorted(os.sched_getaffinity(0))[number]
    return ["ip", "netns", "exec", HOSTS[number], "taskset", "--cpu-list", str(core)]


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def two_hosts(is_limited: bool) -> Iterator[None]:
    with contextlib.ExitStack() as made:
        for host in HOSTS:
            run(f"ip netns add {host}")
            made.callback(run, f"ip netns delete {host}")
        run(f"ip -n {HOSTS[0]} link add wire type veth peer name wire netns {HOSTS[1]}")
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            for change in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                run(f"ip -n {host} {change}")
            if is_limited:
                run(f"tc -n {host} qdisc add dev wire root tbf rate {BITS_PER_SECOND} burst 256kb latency 50ms")
        yield


def time_ours(workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as folder:
        agent = Path(folder) / "agent"  # mpirun calls it in place of ssh, with a host and a command
        second = " ".join(on_host(1))
        agent.write_text(f'#!/bin/sh\nshift\nexec {second} unshare --uts sh -c "hostname second; $*"\n')
        agent.chmod(0o700)
        settings = f"""OMPI_MCA_plm_rsh_agent={agent} OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_rtc=^hwloc
            HWLOC_COMPONENTS=-gl,-opencl"""
        launch = f"env {settings} mpirun --allow-run-as-root --bind-to none -n 2 --host {','.join(ADDRESSES)}"
        command = [*on_host(0), *launch.split(), str(TUTTI), "train", "job.cfg", "--overwrite"]
        subprocess.run([*command, "--set=parallel.threads=1"], cwd=workload.job(), check=True, capture_output=True)
    return statistics.median(step_times(workload)[WARM_UP:])


def time_ddp(name: str) -> float:
    ranks = enumerate(pytorch_ranks(name, 2, is_compiled=False))
    return run_together([[*on_host(i), "env", "GLOO_SOCKET_IFNAME=wire", *command] for i, command in ranks])[0]


def time_once(name: str) -> tuple[float, float, float, float]:
    workload = WORKLOADS[name]
    with two_hosts(is_limited=False):
        unlimited = time_ours(workload)
    with two_hosts(is_limited=True):
        return time_tutti(workload, {}).step_ms, unlimited, time_ours(workload), time_ddp(name)


def compare(name: str) -> None:
    alone, unlimited, limited, ddp = map(min, zip(*(time_once(name) for _ in range(ROUNDS)), strict=True))
    # Half of the gradient and half of the weights go each way.
    wire_ms = 1e3 * 32 * sum(weight.numel() for weight in WORKLOADS[name].model().parameters()) / BITS_PER_SECOND
    print(f"{name}: one host {alone:.0f} ms; two {limited:.0f} ms, {alone / limited:.2f}x as fast; DDP {ddp:.0f} ms")
    print(f"  {unlimited:.0f} ms with no limit; of {wire_ms:.0f} ms on the wire,", end=" ")
    hidden = 1 - (limited - unlimited) / wire_ms
    print(f"{hidden:.0%} is hidden" if 0 <= hidden <= 1 else "the noise is too large to say what is hidden", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ["resnet", "gpt"]:
        compare(chosen)
