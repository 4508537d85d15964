"""Copies of FLIC's parameters that train apart, on threads or on a cluster's workers, and then merge."""

from threading import Event
from typing import NamedTuple

import numpy as np

from thali.baskets.fit.completion._kernels import (
    FIELDS,
    SIZE_POWER,
    TERM,
    TERM_SQUARES,
    TERM_STEP,
    UTILITY,
    UTILITY_SQUARES,
    UTILITY_STEP,
    WEIGHT_SQUARES,
    WEIGHT_STEP,
    FlicLayout,
    FlicParameters,
    Scratch,
    descend,
)
from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks

_CALL_ENTRIES = 100_000  # between two looks at whether the fit was interrupted
_COUPLING = 4  # utilities and pair terms do not move alone: about this many share each gradient's effect


class Stretch(NamedTuple):
    """Consecutive baskets of a shard."""

    shard: int
    first: int
    last: int


def copied(parameters: FlicParameters) -> FlicParameters:
    table = aligned_zeros(parameters.table.shape)
    table[:] = parameters.table
    return FlicParameters(table, parameters.terms.copy())


def train_replica(
    pieces: Rows, stretch: Stretch, start: FlicParameters, layout: FlicLayout, key: int, interrupted: Event | None
) -> FlicParameters:
    parameters, scratch = copied(start), Scratch.of(start.table)
    order = stretch.first + generator(key).permutation(stretch.last - stretch.first)
    mean_size = int(pieces.starts[stretch.last] - pieces.starts[stretch.first]) // len(order)
    for block in blocks(len(order), _CALL_ENTRIES // mean_size):
        if interrupted is not None and interrupted.is_set():
            break
        descend(parameters, layout, scratch, pieces.starts, pieces.indices, order[block], key ^ block.start, True)
    return parameters


def held_out_loss(baskets: Rows, parameters: FlicParameters, layout: FlicLayout, key: int) -> float:
    """Estimate the mean loss of hiding an item. The same key draws the same negatives, so that estimates compare."""
    scratch, order = Scratch.of(parameters.table), np.arange(len(baskets))
    loss = descend(parameters, layout, scratch, baskets.starts, baskets.indices, order, key, False)
    return float(loss / max((baskets.sizes ** (1 - SIZE_POWER)).sum(), 1))


def merged(start: FlicParameters, replicas: list[FlicParameters]) -> FlicParameters:
    """Add up the replicas' moves where they barely began, and average them where each went all the way.

    Averaging everything would starve rare items, and adding everything would overshoot popular ones.
    """
    if len(replicas) == 1:
        return replicas[0]
    tables, pair_terms = zip(*replicas, strict=True)
    table, terms = _moves(start.table, tables), _moves(start.terms, pair_terms)
    weight_reach = WEIGHT_STEP * (table.shape[1] - FIELDS)
    table[:, UTILITY] *= _shares(start.table, tables, UTILITY_SQUARES, UTILITY_STEP * _COUPLING)
    table[:, FIELDS:] *= _shares(start.table, tables, WEIGHT_SQUARES, weight_reach)[:, None]
    terms[:, TERM] *= _shares(start.terms, pair_terms, TERM_SQUARES, TERM_STEP * _COUPLING)
    table += start.table
    terms += start.terms
    np.maximum(table[:, FIELDS:], 0, out=table[:, FIELDS:])
    return FlicParameters(table, terms)


def _moves(start: Array, ends: tuple[Array, ...]) -> Array:
    moves = ends[0] - start
    for end in ends[1:]:
        moves += end - start
    return moves


def _shares(start: Array, ends: tuple[Array, ...], squares: int, step: float) -> Array:
    """Return the share of the summed moves to keep, for each row.

    Squared gradients estimate the curvature, so AdaGrad's effort, the sum of step x curvature, is known from the growth
    of their root. An effort e covers about e / (1 + e) of the way to the optimum.
    """
    before = np.sqrt(start[:, squares])
    together, apart = np.zeros((2, len(start)), np.float32)
    for end in ends:
        effort = 2 * step * (np.sqrt(end[:, squares]) - before) + 1e-9
        together += effort
        apart += effort / (1 + effort)
    return together / (1 + together) / apart
