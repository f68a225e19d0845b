"""What LAPACK's QR and SVD cost on one device, and what XLA's way around them does."""

import numpy as np

from jaxmpi._jax.operations.sharded import costs, gesdd, resharding, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Site


def _slowdown(count: int) -> float:
    """Says how much slower so many reflectors are than a product of matrices."""
    return min(6, 2.2 + 400 / count)


def reflections(rows: int, columns: int, count: int, dtype: np.dtype) -> Cost:
    """Prices geqrf or orgqr with so many reflectors."""
    flops = 4 * rows * columns * count - 2 * (rows + columns) * count**2 + 4 / 3 * count**3
    return _slowdown(count) * costs.flops(flops, dtype)


def is_reduced_by_qr(rows: int, columns: int) -> bool:
    """Whether an SVD starts with a QR, as in xla_overlay/linalg/svd.cc."""
    return 3 * max(rows, columns) >= 5 * min(rows, columns)


def bidiagonal(order: int, mode: str) -> Cost:
    """Prices the SVD of a bidiagonal matrix, less the products that form its vectors."""
    return costs.nanoseconds((15 if mode == gesdd.ONLY_VALUES else 40) * order**2)


def svd(shape: tuple[int, ...], mode: str, dtype: np.dtype) -> Cost:
    """Half of the reduction to a bidiagonal matrix runs at the speed of the memory."""
    order, length = sorted(shape)
    rows = order if is_reduced_by_qr(*shape) else length
    cost = 3.5 * costs.flops(4 * rows * order**2 - 4 / 3 * order**3, dtype)
    cost += reflections(length, order, order, dtype) if rows < length else Cost()
    cost += bidiagonal(order, mode)
    if mode == gesdd.ONLY_VALUES:
        return cost
    columns = length if mode == gesdd.FULL else order
    turning = (4 * length - 2 * order) * columns * order + (4 if rows < length else 2) * order**3
    return cost + costs.flops(3 * order**3 + _slowdown(order) * turning, dtype)


def of_call(site: Site) -> Cost:
    matrix, kind = site.operands[0], stablehlo.kind_of(site.operation)
    if kind == "gesdd":
        return svd(matrix.shape, gesdd.mode_of(site), matrix.dtype)
    count = min(matrix.shape) if kind == "geqrf" else site.operands[1].size
    return reflections(matrix.shape[0], matrix.shape[1], count, matrix.dtype)


def in_xla(site: Site) -> Cost:
    """LAPACK overwrites the gathered matrix, which is also copied from rows to columns."""
    cost = resharding.cost_of_running_replicated(site.operands, site.results)
    return cost + of_call(site) + costs.transpose(site.operands[0].bytes)
