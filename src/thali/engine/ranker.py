"""Small networks that turn a candidate's features into calibrated log-odds, and learn from whole lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from thali.engine._network import TILE, adam_step, add_network, list_errors, scale_inputs
from thali.engine.examples import Examples
from thali.engine.packing import Packed, recode
from thali.numerics.arrays import Array, expect, expect_array, joined, single, starts_of
from thali.numerics.simd import LANES, padded
from thali.numerics.streams import generator
from thali.numerics.threads import Workers, balanced_blocks

_MEMBERS, _UNITS = 2, (64, 32)
_BATCH, _LEAST_BATCHES = (96, 512), 400  # the least and most rows in a batch; small data gets small ones
_EPOCHS, _LEAST_STEPS = 2, 150
_RATE, _SHRINKING, _POINTWISE = 0.006, 0.1, 0.3
_SCALING_ROWS = 20_000
_LEVELS = 21  # to a deviation, where an input is kept in one byte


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
    def zeros(cls, width: int, heads: int, units: tuple[int, int]) -> tuple[Array, "Network"]:
        """Return one flat array, and a network that views it."""
        shapes = cls.shapes(width, heads, *units)
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        flat = np.zeros(ends[-1], np.float32)
        return flat, cls(*map(np.reshape, np.split(flat, ends[:-1]), shapes))


@dataclass(frozen=True, eq=False)
class Ranker:
    """Features that vary are put on a log scale and standardised. The networks' log-odds are then averaged.

    A `prior` is a linear formula that is added to them. The networks learn only what it misses, so little data will do.
    """

    features: tuple[str, ...]  # the name of each input; further inputs, up to a whole number of lanes, are zero
    scaling: Array  # float32, 3 x inputs
    networks: tuple[Network, ...]
    prior: dict[str, float] = field(default_factory=dict)  # weights of features as they come, by name

    @classmethod
    def linear(cls, prior: Mapping[str, float]) -> Self:
        """Return a ranker that has learned nothing."""
        return cls((), np.zeros((3, padded(1)), np.float32), (), dict(prior))

    @classmethod
    def fit(
        cls,
        examples: Examples | list[Packed],
        names: tuple[str, ...],
        key: int,
        workers: Workers,
        *,
        pointwise: Array | float = 1.0,
        epochs: int = _EPOCHS,
        prior: Mapping[str, float] | None = None,
        members: int = _MEMBERS,
        units: tuple[int, int] = _UNITS,
    ) -> tuple[Self, Array]:
        """Return the ranker, and its listwise loss in each epoch. `names` are those of the examples' columns.

        `pointwise` scales each request's logistic loss. It must not depend on the labels, or calibration would suffer.
        `units` are the hidden layers' widths, each a multiple of 2 * LANES. Packed examples are used up, and take
        no `prior`.
        """
        parts = examples if isinstance(examples, list) else []
        if isinstance(examples, list):
            examples = joined([part.examples._replace(columns=part.examples.columns[:, :0]) for part in parts])
        some = slice(None, None, len(examples.columns) // _SCALING_ROWS + 1)
        used, scaling = _scaling(np.vstack([part.floats(some) for part in parts]) if parts else examples.columns[some])
        order, places = generator(key).permutation(len(examples.sizes)), _in_lanes(used)
        scales = single(_POINTWISE * examples.counts * np.reshape(pointwise, (-1, 1)))[order]
        if parts:
            inputs = _packed_inputs(parts, places, scaling, workers)
        else:
            inputs = np.split(_inputs(examples.columns, places, scaling), examples.sizes.cumsum()[:-1])
        offsets = (
            cls.linear(prior).log_odds(examples.columns, names) if prior else np.zeros(len(examples.columns), np.int8)
        )
        shuffled, inputs = examples._replace(columns=offsets).take(order), [inputs[at] for at in order.tolist()]
        lists = _Lists(inputs, shuffled, scales, shuffled.columns if prior else None)
        trained = workers.map(lambda member: _train(lists, epochs, units, generator(key, member)), range(members))
        networks, losses = zip(*trained, strict=True)
        return cls(tuple(names[at] for at in used), scaling, networks, dict(prior or {})), np.mean(losses, axis=0)

    def within(self, names: Sequence[str]) -> Self:
        """Return a ranker that needs only these features, and takes each of its others to be as usual."""
        is_kept = np.isin(self.features, names)
        features = tuple(name if kept else names[0] for name, kept in zip(self.features, is_kept, strict=True))
        return replace(
            self, features=features, scaling=self.scaling * np.pad(is_kept, (0, self.scaling.shape[1] - len(is_kept)))
        )

    def shrunk(self, share: float) -> Self:
        """Keep only a share of what the networks add to the prior."""
        factor = np.float32(share)
        networks = tuple(each._replace(last=factor * each.last, direct=factor * each.direct) for each in self.networks)
        return replace(self, networks=networks)

    def log_odds(self, columns: Array, names: tuple[str, ...], head: int = 0) -> Array:
        """Return the log-odds of each float32 row of the features `names`."""
        inputs = np.zeros((-(-len(columns) // TILE) * TILE, self.scaling.shape[1]), np.float32)
        if names and self.features:
            scale_inputs(columns, _places(self.features, names), self.scaling, inputs)
        odds = np.zeros(len(inputs), np.float32)
        for network in self.networks:
            lower, upper = (
                np.empty((TILE, len(bias)), np.float32) for bias in (network.first_bias, network.second_bias)
            )
            add_network(inputs, *network[:4], network.last[head], network.direct[head], lower, upper, odds)
            odds += network.bias[head]
        odds = odds[: len(columns)] / np.float32(len(self.networks) or 1)
        for name, weight in self.prior.items():
            odds += np.float32(weight) * columns[:, names.index(name)]
        return odds

    def mixed(self, other: Self, share: float) -> Self:
        """Return a ranker whose log-odds lie `share` of the way from this one's to the other's. Neither has a prior."""
        features, count = self.features + other.features, len(self.networks) + len(other.networks)
        scaling, networks = np.zeros((3, padded(max(len(features), 1))), np.float32), []
        for ranker, first, part in (self, 0, 1 - share), (other, len(self.features), share):
            used, weight = len(ranker.features), np.float32(part * count / len(ranker.networks))
            around = (first, scaling.shape[1] - first - used)
            scaling[:, first : first + used] = ranker.scaling[:, :used]
            networks += [
                network._replace(
                    first=np.pad(network.first[:used], (around, (0, 0))),
                    last=weight * network.last,
                    direct=weight * np.pad(network.direct[:, :used], ((0, 0), around)),
                    bias=weight * network.bias,
                )
                for network in ranker.networks
            ]
        return type(self)(features, scaling, tuple(networks))

    def check(self, heads: int) -> None:
        width = padded(max(len(self.features), 1))
        expect_array(self.scaling, "the ranker's scales", np.float32, (3, width))
        expect((self.networks or self.prior) and np.isfinite([*self.prior.values()]).all(), "the ranker")
        for network in self.networks:
            lower, upper = network.first_bias.size, network.second_bias.size
            expect(lower % (2 * LANES) == upper % (2 * LANES) == 0, "the ranker's weights")
            for array, shape in zip(network, Network.shapes(width, heads, lower, upper), strict=True):
                expect_array(array, "the ranker's weights", np.float32, shape)


@lru_cache(maxsize=64)
def _places(features: tuple[str, ...], names: tuple[str, ...]) -> Array:
    return _in_lanes(np.array([names.index(feature) for feature in features]))


def _in_lanes(places: Array) -> Array:
    return np.pad(places, (0, padded(max(len(places), 1)) - len(places))).astype(np.int32)


def floor_of(column: Array) -> float:
    """Return the size below which a column's values count linearly. A signed column is mostly noise near zero."""
    sizes = np.abs(column[column != 0])
    return max(float(np.quantile(sizes, 0.7 if column.min() < 0 else 0.05)), 1e-20) if len(sizes) else 1.0


