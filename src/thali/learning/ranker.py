"""A small network that turns a pair's evidence into the log-odds of its link."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.learning._dense import WIDE, apply_network
from thali.numerics.arrays import Array, expect, expect_array

_BATCH = 512
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 8, 400, 3000
_RATE = 0.01
_PRIOR = 3.0  # the precision of a normal prior on each weight
_MOST_SPREADS = 6.0  # inputs are clipped to this many deviations, so that a far-out pair cannot run away
_SCALING_ROWS = 20_000


class Examples(NamedTuple):
    """Sampled pairs. An offset is the log of how much likelier the pair was to be sampled as a link than otherwise."""

    columns: Array
    linked: Array
    offsets: Array
    origins: Array

    def take(self, rows: Array) -> "Examples":
        return Examples(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class Ranker:
    """Each column is put on a log scale above its floor and standardised. One hidden layer and a linear term follow."""

    floors: Array
    centres: Array
    spreads: Array
    hidden: Array  # (columns + 1) x WIDE; the last input is the constant 1
    output: Array
    direct: Array

    @classmethod
    def fit(cls, examples: Examples, rng: np.random.Generator, *, effort: float = 1.0) -> Self:
        """Maximise the penalised likelihood by Adam, at a rate that falls to zero. `effort` scales the steps."""
        examples = examples.take(rng.permutation(len(examples.linked)))
        sample = examples.columns[:_SCALING_ROWS]
        floors = np.array([floor_of(column) for column in sample.T], np.float32)
        logs = log_scale(sample, floors)
        centres, spreads = logs.mean(axis=0), logs.std(axis=0)
        spreads = np.where(spreads > 1e-4, spreads, np.float32(1e9))  # a constant column taught nothing: mute it

        width = len(floors) + 1
        weights, gradient, momentum, variance = np.zeros((4, (width + 1) * WIDE + width), np.float32)
        ranker = cls(floors, centres, spreads, *_layers(weights, width))
        ranker.hidden[:] = rng.normal(0, width**-0.5, ranker.hidden.shape)
        ranker.output[:] = rng.normal(0, 0.1, WIDE)
        ranker.direct[-1] = np.log(examples.linked.mean()) - examples.offsets.mean()
        inputs = ranker._inputs(examples.columns)
        decay = np.full(len(weights), _PRIOR / len(inputs), np.float32)
        decay[-1] = 0

        to_hidden, to_output, to_direct = _layers(gradient, width)
        size = min(_BATCH, len(inputs))
        n_steps = int(effort * np.clip(_EPOCHS * len(inputs) // size, _LEAST_STEPS, _MOST_STEPS))
        for step, first in enumerate(np.arange(n_steps) * size % (len(inputs) - size + 1)):
            rows = slice(first, first + size)
            batch = inputs[rows]
            units = np.maximum(batch @ ranker.hidden, 0)
            odds = units @ ranker.output + batch @ ranker.direct + examples.offsets[rows]
            errors = ((np.tanh(odds / 2) + 1) / 2 - examples.linked[rows]) / size
            to_hidden[:] = (batch.T * errors) @ (units > 0).astype(np.float32) * ranker.output
            to_output[:], to_direct[:] = errors @ units, errors @ batch
            gradient += decay * weights
            momentum += 0.1 * (gradient - momentum)
            variance += max(0.01, 1 / (step + 1)) * (gradient**2 - variance)
            weights -= _RATE * (1 - step / n_steps) * momentum / (np.sqrt(variance) + 1e-6)
        weights[np.abs(weights) < 1e-12] = 0  # unused units decay to subnormal numbers, which are slow
        return ranker

    def scores(self, columns: Array) -> Array:
        scores = np.empty(len(columns), np.float32)
        apply_network(self._inputs(columns), self.hidden, self.output, self.direct, scores)
        return scores

    def losses(self, examples: Examples) -> Array:
        """Return each example's negative log-likelihood."""
        odds = self.scores(examples.columns) + examples.offsets
        return np.logaddexp(0, np.where(examples.linked, -odds, odds))

    def _inputs(self, columns: Array) -> Array:
        logs = log_scale(columns, self.floors)
        logs -= self.centres
        logs /= self.spreads
        inputs = np.ones((len(columns), len(self.floors) + 1), np.float32)
        np.clip(logs, -_MOST_SPREADS, _MOST_SPREADS, out=inputs[:, :-1])
        return inputs

    def check(self, n_columns: int) -> None:
        for array in (self.floors, self.centres, self.spreads):
            expect_array(array, "the ranker's scales", np.float32, (n_columns,))
        expect(self.floors.min() > 0 and self.spreads.min() > 0, "the ranker's scales")
        expect_array(self.hidden, "the ranker's weights", np.float32, (n_columns + 1, WIDE))
        expect_array(self.output, "the ranker's weights", np.float32, (WIDE,))
        expect_array(self.direct, "the ranker's weights", np.float32, (n_columns + 1,))


def _layers(weights: Array, width: int) -> tuple[Array, Array, Array]:
    """View one flat array as the hidden, output and direct weights."""
    return weights[: width * WIDE].reshape(width, WIDE), weights[width * WIDE : -width], weights[-width:]


def floor_of(column: Array) -> float:
    """Return the size below which a column's values count linearly. A signed column is mostly noise near zero."""
    sizes = np.abs(column[column != 0])
    return max(float(np.quantile(sizes, 0.7 if column.min() < 0 else 0.05)), 1e-20) if len(sizes) else 1.0


def log_scale(columns: Array, floors: Array) -> Array:
    logs = np.abs(columns)
    logs /= floors
    logs += 1
    return np.copysign(np.log(logs, out=logs), columns, out=logs)
