"""Trains a module of workloads.py in JAX, as peers.py has described it. Usage: jax_peer.py PICKLE DEVICES"""

import pickle
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy
import optax
from jax import numpy as jnp

Tree = dict[str, Any]


def normalize(x: Any, weights: Tree, axes: tuple[int, ...]) -> Any:
    return jax.nn.standardize(x, axes, epsilon=1e-5) * weights["weight"] + weights["bias"]


def convolve(x: Any, weights: Tree, module: Tree) -> Any:
    padding, layouts = [(side, side) for side in module["padding"]], ("NHWC", "OIHW", "NHWC")
    return jax.lax.conv_general_dilated(x, weights["weight"], module["stride"], padding, dimension_numbers=layouts)


LEAVES: dict[str, Callable[[Any, Tree, Tree], Any]] = {
    "Linear": lambda x, weights, _: x @ weights["weight"].T + weights["bias"],
    "Conv2d": convolve,
    "BatchNorm2d": lambda x, weights, _: normalize(x, weights, (0, 1, 2)),
    "LayerNorm": lambda x, weights, _: normalize(x, weights, (-1,)),
    "ReLU": lambda x, *_: jax.nn.relu(x),
    "GELU": lambda x, *_: jax.nn.gelu(x, approximate=False),
    "AdaptiveAvgPool2d": lambda x, *_: x.mean((1, 2)),
    "Flatten": lambda x, *_: x.reshape(len(x), -1),
}


def forward(module: Tree, weights: Tree, x: Any) -> Any:
    def child(name: str, value: Any) -> Any:
        return forward(module["children"][name], weights[name], value)

    kind = module["kind"]
    if kind in ("Sequential", "Identity"):
        for name in module["children"]:
            x = child(name, x)
        return x
    if kind == "Residual":
        return jax.nn.relu(child("main", x) + child("shortcut", x))
    if kind == "Layer":
        q, k, v = jnp.moveaxis(child("project", x).reshape(*x.shape[:2], 3, -1, 64), 2, 0)
        x = x + child("merge", jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + child("mlp", x)
    if kind == "Transformer":
        return child("layers", weights["table"][x] + weights["positions"]) @ weights["table"].T
    return LEAVES[kind](x, weights, module)


def main() -> None:
    module, weights, x, labels, warm_up, steps = pickle.loads(Path(sys.argv[1]).read_bytes())
    jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
    mesh = jax.sharding.Mesh(numpy.array(jax.devices()), ("batch",))
    by_sample, whole = (jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in (["batch"], []))
    x, labels = jax.device_put((numpy.moveaxis(x, 1, -1) if x.ndim == 4 else x, labels), by_sample)
    optimizer = optax.adamw(1e-4)
    weights, state = jax.device_put((weights, optimizer.init(weights)), whole)

    def loss(weights: Tree, x: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(forward(module, weights, x), labels).mean()

    def step(weights: Tree, state: Any, x: Any, labels: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(weights, x, labels), state, weights)
        return optax.apply_updates(weights, updates), state

    compiled, times = jax.jit(step, donate_argnums=(0, 1)), []
    for _ in range(warm_up + steps):
        start = time.perf_counter()
        weights, state = jax.block_until_ready(compiled(weights, state, x, labels))
        times.append(1e3 * (time.perf_counter() - start))
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(statistics.median(times[warm_up:]), peak_kb / 1024)


if __name__ == "__main__":
    main()