def _log_scale(column: Array) -> tuple[float, float, float, float]:
    """Return a column's floor, and the mean, deviation and largest distance from the mean of its logarithms."""
    logs = np.copysign(np.log1p(np.abs(column) / (floor := floor_of(column))), column).astype(np.float64)
    return floor, logs.mean(), logs.std(), np.abs(logs - logs.mean()).max()


def _scaling(sample: Array) -> tuple[Array, Array]:
    floors, centres, spreads, reaches = np.array([_log_scale(np.ascontiguousarray(column)) for column in sample.T]).T
    _, firsts = np.unique(np.column_stack([centres, spreads]), axis=0, return_index=True)  # twins teach nothing more
    used = np.sort(firsts[spreads[firsts] > 1e-3])
    spreads = np.maximum(spreads, reaches / 6)  # or a rare column would always be clipped
    scaling = np.array([1 / floors[used], 1 / spreads[used], -centres[used] / spreads[used]])
    return used, single(np.pad(scaling, ((0, 0), (0, len(_in_lanes(used)) - len(used)))))


def _inputs(columns: Array, places: Array, scaling: Array) -> Array:
    inputs = np.empty((len(columns), len(places)), np.float32)
    scale_inputs(columns, places, scaling, inputs)
    return inputs


def _packed_inputs(parts: Sequence[Packed], places: Array, scaling: Array, workers: Workers) -> list[Array]:
    """Turn the parts' codes into int8 inputs where they stand, and return each request's."""

    def inputs(part: Packed) -> list[Array]:
        codes, table = part.examples.columns, np.rint(_inputs(part.levels, places, scaling) * _LEVELS).astype(np.int8)
        recode(codes, places, table.view(np.uint8))
        return np.split(codes.view(np.int8)[:, : len(places)], part.examples.sizes.cumsum()[:-1])

    return list(chain.from_iterable(workers.map(inputs, parts)))


