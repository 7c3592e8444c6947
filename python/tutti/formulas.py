"""Operators that PyTorch's exporter lacks, or gets wrong at ties, zeros and large values, written in simpler ones."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tutti.recording import stop_gradient

aten = torch.ops.aten
LARGEST_SIDE = 64  # of a matrix whose elimination is unrolled
SHIFT = 6  # from here on, the series of lgamma and digamma are exact in float32


def _fixed(size: int, largest: float = math.inf) -> int:
    if not isinstance(size, int):
        raise NotImplementedError("its axis must have a fixed size")
    if size > largest:
        raise NotImplementedError(f"its size may be at most {largest}")
    return size


def _root(x: Tensor) -> Tensor:
    """With slope 0 at 0, as in PyTorch's distances and deviations."""
    return torch.where(x <= 0, 0, torch.where(x <= 0, 1, x).sqrt())


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def formula(x: Tensor, axes: list[int] | None = None, **options: Any) -> Any:
        return spread(x, axes, **options), x.mean(axes, options.get("keepdim", False))

    return formula


def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    return _root(aten.var.correction(*args, **kwargs))


def _euclidean_distances(a: Tensor, b: Tensor) -> Tensor:
    return _root((a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * a @ b.mT)


def _distances(a: Tensor, b: Tensor, p: float, _: object = None) -> Tensor:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    rows = _fixed(x.shape[0])
    first, second = torch.tensor([(i, j) for i in range(rows) for j in range(i + 1, rows)]).unbind(1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def _extreme(find: Callable[..., Tensor]) -> Callable[..., Any]:
    """Among equal elements, the first gets all of the gradient."""

    def formula(x: Tensor, axis: int, keepdim: bool = False) -> Any:
        index = find(x.long() if x.dtype == torch.bool else x, axis, True)
        found = x.gather(axis, index) if x.dim() else x
        return (found, index) if keepdim else (found.squeeze(axis), index.squeeze(axis))

    return formula


def _median(x: Tensor, axis: int, keepdim: bool = False) -> Any:
    middle = [part.narrow(axis, (x.shape[axis] - 1) // 2, 1) for part in x.sort(axis)]
    return middle if keepdim else [part.squeeze(axis) for part in middle]


def _slope_at_bound(is_tensor: bool) -> float:
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return float(torch.autograd.grad(x.clamp(min=x.detach() if is_tensor else 0), x)[0])


# PyTorch's releases differ in the share of the gradient that a clamped value gets where it equals its bound.
SLOPE_AT_NUMBER, SLOPE_AT_TENSOR = _slope_at_bound(False), _slope_at_bound(True)


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    for bound, is_past, reaches, share in (
        (low, torch.lt, torch.le, torch.maximum),
        (high, torch.gt, torch.ge, torch.minimum),
    ):
        if bound is None:
            continue
        slope = SLOPE_AT_TENSOR if isinstance(bound, Tensor) else SLOPE_AT_NUMBER
        x = share(x, bound) if 0 < slope < 1 else torch.where((is_past if slope else reaches)(x, bound), bound, x)
    return x


def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    if (low, high) == (0, 6):  # tutti knows ReLU6
        return aten.hardtanh(x, low, high)
    return torch.where(x <= low, low, torch.where(x >= high, high, x))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    steep, quarter = y.abs() > x.abs(), torch.where(y < 0, -math.pi / 2, math.pi / 2)
    angle = (torch.where(steep, x, y) / torch.where(steep, y, torch.where(x == 0, 1, x))).atan()
    return torch.where(steep, quarter - angle, torch.where(x < 0, angle + 2 * quarter, angle))


def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series, for positive x."""
    z = x + SHIFT
    series = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * z * z)) / z
    return series - (x[..., None] + torch.arange(SHIFT)).log().sum(-1)


def _digamma(x: Tensor) -> Tensor:
    z = x + SHIFT
    series = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z)
    return series - (x[..., None] + torch.arange(SHIFT)).reciprocal().sum(-1)


def _binary_cross_entropy(chance: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Tensor:
    """PyTorch bounds the logarithms and the slope apart, so that both are finite at 0 and 1."""
    p = stop_gradient(chance).clamp(0, 1)  # the clamp keeps tutti from fusing a sigmoid with the logarithms
    loss = (target - 1) * (-p).log1p().clamp(min=-100) - target * p.log().clamp(min=-100)
    loss = loss + (chance - p) * stop_gradient((p - target) / (p * (1 - p)).clamp(min=1e-12))
    loss = loss if weight is None else loss * weight
    return {0: torch.clone, 1: torch.mean, 2: torch.sum}[reduction](loss)


def _cumprod(x: Tensor, axis: int, dtype: object = None) -> Tensor:
    size = _fixed(x.shape[axis])
    for step in (1 << power for power in range((size - 1).bit_length())):
        rest = x.narrow(axis, step, size - step) * x.narrow(axis, 0, size - step)
        x = torch.cat([x.narrow(axis, 0, step), rest], axis)
    return x


def _searchsorted(edges: Tensor, x: Tensor, *, right: bool = False, side: str | None = None, **options: Any) -> Tensor:
    if options.get("sorter") is not None:
        raise NotImplementedError("sort the edges first")
    edges = edges[..., None, :] if edges.dim() > 1 else edges
    return (edges <= x[..., None] if right or side == "right" else edges < x[..., None]).sum(-1)


def _adaptive_max_pool(x: Tensor, counts: list[int]) -> Any:
    for axis, count in zip((-1, -2, -3), reversed(counts), strict=False):
        size = x.shape[axis]
        bounds = [(i * size // count, ((i + 1) * size + count - 1) // count) for i in range(count)]
        windows = [x.narrow(axis, start, stop - start) for start, stop in bounds]
        x = torch.cat([_extreme(torch.argmax)(window, axis, True)[0] for window in windows], axis)
    return x, None


def _bilinear(a: Tensor, weight: Tensor, b: Tensor, *axes: Any) -> Tensor:
    if list(axes[:4]) != [[1, 3], [0], [1, 2], [2, 3]]:
        raise NotImplementedError("write it with torch.einsum")
    return (torch.einsum("ni,oij->noj", a, weight) * b[:, None]).sum(-1)


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss-Jordan with partial pivoting. Returns the solution, and the determinant's sign and logarithm."""
    side = _fixed(a.shape[-1], LARGEST_SIDE)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    table = torch.cat([part.expand(*batch, *part.shape[-2:]) for part in (a, b)], -1)
    rows, pivots = torch.arange(side)[:, None], []
    for k in range(side):
        best = table[..., k:, k : k + 1].abs().argmax(-2, True) + k
        row = table.gather(-2, best.expand(*batch, 1, table.shape[-1]))
        table = torch.where(rows == best, table[..., k : k + 1, :], table)
        pivot = row[..., k : k + 1]
        pivots.append(torch.where(best == k, pivot, -pivot)[..., 0])
        row = row / pivot
        table = torch.where(rows == k, row, table - table[..., k : k + 1] * row)
    diagonal = torch.cat(pivots, -1)
    return table[..., side:], diagonal.sign().prod(-1), diagonal.abs().log().sum(-1)


def _solve(a: Tensor, b: Tensor, *, left: bool = True, **_: object) -> Tensor:
    if b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1]):
        return _eliminate(a, b[..., None])[0][..., 0]
    return _eliminate(a, b)[0] if left else _eliminate(a.mT, b.mT)[0].mT


def _solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    a = a.triu() if upper else a.tril()
    a = torch.where(torch.eye(a.shape[-1]) > 0, 1, a) if unitriangular else a
    return _eliminate(a, b)[0] if left else _eliminate(a.mT, b.mT)[0].mT


def _cholesky(a: Tensor, *, upper: bool = False, **_: object) -> Any:
    side, columns = _fixed(a.shape[-1], LARGEST_SIDE), []
    rest = (a + a.mT) / 2  # PyTorch's gradient is symmetric
    for k in range(side):
        column = rest[..., k : k + 1] / rest[..., k : k + 1, k : k + 1].sqrt()
        columns.append(column)
        rest = rest - column * column.mT
    lower = torch.cat(columns, -1).tril()
    return lower.mT if upper else lower, _no_failures(a)


def _no_failures(a: Tensor) -> Tensor:
    """A matrix that PyTorch would refuse gives a NaN, which stops the run."""
    return torch.zeros(a.shape[:-2], dtype=torch.int32)


def _pair(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(a, b), -1)


RESTATED: dict[Any, Callable[..., Any]] = {
    aten._cdist_forward.default: _distances,
    aten._euclidean_dist.default: _euclidean_distances,
    aten._pdist_forward.default: _pair_distances,
    aten.std.correction: _deviation,
    aten.std_mean.correction: _with_mean(_deviation),
    aten.var_mean.correction: _with_mean(aten.var.correction),
    aten.nansum.default: lambda x, *args, **kwargs: torch.where(x.isnan(), 0, x).sum(*args, **kwargs),
    aten.max.dim: _extreme(torch.argmax),
    aten.min.dim: _extreme(torch.argmin),
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten.clamp.default: _clamp,
    aten.clamp.Tensor: _clamp,
    aten.clamp_min.default: _clamp,
    aten.clamp_max.default: lambda x, high: _clamp(x, None, high),
    aten.hardtanh.default: _hardtanh,
    aten.atan2.default: _atan2,
    aten.hypot.default: lambda a, b: torch.linalg.vector_norm(_pair(a, b), dim=-1),
    aten.logaddexp.default: lambda a, b: _pair(a, b).logsumexp(-1),
    aten.lgamma.default: _lgamma,
    aten.digamma.default: _digamma,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.cumprod.default: _cumprod,
    aten.searchsorted.Tensor: _searchsorted,
    aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    aten.adaptive_max_pool3d.default: _adaptive_max_pool,
    aten._trilinear.default: _bilinear,
    aten._linalg_det.default: lambda a: (torch.linalg.det(a), None, None),
    aten._linalg_slogdet.default: lambda a: (*_eliminate(a, a[..., :1])[1:], None, None),
    aten._linalg_solve_ex.default: lambda a, b, **options: (_solve(a, b, **options), None, None, _no_failures(a)),
    aten.linalg_inv_ex.default: lambda a, **_: (_eliminate(a, torch.eye(a.shape[-1]))[0], _no_failures(a)),
    aten.linalg_solve_triangular.default: _solve_triangular,
    aten.linalg_cholesky_ex.default: _cholesky,
    aten._linalg_check_errors.default: lambda *_, **__: None,
}
