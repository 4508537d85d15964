"""Kernels for the gradients of one relation's scores. `sent` is the features times its weights, padded like them."""

from thali.links.fit.latent.cells import Batch
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, Lanes, exp, load, splat, store, total


@inline
def _product(sent: Array, source: int, features: Array, target: int) -> float:
    width, lanes = features.shape[1], splat(0)
    for column in range(0, width, LANES):
        lanes += load(sent, source * width + column) * load(features, target * width + column)
    return total(lanes)


@inline
def _add(sums: Array, node: int, factor: Lanes, features: Array, other: int) -> None:
    width = features.shape[1]
    for column in range(0, width, LANES):
        at = node * width + column
        store(sums, at, load(sums, at) + factor * load(features, other * width + column))


@kernel
def add_products(cells: Batch, features: Array, sent: Array, scores: Array) -> None:
    for cell in range(len(scores)):
        scores[cell] += _product(sent, cells.sources[cell], features, cells.targets[cell])


@kernel
def add_at_sources(cells: Batch, values: Array, features: Array, sums: Array) -> None:
    """Add each cell's value, times its target's features, to its source's row."""
    for cell in range(len(values)):
        _add(sums, cells.sources[cell], splat(values[cell]), features, cells.targets[cell])


@kernel
def add_residuals(cells: Batch, offsets: Array, features: Array, sent: Array, sums: tuple[Array, Array]) -> float:
    """Add each cell's logistic residual, times the other end's features, at its source and at its target.

    Return the residuals' sum.
    """
    residuals = 0.0
    for cell in range(len(offsets)):
        source, target, sign = cells.sources[cell], cells.targets[cell], cells.signs[cell]
        residual = sign / (1 + exp(splat(sign * (_product(sent, source, features, target) + offsets[cell]))))
        residuals += total(residual) / LANES
        _add(sums[0], source, residual, features, target)
        _add(sums[1], target, residual, features, source)
    return residuals
