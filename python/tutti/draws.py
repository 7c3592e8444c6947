"""PyTorch's random operators, as formulas of uniform and normal draws. ONNX has those, and a check can fix them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
Draw = Callable[[Tensor], Tensor]  # in the shape of a float tensor


def _named(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    arguments = op._schema.arguments
    defaults = {argument.name: argument.default_value for argument in arguments}
    return defaults | dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs


def _template(given: dict[str, Any]) -> Tensor:
    if given.get("size") is not None:
        return torch.zeros(given["size"])
    shapes = [given[name].shape for name in ("self", "mean", "std") if isinstance(given.get(name), Tensor)]
    return torch.zeros(torch.broadcast_shapes(*shapes))


def draw(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], uniform: Draw, normal: Draw, coin: Draw
) -> Tensor | None:
    """`coin` takes the chances of a 1. None for an operator that has no formula here."""
    given, kind = _named(op, args, kwargs), op._opname.removesuffix("_").removesuffix("_like")
    dtype = kwargs.get("dtype") or getattr(
        given.get("self"), "dtype", torch.int64 if kind == "randint" else torch.float32
    )
    if dtype.is_complex:
        return None
    if kind == "randperm":
        return uniform(torch.zeros(given["n"])).argsort()
    if kind == "multinomial":  # a race of exponential clocks, whose rates are the chances
        rates, count = given["self"], given["num_samples"]
        if given["replacement"]:
            rates = rates[..., None, :].expand(*rates.shape[:-1], count, -1)
        speeds = rates / -uniform(torch.zeros(rates.shape)).log()
        return speeds.argmax(-1) if given["replacement"] else speeds.topk(count).indices
    if kind in ("rand", "uniform"):
        low, high = given.get("from", 0), given.get("to", 1)
        values = uniform(_template(given)) * (high - low) + low
    elif kind in ("randn", "normal"):
        values = normal(_template(given)) * given.get("std", 1) + given.get("mean", 0)
    elif kind == "randint":
        low, high = given.get("low", 0), given["high"]
        values = (uniform(_template(given)) * (high - low)).floor() + low
    elif kind == "exponential":
        values = -uniform(_template(given)).log() / given["lambd"]
    elif kind == "bernoulli":
        values = coin(_template(given) + given.get("p", given["self"]))
    else:
        return None
    return given["self"].copy_(values) if op._opname.endswith("_") else values.to(dtype)
