"""Fitting FLIC by the completion likelihood, in rounds.

In a round, each replica starts from the same parameters and takes AdaGrad steps on its own stretch of a shard; then
the replicas merge. The model is a running average of the rounds' results.
"""

import math
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from thali.baskets._completion import (
    FIELDS,
    MOST_DRAWS,
    POOL_SHARE,
    TERM,
    TERM_SQUARES,
    UTILITY,
    UTILITY_SQUARES,
    WEIGHT_SQUARES,
    Layout,
    Parameters,
    Scratch,
    Steps,
    descend,
)
from thali.baskets.corpus import Corpus
from thali.baskets.flic import Flic
from thali.baskets.pair_terms import PairTerms
from thali.model.run import Run
from thali.numerics.arrays import Array, Rows, aligned_zeros
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import balanced_blocks, blocks

_STAGE = "FLIC"
_STEPS = Steps(0.1, 0.1, 1.0)
_DAMPING = 0.3
_A0, _AT, _W0, _LT, _LW, _SUB, _TOL, _SP, _PW, _AVG = 1.0, 0.3, 0.05, 0.25, 0.5, 0.25, 0.002, 0.5, 1.5, 0.5
_WIDTH = 32
_DRAWS = (24.0, 2.0, 0.5)
_MOST_EPOCHS = 60
_SMALL = 200_000  # entries


class _Stretch(NamedTuple):
    shard: int
    first: int
    last: int


@dataclass
class _State:
    parameters: Parameters
    average: Parameters
    losses: list[float]  # on the validation baskets, after each epoch
    epoch: int = 0
    round: int = 0
    last_epoch: int = -1  # set once the validation loss stops falling


def train_flic(corpus: Corpus, run: Run) -> Flic:
    """Train until the loss on a few held-out baskets stops falling, and then a little more with those included."""
    return _Trainer(corpus, run).train()


