"""Computes PyTorch's complex operators with real ones, since ONNX has no complex arithmetic.

A complex tensor is held as pairs: float32 with a last axis of 2, as torch.view_as_real gives it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tutti import fourier, spectra

aten = torch.ops.aten
Restated = Mapping[Any, Callable[..., Any]]  # what to call in place of the real operators that export wrongly


@dataclass
class Complex:
    """Tells pairs from a real tensor that happens to end in an axis of 2."""

    pairs: Tensor

    @property
    def real(self) -> Tensor:
        return self.pairs.select(-1, 0)

    @property
    def imag(self) -> Tensor:
        return self.pairs.select(-1, 1)


def run_on_pairs(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], restated: Restated) -> Any:
    """Runs a node that takes or gives complex tensors. Raises NotImplementedError for an operator that has no rule."""
    operator: Any = node.target
    name = operator.overloadpacket.__name__
    if name in ("_fft_r2c", "_fft_c2c", "_fft_c2r"):
        return _laid_out_like(fourier.transform(node, *args), node.meta["val"])
    args = spectra.compact_arguments(node, args)
    names = [argument.name for argument in operator._schema.arguments]
    given = zip([*names[: len(args)], *kwargs], [*args, *kwargs.values()], strict=True)
    traced = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    operands = {key: _marked(value, traced.get(key)) for key, value in given}

    if name.endswith("_") and name not in REARRANGEMENTS:
        name = name.removesuffix("_")
        overloads = getattr(aten, name, None)
        functional = getattr(overloads, operator._overloadname, overloads)
        result = _compute(name, functional, operands, node.meta["val"], restated)
        # A traced graph uses what an operator such as squeeze_ returns, so the old tensor may keep its shape.
        return result if torch.Tag.inplace_view in operator.tags else args[0].copy_(result)
    result = _compute(name, operator, operands, node.meta.get("val"), restated)
    is_new = isinstance(result, Tensor) and operator._schema.returns[0].alias_info is None
    result = _laid_out_like(result, node.meta["val"]) if is_new else result
    return spectra.compact_zeros(node, result) if operator in spectra.ZEROS else result


def _marked(value: Any, traced: Any) -> Any:
    if isinstance(traced, list | tuple) and any(isinstance(item, Node) for item in traced):
        return [_marked(*pair) for pair in zip(value, traced, strict=True)]
    is_complex = isinstance(traced, Node) and isinstance(value, Tensor) and traced.meta["val"].is_complex()
    return Complex(value) if is_complex else value


def _compute(name: str, operator: Any, operands: dict[str, Any], traced: Any, restated: Restated) -> Any:
    if "out" in operands or name not in REARRANGEMENTS | RULES.keys():
        raise NotImplementedError(f"aten.{name} of complex numbers")
    if name == "_to_copy" or (name == "copy_" and not isinstance(operands["self"], Complex)):
        source = operands["src" if name == "copy_" else "self"]
        if traced.dtype == torch.bool:
            raise NotImplementedError("a cast of complex numbers to bool")
        if not traced.is_complex():
            return operands["self"].copy_(source.real) if name == "copy_" else source.real.to(traced.dtype, copy=True)
    if name in RULES:
        result = RULES[name](operands.pop("self"), **operands) if "self" in operands else RULES[name](**operands)
        return result.pairs if isinstance(result, Complex) else result
    first = traced[0] if isinstance(traced, list | tuple) else traced
    if isinstance(first, Tensor) and not first.is_complex():  # such as zeros_like(z, dtype=torch.float32)
        return operator(operands.pop("self").real, **operands)
    return _rearrange(name, restated.get(operator, operator), operands)


def _in_example(size: Any) -> int:
    """A size's value in the traced example. Unlike int(), this leaves a symbolic size open."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _laid_out_like(result: Tensor, traced: Tensor) -> Tensor:
    """Orders the axes in memory as the trace had them, since its later views rely on that."""
    if result.dim() - int(traced.is_complex()) != traced.dim():
        raise NotImplementedError("an axis of a complex number that has none")
    order = sorted(range(traced.dim()), key=lambda axis: -_in_example(traced.stride(axis)))
    long_axes = [axis for axis in order if _in_example(traced.shape[axis]) > 1]
    if long_axes == sorted(long_axes):
        return result.contiguous()
    order += range(traced.dim(), result.dim())
    return result.permute(order).contiguous().permute([order.index(axis) for axis in range(result.dim())])