class _Lists(NamedTuple):
    """The requests in the order of training."""

    inputs: list[Array]  # float32, or int8 in _LEVELS
    examples: Examples  # without their columns
    pointwise: Array
    offsets: Array | None  # each row's log-odds by the prior


def _train(lists: _Lists, epochs: int, units: tuple[int, int], rng: np.random.Generator) -> tuple[Network, Array]:
    """Minimise the loss by Adam, at a rate that falls to zero."""
    _, examples, pointwise, offsets = lists
    width, heads = lists.inputs[0].shape[1], examples.labels.shape[1]
    (weights, network), (gradient, slopes) = (Network.zeros(width, heads, units) for _ in range(2))
    network.first[:] = rng.normal(0, width**-0.5, network.first.shape)
    network.second[:] = rng.normal(0, units[0] ** -0.5, network.second.shape)
    network.last[:] = rng.normal(0, 0.05, network.last.shape)
    stood_for = examples.weights[:, None] * examples.counts.repeat(examples.sizes, axis=0)
    base = np.log(
        ((stood_for * examples.labels).sum(axis=0) + 0.5) / ((stood_for * (1 - examples.labels)).sum(axis=0) + 1)
    )
    if offsets is not None:  # start from the prior alone, at the level of the labels
        network.last[:] = 0
        base -= np.log(np.exp(offsets.clip(-30, 30)) @ stood_for / stood_for.sum(axis=0).clip(1e-30) + 1e-30)

    starts, moments = starts_of(examples.sizes), np.zeros((2, len(weights)), np.float32)
    batches = balanced_blocks(starts, int(np.clip(starts[-1] // _LEAST_BATCHES, *_BATCH)))
    epochs = max(epochs, min(_LEAST_STEPS // len(batches), 40))
    schedule = np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)])
    losses, base, ones = np.zeros(epochs), single(base), np.ones(starts[-1], np.float32)
    for step, batch in enumerate(batches[at] for at in schedule):
        rows = slice(starts[batch.start], starts[batch.stop])
        inputs = np.concatenate(lists.inputs[batch])
        inputs = inputs * np.float32(1 / _LEVELS) if inputs.dtype == np.int8 else inputs
        lower = inputs @ network.first
        lower += network.first_bias
        np.maximum(lower, 0, out=lower)
        upper = lower @ network.second
        upper += network.second_bias
        np.maximum(upper, 0, out=upper)
        odds = upper @ network.last.T + inputs @ network.direct.T + (network.bias + base)
        if offsets is not None:
            odds += offsets[rows, None]
        chances, errors = 1 / (1 + np.exp(-odds.clip(-30, 30))), np.empty_like(odds)
        losses[step // len(batches)] += list_errors(
            starts[batch.start : batch.stop + 1], chances, examples.labels[rows], examples.weights[rows],
            examples.groups[rows], pointwise[batch], errors,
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
    return Network(*(part.copy() for part in network)), losses / len(examples.sizes)
