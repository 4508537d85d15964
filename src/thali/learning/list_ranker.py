"""Small networks that turn a candidate's evidence into calibrated log-odds, and learn from whole lists."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.learning._lists import TILE, adam_step, add_network, list_errors, scale_inputs
from thali.learning.ranker import floor_of, log_scale
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.simd import LANES, padded
from thali.numerics.streams import generator
from thali.numerics.threads import Workers, balanced_blocks, blocks

_MEMBERS, _LOWER, _UPPER = 2, 64, 32
_BATCH, _LEAST_BATCHES = (96, 512), 400  # the least and most rows in a batch; small data gets small ones
_EPOCHS, _LEAST_STEPS = 2, 150
_RATE, _SHRINKING, _POINTWISE = 0.006, 0.1, 0.3
_SCALING_ROWS = 20_000


class Lists(NamedTuple):
    """Sampled candidates, list after list. A head is one thing to predict about each."""

    sizes: Array
    columns: Array  # float32, rows x columns
    labels: Array  # float32, rows x heads, from 0 to 1
    weights: Array  # float32: how many candidates each row stands for
    groups: Array  # uint8: rows of 1 and 2 are ranked together, those of 1 among themselves too, and 0 not at all
    counts: Array  # float32, lists x heads: how many lists each stands for; 0 if its labels are incomplete


class Network(NamedTuple):
    first: Array
    first_bias: Array
    second: Array
    second_bias: Array
    last: Array  # heads x units
    direct: Array  # heads x inputs
    bias: Array

    @staticmethod
    def shapes(width: int, heads: int, lower: int, upper: int) -> list[tuple[int, ...]]:
        return [(width, lower), (lower,), (lower, upper), (upper,), (heads, upper), (heads, width), (heads,)]

    @classmethod
    def zeros(cls, width: int, heads: int) -> tuple[Array, "Network"]:
        """Return one flat array, and a network that views it."""
        shapes = cls.shapes(width, heads, _LOWER, _UPPER)
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        flat = np.zeros(ends[-1], np.float32)
        return flat, cls(*map(np.reshape, np.split(flat, ends[:-1]), shapes))


@dataclass(frozen=True, eq=False)
class ListRanker:
    """Columns that vary are put on a log scale and standardised. The networks' log-odds are then averaged."""

    used: Array  # int32: the column behind each input
    scaling: Array  # float32, 3 x inputs
    networks: tuple[Network, ...]

    @classmethod
    def fit(cls, lists: Lists, pointwise: Array, key: int, workers: Workers) -> tuple[Self, Array]:
        """Return the ranker, and its listwise loss in each epoch.

        `pointwise` scales each list's logistic loss. It must not depend on the labels, or calibration would suffer.
        """
        used, scaling = _scaling(lists.columns[:: len(lists.columns) // _SCALING_ROWS + 1])
        order = generator(key).permutation(len(lists.sizes))
        sizes = lists.sizes[order]
        rows = (starts_of(lists.sizes)[order] - starts_of(sizes)[:-1]).repeat(sizes) + np.arange(sizes.sum())
        inputs = np.empty((len(rows), len(used)), np.float32)
        workers.map(
            lambda part: scale_inputs(lists.columns[rows[part]], used, scaling, inputs[part]), blocks(len(rows), 4096)
        )
        lists = Lists(sizes, inputs, lists.labels[rows], lists.weights[rows], lists.groups[rows], lists.counts[order])
        scales = single(_POINTWISE * lists.counts * pointwise[order, None])
        trained = workers.map(lambda member: _train(lists, scales, generator(key, member)), range(_MEMBERS))
        networks, losses = zip(*trained, strict=True)
        return cls(used, scaling, networks), np.mean(losses, axis=0)

    def odds(self, columns: Array, head: int = 0) -> Array:
        """Return each row's log-odds."""
        inputs = np.zeros((-(-len(columns) // TILE) * TILE, len(self.used)), np.float32)
        scale_inputs(columns, self.used, self.scaling, inputs)
        odds = np.zeros(len(inputs), np.float32)
        for network in self.networks:
            lower, upper = (
                np.empty((TILE, len(bias)), np.float32) for bias in (network.first_bias, network.second_bias)
            )
            add_network(inputs, *network[:4], network.last[head], network.direct[head], lower, upper, odds)
            odds += network.bias[head]
        return odds[: len(columns)] / np.float32(len(self.networks))

    def check(self, n_columns: int, heads: int) -> None:
        expect_array(self.used, "the ranker's inputs", np.int32, (None,), below=n_columns)
        expect_array(self.scaling, "the ranker's scales", np.float32, (3, len(self.used)))
        expect(len(self.used) % LANES == 0 and self.networks, "the ranker")
        for network in self.networks:
            lower, upper = network.first_bias.size, network.second_bias.size
            expect(lower % (2 * LANES) == upper % (2 * LANES) == 0, "the ranker's weights")
            for array, shape in zip(network, Network.shapes(len(self.used), heads, lower, upper), strict=True):
                expect_array(array, "the ranker's weights", np.float32, shape)


def _scaling(sample: Array) -> tuple[Array, Array]:
    floors = single([floor_of(column) for column in sample.T])
    logs = log_scale(sample, floors)
    centres, spreads = logs.mean(axis=0, dtype=np.float64), logs.std(axis=0, dtype=np.float64)
    _, firsts = np.unique(np.column_stack([centres, spreads]), axis=0, return_index=True)  # twins teach nothing more
    used = np.sort(firsts[spreads[firsts] > 1e-3])
    spreads = np.maximum(spreads, np.abs(logs - centres).max(axis=0) / 6)  # or a rare column would always be clipped
    scaling = np.array([1 / floors[used], 1 / spreads[used], -centres[used] / spreads[used]])
    spare = (0, padded(max(len(used), 1)) - len(used))
    return np.pad(used, spare).astype(np.int32), single(np.pad(scaling, ((0, 0), spare)))


def _train(lists: Lists, pointwise: Array, rng: np.random.Generator) -> tuple[Network, Array]:
    """Minimise the loss by Adam, at a rate that falls to zero."""
    width, heads = lists.columns.shape[1], lists.labels.shape[1]
    (weights, network), (gradient, slopes) = Network.zeros(width, heads), Network.zeros(width, heads)
    network.first[:] = rng.normal(0, width**-0.5, network.first.shape)
    network.second[:] = rng.normal(0, _LOWER**-0.5, network.second.shape)
    network.last[:] = rng.normal(0, 0.05, network.last.shape)
    stood_for = lists.weights[:, None] * lists.counts.repeat(lists.sizes, axis=0)
    base = np.log(((stood_for * lists.labels).sum(axis=0) + 0.5) / ((stood_for * (1 - lists.labels)).sum(axis=0) + 1))

    starts, moments = starts_of(lists.sizes), np.zeros((2, len(weights)), np.float32)
    batches = balanced_blocks(starts, int(np.clip(starts[-1] // _LEAST_BATCHES, *_BATCH)))
    epochs = max(_EPOCHS, min(_LEAST_STEPS // len(batches), 40))
    schedule = np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)])
    losses, base, ones = np.zeros(epochs), single(base), np.ones(starts[-1], np.float32)
    for step, batch in enumerate(batches[at] for at in schedule):
        rows = slice(starts[batch.start], starts[batch.stop])
        inputs = lists.columns[rows]
        lower = inputs @ network.first
        lower += network.first_bias
        np.maximum(lower, 0, out=lower)
        upper = lower @ network.second
        upper += network.second_bias
        np.maximum(upper, 0, out=upper)
        odds = upper @ network.last.T + inputs @ network.direct.T + (network.bias + base)
        chances, errors = 1 / (1 + np.exp(-odds.clip(-30, 30))), np.empty_like(odds)
        losses[step // len(batches)] += list_errors(
            starts[batch.start : batch.stop + 1], chances, lists.labels[rows], lists.weights[rows], lists.groups[rows],
            pointwise[batch], errors,
        )  # fmt: skip
        to_upper = errors @ network.last
        to_upper *= upper > 0
        to_lower = to_upper @ network.second.T
        to_lower *= lower > 0
        slopes.last[:], slopes.direct[:], slopes.bias[:] = errors.T @ upper, errors.T @ inputs, ones[rows] @ errors
        slopes.second[:], slopes.second_bias[:] = lower.T @ to_upper, ones[rows] @ to_upper
        slopes.first[:], slopes.first_bias[:] = inputs.T @ to_lower, ones[rows] @ to_lower
        rate = _RATE * min(1 - step / len(schedule), (step + 1) / 20)
        adam_step(weights, gradient, moments, rate, max(0.005, 1 / (step + 1)), rate * _SHRINKING)
    network.bias[:] += base
    return Network(*(part.copy() for part in network)), losses / len(lists.sizes)