# These treat both parts alike, so they run on pairs once their arguments allow for the last axis.
REARRANGEMENTS = {
    *("alias", "cat", "clone", "constant_pad_nd", "copy_", "cumsum", "detach", "empty"),
    *("empty_like", "expand", "flip", "index", "index_add", "index_put", "index_select", "lift_fresh_copy", "mean"),
    *("narrow", "neg", "new_empty", "new_zeros", "permute", "repeat", "roll", "select", "select_backward"),
    *("select_scatter", "slice", "slice_backward", "slice_scatter", "split", "split_with_sizes", "stack", "sum"),
    *("sym_size", "transpose", "unbind", "unsqueeze", "where", "zero", "zeros", "zeros_like"),
}


def _rearrange(name: str, operator: Any, operands: dict[str, Any]) -> Any:
    source = operands.get("self")
    if name in ("sum", "mean") and not operands.get("dim"):
        if _pairs(source).dim() == 1:
            return _pairs(source).clone()
        operator = aten.sum.dim_IntList if name == "sum" else aten.mean.dim
        operands = {"self": source, "dim": None} | operands | {"dim": list(range(_pairs(source).dim() - 1))}
    if name == "roll" and not operands.get("dims"):
        return operator(_pairs(source).reshape(-1, 2), operands["shifts"], [0]).reshape(_pairs(source).shape)
    if name == "constant_pad_nd" and operands.get("value"):
        raise NotImplementedError("padding of complex numbers with anything but zero")
    adapted = {key: ARGUMENTS[key](value) if key in ARGUMENTS else value for key, value in operands.items()}
    adapted.pop("memory_format", None)
    if name == "permute":
        adapted["dims"].append(-1)
    keywords = {key: adapted.pop(key) for key in ("alpha", "device", "dtype", "layout", "pin_memory") if key in adapted}
    return operator(*adapted.values(), **keywords)


def _axes(axes: Any) -> Any:
    if isinstance(axes, list):
        return [_axes(axis) for axis in axes]
    return axes - 1 if axes < 0 else axes


def _real(x: Any) -> Tensor:
    return x.float() if isinstance(x, Tensor) else torch.full((), x, dtype=torch.float32)


def _from_parts(real: Any, imag: Any) -> Complex:
    return Complex(torch.stack(torch.broadcast_tensors(_real(real), _real(imag)), -1))


def _complex(x: Any) -> Complex:
    if isinstance(x, complex):
        return _from_parts(x.real, x.imag)
    return x if isinstance(x, Complex) else _from_parts(x, 0.0)


def _pairs(x: Any) -> Tensor:
    return _complex(x).pairs


ARGUMENTS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("self", "src", "source", "other", "values", "grad_output"), _pairs),
    **dict.fromkeys(("dim", "dims", "dim0", "dim1"), _axes),
    **dict.fromkeys(("size", "input_sizes"), lambda sizes: [*sizes, 2]),
    "tensors": lambda tensors: [_pairs(x) for x in tensors],
    "condition": lambda condition: condition.unsqueeze(-1),
    "repeats": lambda repeats: [*repeats, 1],
    "pad": lambda pad: [0, 0, *pad],
    "dtype": lambda dtype: torch.float32,
}


def _conj(z: Complex) -> Complex:
    """A copy, where PyTorch gives a view. The export's check finds a module that writes through one."""
    return _from_parts(z.real, -z.imag)


def _mul(x: Any, other: Any) -> Complex:
    if not isinstance(x, Complex | complex):
        x, other = other, x
    x = _complex(x)
    if not isinstance(other, Complex | complex):
        return Complex(x.pairs * _real(other).unsqueeze(-1))
    return _from_parts(x.real * other.real - x.imag * other.imag, x.real * other.imag + x.imag * other.real)


def _add(x: Any, other: Any, alpha: Any = 1) -> Complex:
    return Complex(_pairs(x) + _pairs(other if alpha == 1 else _mul(_complex(other), alpha)))


def _squared_abs(z: Complex) -> Tensor:
    return z.real * z.real + z.imag * z.imag


def _div(x: Any, other: Any) -> Complex:
    if isinstance(other, Complex | complex):
        return _div(_mul(x, _conj(_complex(other))), _squared_abs(_complex(other)))
    return Complex(_pairs(x) / _real(other).unsqueeze(-1))


def _abs(z: Complex) -> Tensor:
    """Its gradient at zero is zero, as in PyTorch, where the root's would be infinite."""
    square = _squared_abs(z)
    return torch.where(square == 0, 0.0, torch.where(square == 0, 1.0, square).sqrt())


def _sgn(z: Complex) -> Complex:
    size = _abs(z)
    return _mul(z, torch.where(size == 0, 0.0, 1 / torch.where(size == 0, 1.0, size)))


def _angle(z: Complex) -> Tensor:
    """Divides by the larger part, so that the gradient is finite on both axes."""
    steep = z.imag.abs() > z.real.abs()
    smaller, larger = torch.where(steep, z.real, z.imag), torch.where(steep, z.imag, z.real)
    angle = torch.where(larger == 0, 0.0, smaller / torch.where(larger == 0, 1.0, larger)).atan()
    half_turn = torch.where(z.imag < 0, -math.pi, math.pi)
    return torch.where(steep, half_turn / 2 - angle, torch.where(z.real < 0, half_turn + angle, angle))


