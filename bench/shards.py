"""Times parallel.shards and parallel.shard_weights, and tries the plan against them. Usage: shards.py [PART]..."""

import json
import math
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import onnx
from torch import nn
from workloads import JOBS, Workload, best_in_turns, output_of, time_tutti, transformer, tutti


class Weightless(Workload):
    """A decoder with Llama's kind of layers and a tied table, whose weights are drawn and so need no file."""

    def __init__(self, depth: int, width: int, context: int, vocabulary: int, batch: int) -> None:
        super().__init__(f"weightless-{depth}x{width}", nn.Identity, (context,), vocabulary, True, batch, 1, 0)
        self.depth, self.width = depth, width

    def onnx_model(self) -> onnx.ModelProto:
        width, hidden, (context,) = self.width, self.width * 7 // 2, self.sample
        shapes: dict[str, tuple[int, ...]] = {"table": (self.classes, width)}
        nodes = ["h0 = Gather(table, x)"]
        for i in range(self.depth):
            shapes |= {f"{name}{i}": (width, width) for name in ("wq", "wk", "wv", "wo")}
            shapes |= {f"gate{i}": (width, hidden), f"up{i}": (width, hidden), f"down{i}": (hidden, width)}
            shapes |= {f"gain{i}": (width,), f"second_gain{i}": (width,)}
            layer = "n# = LayerNormalization(h#, gain#)"
            for name, last_axes in (("q", "1, 3"), ("k", "3, 1"), ("v", "1, 3")):
                layer += f" {name}a# = MatMul(n#, w{name}#) {name}b# = Reshape({name}a#, heads)"
                layer += f" {name}# = Transpose<perm = [0, 2, {last_axes}]>({name}b#)"
            layer += """
                s# = MatMul(q#, k#) p# = Softmax(s#) a# = MatMul(p#, v#) b# = Transpose<perm = [0, 2, 1, 3]>(a#)
                c# = Reshape(b#, joined) o# = MatMul(c#, wo#) r# = Add(h#, o#) m# = LayerNormalization(r#, second_gain#)
                g# = MatMul(m#, gate#) u# = MatMul(m#, up#) e# = Sigmoid(g#) f# = Mul(g#, e#) j# = Mul(f#, u#)
                d# = MatMul(j#, down#)"""
            nodes += [layer.replace("#", str(i)), f"h{i + 1} = Add(r{i}, d{i})"]
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
            g (int64[N,{context}] x) => (float[N,{context},{self.classes}] y)
            <int64[4] heads = {{0, 0, -1, 128}}, int64[3] joined = {{0, 0, -1}}>
            {{ {" ".join(nodes)} tied = Transpose(table) y = MatMul(h{self.depth}, tied) }}""")
        for name, shape in shapes.items():
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "absent.data", "length": 4 * math.prod(shape)}.items():
                tensor.external_data.add(key=key, value=str(value))
        return model

    def job(self) -> Path:
        folder = JOBS / self.name
        if (folder / "job.cfg").exists():
            return folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(self.onnx_model().SerializeToString())
        numpy.save(folder / "x.npy", self.data(4 * self.batch)[0].numpy())
        (folder / "job.cfg").write_text(f"""
            model = {{ file = "model.onnx"; init = ({{ weights = ["*"]; kind = "normal"; scale = 0.02; }}); }};
            data = {{ streams = ({{ name = "x"; train = "x.npy"; }}); }};
            loss = {{ kind = "cross_entropy"; target = "x"; shift = 1; }};
            optimizer = {{ kind = "adamw"; lr = 1e-4; }};
            batch = {{ global = {self.batch}; micro = 1; }};
            train = {{ steps = 3; }};
            output = {{ dir = "run"; }};
        """)
        return folder


def forecast(workload: Workload, keys: dict[str, object], ranks: int, *flags: str) -> dict[str, Any]:
    words = ["plan", "--json", f"--ranks={ranks}", *flags]
    return dict(json.loads(output_of(tutti(workload, words, {"parallel.threads": 1} | keys))))


def take_turns(workload: Workload, layouts: dict[str, tuple[dict[str, object], int]]) -> list[float]:
    """Each layout's better time for a step, which it also prints beside the plan's."""
    best = best_in_turns(*(partial(time_tutti, workload, *layout) for layout in layouts.values()))
    for (name, layout), timing in zip(layouts.items(), best, strict=True):
        planned = forecast(workload, *layout)
        memory = max(rank["memory_mb"] for rank in planned["ranks"])
        print(f"{name}: {timing.step_ms:.0f} ms, planned {1000 * planned['step_s']:.0f};", end=" ")
        print(f"{max(timing.peak_mb):.0f} MB, planned {memory:.0f}", flush=True)
    return [timing.step_ms for timing in best]


def shards() -> None:
    layouts: dict[str, Any] = {"one rank": ({}, 1), "two shards": ({"parallel.shards": 2}, 2)}
    alone, cut = take_turns(transformer(4, 768, 512, 2, 2, 3), layouts)
    print(f"two shards are {alone / cut:.2f}x as fast")


def shard_weights() -> None:
    layouts: dict[str, Any] = {"two replicas": ({}, 2), "with sharded weights": ({"parallel.shard_weights": "true"}, 2)}
    whole, sliced = take_turns(transformer(4, 768, 512, 4, 2, 3), layouts)
    print(f"sharded weights cost {sliced / whole - 1:+.0%}")


def traffic() -> None:
    """Of one layer. Megatron sums four activations over the shards, and a sum sends each 2 (shards - 1) times."""
    context, width = 512, 1024
    kinds: dict[str, list[Workload]] = {
        "GPT's layer": [transformer(depth, width, context, 1, 1, 1) for depth in (1, 2)],
        "Llama's layer": [Weightless(depth, width, context, 256, 1) for depth in (1, 2)],
    }
    for name, workloads in kinds.items():
        for count in (2, 4, 8):
            plans = [forecast(workload, {"parallel.shards": count}, count) for workload in workloads]
            one, two = (sum(rank["shard_bytes"] for rank in plan["ranks"]) for plan in plans)
            print(f"{name} on {count} shards: {(two - one) / (8 * (count - 1) * context * width * 4):.2f}x Megatron's")


def billion() -> None:
    """With plain SGD, so that all eight ranks fit one small machine."""
    workload, keys = Weightless(16, 2048, 16, 32000, 1), {"optimizer.kind": "sgd", "optimizer.lr": 0.01}
    alone = forecast(workload, dict(keys), 1)
    peaks = time_tutti(workload, keys | {"parallel.shards": 8}, 8).peak_mb
    print(f"{alone['trained_parameters']:,} weights: {max(peaks):.0f} MB on the fullest of 8 shards,", end=" ")
    print(f"{max(peaks) / alone['ranks'][0]['memory_mb']:.1%} of what one rank is planned to take")


def search() -> None:
    workload = Weightless(80, 8192, 2048, 128000, 1024)
    workload.job()
    start = time.perf_counter()
    plan = forecast(workload, {}, 1024, "--ranks-per-host=8", "--host-memory=256")
    print(f"{plan['trained_parameters']:,} weights on 1,024 ranks: {time.perf_counter() - start:.1f} s to plan")
    print(*plan["suggested"])


PARTS = {part.__name__: part for part in (shards, shard_weights, traffic, billion, search)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