class _Trainer:
    def __init__(self, corpus: Corpus, run: Run) -> None:
        self.corpus, self.run, self.executor = corpus, run, corpus.executor
        self.small = corpus.n_entries < _SMALL
        self.terms = PairTerms.of(corpus.partners)
        self.layout, self.start = _start(corpus, self.terms, run.seed)
        self.shared_layout = self.executor.share(self.layout)
        self.lengths = self.executor.map(len, [(pieces,) for pieces in corpus.pieces])
        share = min(0.05, 30_000 / corpus.n_entries)
        self.held_out = [int(share * length) for length in self.lengths]
        sizes = np.arange(1.0, len(corpus.census.sizes))
        self.importance = corpus.census.sizes[1:] @ sizes ** (1 - _SP) / corpus.n_entries
        self.term_ridges = _LT * self.importance * self.terms.ties**-_PW
        self.replicas = 1 if self.small else min(self.executor.count, 8)

    def train(self) -> Flic:
        run = self.run
        state = run.resume(_STAGE, _State) or _State(self.start, _copy(self.start), [])
        while state.epoch != state.last_epoch:
            rounds = self._rounds(state)
            with run.stage(f"Training, epoch {state.epoch + 1}", len(rounds) - state.round) as advance:
                while state.round < len(rounds):
                    self._take_round(state, rounds[state.round], len(rounds))
                    state.round += 1
                    run.keep(_STAGE, state)
                    advance(1)
            state.epoch, state.round = state.epoch + 1, 0
            if state.last_epoch < 0:
                self._validate(state)
        run.keep(_STAGE, state, done=True)
        run.fact("epochs", state.epoch)
        return self._record(state.average)

    def _rounds(self, state: _State) -> list[list[_Stretch]]:
        entries = max(50_000, sum(array.size for array in state.parameters) // 4)
        n_rounds = max(4, self.corpus.n_entries // (entries * self.replicas))
        each = math.ceil(n_rounds * self.replicas / len(self.lengths))
        stretches = []
        for shard, length in enumerate(self.lengths):
            cuts = np.linspace(self.held_out[shard] * (state.last_epoch < 0), length, each + 1).astype(int).tolist()
            stretches += [_Stretch(shard, first, last) for first, last in zip(cuts, cuts[1:]) if first < last]
        stretches = [stretches[at] for at in generator(self.run.seed, 3, state.epoch).permutation(len(stretches))]
        return [stretches[block] for block in blocks(len(stretches), self.replicas)]

    def _take_round(self, state: _State, stretches: list[_Stretch], n_rounds: int) -> None:
        shared = self.executor.share(state.parameters)
        tasks = [
            (
                self.corpus.pieces[stretch.shard],
                stretch,
                shared,
                self.shared_layout,
                _STEPS,
                key_of(self.run.seed, 4, state.epoch, *stretch),
                self.executor.interrupted,
            )
            for stretch in stretches
        ]
        table, terms = _merged(state.parameters, self.executor.map(_train_replica, tasks))
        terms = (terms + np.take(terms, self.terms.mirrors, axis=0)) / 2
        terms[:, TERM] /= 1 + _STEPS.term / n_rounds * self.term_ridges / np.sqrt(terms[:, TERM_SQUARES])
        table[:, FIELDS:] /= 1 + _STEPS.weight / n_rounds * _LW / np.sqrt(table[:, [WEIGHT_SQUARES]])
        state.parameters = Parameters(table, terms)
        rate = min(1, 1 / (_AVG * (state.epoch * n_rounds + state.round) / 2 + 1))
        for average, latest in zip(state.average, state.parameters, strict=True):
            average += np.float32(rate) * (latest - average)

    def _validate(self, state: _State) -> None:
        shared = self.executor.share(state.average)
        tasks = [
            (pieces, count, shared, self.shared_layout, key_of(self.run.seed, 5))
            for pieces, count in zip(self.corpus.pieces, self.held_out, strict=True)
        ]
        loss, weight = np.sum(self.executor.map(_validation_loss, tasks), axis=0)
        state.losses.append(float(loss / max(weight, 1)))
        self.run.trace("validation loss", state.epoch, state.losses[-1])
        patience = 4 if self.small else 1
        stalled = len(state.losses) > patience and state.losses[-1] > state.losses[-1 - patience] - _TOL * (
            1 if self.small else 10
        )
        if stalled or state.epoch >= _MOST_EPOCHS:
            state.last_epoch = state.epoch + max(1, state.epoch // 3)

    def _record(self, parameters: Parameters) -> Flic:
        table, signs, pairs = parameters.table[:-1], self.layout.signs, self.terms.pairs
        padding = (0, FIELDS)
        return Flic(
            table[:, UTILITY].copy(),
            np.pad(table[:, FIELDS:], ((0, 0), padding)),
            np.pad(signs[FIELDS:], padding),
            Rows.from_pairs(pairs.owners(), pairs.indices, len(pairs), parameters.terms[:, TERM]),
            _DAMPING,
            log_size_law(self.corpus.census.sizes),
        )


def log_size_law(counts: Array) -> Array:
    """Smooth the counts of sizes. Sizes seen once say how much to set aside for a geometric law over all of them."""
    sizes = np.arange(len(counts))
    spread = -sizes / np.flatnonzero(counts).mean()
    spread[0] = -15  # no basket is empty
    spread += np.log(1 + (counts == 1).sum()) - np.logaddexp.reduce(spread)
    law = np.logaddexp(np.where(counts > 0, np.log(np.maximum(counts, 1)), -np.inf), spread)
    return law - np.logaddexp.reduce(law)


def _start(corpus: Corpus, terms: PairTerms, seed: int) -> tuple[Layout, Parameters]:
    rng, counts, n_items = generator(seed, 2), corpus.census.items, corpus.n_items
    width = _WIDTH
    signs = np.zeros(width, np.float32)
    signs[FIELDS:] = np.where(np.arange(width - FIELDS) < _SUB * (width - FIELDS), 1, -1)
    shares = (counts + 0.5) ** 0.75
    repeats = np.ceil(shares / shares.sum() * max(8 * n_items, 1 << 16)).astype(np.int64)
    pool = rng.permutation(np.repeat(np.arange(n_items, dtype=np.int32), repeats))

    table = np.ones((n_items + 1, width), np.float32)
    table[:, [UTILITY_SQUARES, WEIGHT_SQUARES]] = _A0
    table[:-1, UTILITY] = np.log((counts + 0.5) / counts.sum())
    table[:-1, POOL_SHARE] = repeats / len(pool)
    table[:, FIELDS:] = rng.uniform(0, _W0, (n_items + 1, width - FIELDS))
    draws = (_DRAWS[0] * (4 if corpus.n_entries < _SMALL else 1), *_DRAWS[1:])
    layout = Layout(
        signs, terms.pairs.starts, terms.pairs.indices, np.append(pool, pool[:MOST_DRAWS]), _DAMPING, *draws, _SP
    )
    return layout, Parameters(table, np.stack([terms.starts, _AT / terms.ties**2], axis=1, dtype=np.float32))


def _copy(parameters: Parameters) -> Parameters:
    table = aligned_zeros(parameters.table.shape)
    table[:] = parameters.table
    return Parameters(table, parameters.terms.copy())


def _train_replica(
    pieces: Rows,
    stretch: _Stretch,
    start: Parameters,
    layout: Layout,
    steps: Steps,
    key: int,
    interrupted: Event | None,
) -> Parameters:
    parameters, scratch = _copy(start), Scratch.of(start.table)
    order = stretch.first + generator(key).permutation(stretch.last - stretch.first)
    mean_size = (pieces.starts[stretch.last] - pieces.starts[stretch.first]) // len(order)
    for block in blocks(len(order), 100_000 // mean_size):
        if interrupted is not None and interrupted.is_set():
            break
        descend(parameters, layout, scratch, steps, pieces.starts, pieces.indices, order[block], key ^ block.start)
    return parameters


def _validation_loss(pieces: Rows, count: int, parameters: Parameters, layout: Layout, key: int) -> tuple[float, float]:
    scratch = Scratch.of(parameters.table)
    loss = descend(
        parameters, layout, scratch, Steps(0.0, 0.0, 0.0), pieces.starts, pieces.indices, np.arange(count), key
    )
    return loss, (np.diff(pieces.starts[: count + 1]) ** (1 - _SP)).sum()


def _merged(start: Parameters, replicas: list[Parameters]) -> Parameters:
    if len(replicas) == 1:
        return replicas[0]
    table, terms = merged = _moves(start, replicas)
    for moves, side, squares, step in (
        (table[:, UTILITY : UTILITY + 1], 0, UTILITY_SQUARES, _STEPS.utility * _C[0]),
        (table[:, FIELDS:], 0, WEIGHT_SQUARES, _STEPS.weight * _C[1]),
        (terms[:, TERM : TERM + 1], 1, TERM_SQUARES, _STEPS.term * _C[2]),
    ):
        before = np.sqrt(start[side][:, squares])
        efforts = [2 * step * (np.sqrt(replica[side][:, squares]) - before) + 1e-9 for replica in replicas]
        together = sum(efforts)
        moves *= (together / (1 + together) / sum(effort / (1 + effort) for effort in efforts))[:, None]
    table += start.table
    terms += start.terms
    np.maximum(table[:, FIELDS:], 0, out=table[:, FIELDS:])
    return merged


_C = (4, 28, 4)


def _moves(start, replicas):
    return Parameters(*(sum(replica[side] - start[side] for replica in replicas) for side in (0, 1)))