def _polar(abs: Tensor, angle: Tensor) -> Complex:
    return _from_parts(abs * angle.cos(), abs * angle.sin())


def _exp(z: Complex) -> Complex:
    return _polar(z.real.exp(), z.imag)


def _log(z: Complex) -> Complex:
    return _from_parts(_squared_abs(z).log() / 2, _angle(z))


def _pow(x: Any, exponent: Any) -> Complex:
    z = _complex(x)
    if not isinstance(exponent, int | float):
        return _exp(_mul(_log(z), exponent))
    if exponent != int(exponent):
        return _polar(_abs(z) ** exponent, _angle(z) * exponent)
    if exponent < 0:
        return _div(1, _pow(z, -exponent))
    if exponent <= 1:
        return Complex(z.pairs.clone()) if exponent else _filled(z.real.shape, 1)
    even_power = _pow(_mul(z, z), exponent // 2)
    return _mul(even_power, z) if exponent % 2 else even_power


def _matmul(x: Complex, mat2: Complex) -> Complex:
    """One real product, in which the smaller matrix stands twice."""
    if _in_example(x.pairs.shape[-3]) >= _in_example(mat2.pairs.shape[-2]):
        return Complex(fourier.multiply(x.pairs, fourier.real_matrix(mat2.real, mat2.imag)))
    rows = torch.cat([torch.cat([x.real, -x.imag], -1), torch.cat([x.imag, x.real], -1)], -2)
    product = rows @ mat2.pairs.movedim(-1, -3).flatten(-3, -2)
    return Complex(product.unflatten(-2, (2, -1)).movedim(-3, -1))


def _filled(size: Any, fill_value: Any, dtype: torch.dtype | None = None, **placement: Any) -> Any:
    if dtype is not None and not dtype.is_complex:
        return torch.full(size, fill_value, dtype=dtype)
    return Complex(_pairs(fill_value).expand(*size, 2).clone())


def _reshape(z: Complex, size: list[int]) -> Tensor:
    return z.pairs.reshape(*size, 2)


def _squeeze(z: Complex, dim: Any = None) -> Tensor:
    return z.pairs.squeeze() if dim is None else z.pairs.squeeze(_axes(dim))


# Operands are named as in the operator's schema. A rule gives a Complex, or the tensor that stands for its result.
RULES: dict[str, Callable[..., Any]] = {
    "view_as_real": lambda z: aten.alias(z.pairs),
    "view_as_complex": aten.alias,
    "complex": _from_parts,
    "polar": _polar,
    "_to_copy": lambda x, **placement: _pairs(x).clone(),
    "view": _reshape,
    "_unsafe_view": _reshape,
    "squeeze": _squeeze,
    "t": lambda z: z.pairs.transpose(0, 1) if z.pairs.dim() == 3 else aten.alias(z.pairs),
    "sym_numel": lambda z: z.pairs.numel() // 2,
    "full": _filled,
    "ones": lambda size, **options: _filled(size, 1, **options),
    "scalar_tensor": lambda s, **options: _filled((), s, **options),
    "new_ones": lambda x, size, **options: _filled(size, 1, **options),
    "ones_like": lambda x, **options: _filled(_pairs(x).shape[:-1], 1, **options),
    "full_like": lambda x, **options: _filled(_pairs(x).shape[:-1], **options),
    "fill": lambda z, value: _filled(z.real.shape, value),
    "masked_fill": lambda z, mask, value: torch.where(mask.unsqueeze(-1), _pairs(value), z.pairs),
    "_conj": _conj,
    "_conj_physical": _conj,
    "conj_physical": _conj,
    "add": _add,
    "sub": lambda x, other, alpha=1: _add(x, other, -alpha),
    "rsub": lambda x, other, alpha=1: _add(other, x, -alpha),
    "mul": _mul,
    "div": _div,
    "reciprocal": lambda z: _div(1, z),
    "pow": _pow,
    "sqrt": lambda z: _pow(z, 0.5),
    "exp": _exp,
    "log": _log,
    "abs": _abs,
    "sgn": _sgn,
    "angle": _angle,
    "linalg_vector_norm": lambda z, **options: aten.linalg_vector_norm(_abs(z), **options),
    "mm": _matmul,
    "bmm": _matmul,
    "mv": lambda x, vec: _mul(x, vec).pairs.sum(-2),
    "dot": lambda x, tensor: _mul(x, tensor).pairs.sum(-2),
    "addmm": lambda x, mat1, mat2, beta=1, alpha=1: _add(_mul(x, beta), _matmul(mat1, mat2), alpha),
}
