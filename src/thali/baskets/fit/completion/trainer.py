"""Fitting FLIC by the completion likelihood, in rounds.

In a round, replicas start from the same parameters, each trains on its own stretch of a shard, and they merge. The
model is a running average of the rounds' results. Training goes on until the loss on a few held-out baskets stops
falling. The ranker is then fitted on those, and training goes on a little longer with them included.
"""

import math
import time
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from thali.baskets.features.cooccurrence import find_neighbours
from thali.baskets.features.engine import PRIOR
from thali.baskets.features.popularity import joint_sales
from thali.baskets.fit.completion._kernels import (
    FIELDS,
    MOST_DRAWS,
    PAIR_DAMPING,
    POOL_SHARE,
    SIZE_POWER,
    TERM,
    TERM_SQUARES,
    TERM_STEP,
    UTILITY,
    WEIGHT_SQUARES,
    WEIGHT_STEP,
    FlicLayout,
    FlicParameters,
)
from thali.baskets.fit.completion.pair_terms import PairTerms
from thali.baskets.fit.completion.ranking import HeldOut, fit_ranker
from thali.baskets.fit.completion.replicas import Stretch, copied, held_out_loss, merged, train_replica
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.completion import Completion
from thali.baskets.record.flic import Flic
from thali.cluster.executors import OnCluster
from thali.engine.ranker import Ranker
from thali.features.content import Content
from thali.features.relations.pair_counts import DAMPED
from thali.model.run import Run
from thali.numerics.rows import Rows
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_TERM_RIDGE = 0.2
_WEIGHT_RIDGE = 5.0
_HELD_OUT_SHARES, _LONG_BASKET = (0.05, 0.15), 22  # the ranker has most to learn where baskets are long
_MOST_HELD_OUT = 3000  # baskets
_MOST_EPOCHS = 36
_WORTHWHILE_GAIN = 0.3  # the fall in loss that pays for another epoch over a million entries or more
_MOST_REPLICAS = 16
_LEAST_STRETCH = 50_000  # entries
_LEAST_ROUNDS = 4  # in an epoch
_SMALL = 100_000  # entries; below this, the held-out loss is noisy


@dataclass
class _FlicState:
    parameters: FlicParameters
    average: FlicParameters
    losses: list[float]  # on the held-out baskets, after each epoch
    ranker: Ranker
    epoch: int = 0
    round: int = 0
    last_epoch: int | None = None  # known once the loss stops falling

    def is_done(self) -> bool:
        return self.epoch == self.last_epoch


def train_completion(corpus: Corpus, content: Content | None, run: Run) -> tuple[Flic, Completion]:
    corpus.note_lone_items()
    return _FlicTrainer(corpus, content, run).train()


class _FlicTrainer:
    def __init__(self, corpus: Corpus, content: Content | None, run: Run) -> None:
        self.corpus, self.run, self.executor = corpus, run, corpus.executor
        self.content, self.neighbours = content, find_neighbours(corpus.pair_counts, run.workers)
        counts = corpus.pair_counts.sums.baskets
        self.counts, self.n_entries = joint_sales(corpus.pair_counts.sums), max(int(counts.sum(dtype=np.float64)), 1)
        # A cluster's size may change during a fit, so there the data alone decides.
        side_by_side = len(corpus.shards) if isinstance(self.executor, OnCluster) else self.executor.count
        self.n_replicas = max(1, min(side_by_side, _MOST_REPLICAS, self.n_entries // _LEAST_STRETCH))
        self.n_taken = 0  # rounds, in this process
        self.width = 32 if self.n_entries >= 20 * np.count_nonzero(counts) else 16

        n_baskets, (least, most) = max(corpus.census.sizes[2:].sum(), 1), _HELD_OUT_SHARES
        share = min(max(most * self.n_entries / n_baskets / _LONG_BASKET, least), most, _MOST_HELD_OUT / n_baskets)
        self.lengths, heads = zip(*self.executor.map(_head, [(pieces, share) for pieces in corpus.pieces]), strict=True)
        self.n_held_out = [len(head) for head in heads]
        self.held_out = HeldOut(Rows.stacked(heads), corpus.pair_counts)
        self.terms = PairTerms.of(corpus.partners, self.held_out.at(corpus.partners.pairs)[:, DAMPED], 1 - share)

        self.n_values = corpus.n_items * self.width + 2 * len(self.terms.strengths)
        run.need(4 * self.n_values * (self.n_replicas + 6))
        self.layout = self._layout()
        self.shared_layout = self.executor.share(self.layout)
        # The ridge keeps its ratio to the likelihood, in which the items of large baskets count for less.
        sizes = np.arange(2, min(corpus.largest, corpus.n_items) + 1)
        importance = corpus.census.sizes[sizes] @ sizes ** (1 - SIZE_POWER) / self.n_entries
        self.term_ridges = float(_TERM_RIDGE * importance) * self.terms.strengths**-1.5

    def train(self) -> tuple[Flic, Completion]:
        run, started = self.run, time.perf_counter()
        state = run.iterate("Training", _FlicState, self._first_state, self._advance, until=_FlicState.is_done)
        if isinstance(self.executor, OnCluster) and self.n_taken:
            # Each replica gets the parameters and sends them back; shards and the layout stay on the nodes.
            n_bytes = self.n_replicas * 2 * sum(array.nbytes for array in state.parameters)
            run.fact("rounds", self.n_taken)
            run.fact("bytes a round", f"{n_bytes:,}")
            run.fact("seconds a round", (time.perf_counter() - started) / self.n_taken)
        return self._record(state)

    def _advance(self, state: _FlicState, _: int) -> None:
        rounds = self._rounds(state)
        self._take_round(state, rounds[state.round], len(rounds))
        state.round, self.n_taken = state.round + 1, self.n_taken + 1
        if state.round == len(rounds):
            state.epoch, state.round = state.epoch + 1, 0
            if state.last_epoch is None:
                self._validate(state)

    def _record(self, state: _FlicState) -> tuple[Flic, Completion]:
        run, signs = self.run, self.layout.signs
        run.fact("dimensions", f"{(signs > 0).sum()} substitute, {(signs < 0).sum()} complement")
        run.fact("pair terms", f"{len(self.terms.strengths) // 2:,}")
        run.fact("epochs", state.epoch)
        is_used = any(name.startswith(Content.name) for name in state.ranker.features)
        return self._flic(state), Completion(self.neighbours, state.ranker, self.content if is_used else None)

    def _flic(self, state: _FlicState) -> Flic:
        table, signs = state.average.table[:-1], self.layout.signs
        return Flic(
            utilities=table[:, UTILITY].copy(),
            weights=np.pad(table[:, FIELDS:], ((0, 0), (0, FIELDS))),
            signs=np.pad(signs[FIELDS:], (0, FIELDS)),
            pairs=self.terms.finished(state.average.terms[:, TERM]),
            pair_damping=PAIR_DAMPING,
        )

    def _layout(self) -> FlicLayout:
        signs = np.zeros(self.width, np.float32)
        signs[FIELDS:] = np.where(np.arange(self.width - FIELDS) % 4 == 0, 1, -1)
        shares = self.counts**0.75
        repeats = np.ceil(shares / shares.sum() * max(8 * len(shares), 1 << 16)).astype(np.int64)
        pool = generator(self.run.seed, 2).permutation(np.repeat(np.arange(len(shares), dtype=np.int32), repeats))
        least_draws = min(max(20_000_000 // self.n_entries, 16), 64)  # small data can afford more negatives
        pairs = self.terms.pairs
        return FlicLayout(signs, pairs.starts, pairs.indices, np.append(pool, pool[:MOST_DRAWS]), least_draws)

    def _first_state(self) -> _FlicState:
        counts, pool = self.counts, self.layout.pool[:-MOST_DRAWS]
        table = np.ones((len(counts) + 1, self.width), np.float32)
        table[:-1, UTILITY] = np.log(counts / counts.sum())
        table[:-1, POOL_SHARE] = np.bincount(pool) / len(pool)
        table[:, FIELDS:] = generator(self.run.seed, 6).uniform(0, 0.05, table[:, FIELDS:].shape)
        # Starting a weak pair's squared gradients high keeps its steps short.
        terms = np.stack([self.terms.first_values, 0.3 / self.terms.strengths**2], axis=1, dtype=np.float32)
        parameters, last_epoch = FlicParameters(table, terms), None if sum(self.lengths) else 0
        return _FlicState(parameters, copied(parameters), [], Ranker.linear(PRIOR), last_epoch=last_epoch)

    def _rounds(self, state: _FlicState) -> list[list[Stretch]]:
        """Deal an epoch's baskets into rounds, long enough that merging costs little beside training."""
        stretch_entries = max(_LEAST_STRETCH, self.n_values // 8)
        n_stretches = max(_LEAST_ROUNDS * self.n_replicas, self.n_entries // stretch_entries)
        stretches = []
        for shard, (length, n_held_out) in enumerate(zip(self.lengths, self.n_held_out, strict=True)):
            count = math.ceil(n_stretches * length / sum(self.lengths))
            cuts = np.linspace(n_held_out if state.last_epoch is None else 0, length, count + 1).astype(int).tolist()
            stretches += [Stretch(shard, first, last) for first, last in pairwise(cuts) if first < last]
        stretches = [stretches[at] for at in generator(self.run.seed, 3, state.epoch).permutation(len(stretches))]
        return [stretches[block] for block in blocks(len(stretches), self.n_replicas)]

    def _take_round(self, state: _FlicState, stretches: list[Stretch], n_rounds: int) -> None:
        executor, start = self.executor, self.executor.share(state.parameters)
        keys = [key_of(self.run.seed, 4, state.epoch, *stretch) for stretch in stretches]
        tasks = [
            (self.corpus.pieces[stretch.shard], stretch, start, self.shared_layout, key, executor.interrupted)
            for stretch, key in zip(stretches, keys, strict=True)
        ]
        table, terms = state.parameters = merged(state.parameters, executor.map(train_replica, tasks))
        terms += np.take(terms, self.terms.mirrors, axis=0)
        terms /= 2
        terms[:, TERM] /= 1 + TERM_STEP / n_rounds * self.term_ridges / np.sqrt(terms[:, TERM_SQUARES])
        table[:, FIELDS:] /= 1 + WEIGHT_STEP / n_rounds * _WEIGHT_RIDGE / np.sqrt(table[:, [WEIGHT_SQUARES]])
        rate = 4 / (4 + state.epoch * n_rounds + state.round)  # mostly the last quarter of the rounds
        for average, latest in zip(state.average, state.parameters, strict=True):
            average += rate * (latest - average)

    def _validate(self, state: _FlicState) -> None:
        baskets = self.held_out.baskets
        state.losses.append(held_out_loss(baskets, state.average, self.layout, key_of(self.run.seed, 5)))
        self.run.trace("validation loss", state.epoch, state.losses[-1])
        # The dearer an epoch is, the more it has to gain.
        span = 4 if self.n_entries < _SMALL else 1
        worthwhile = span * _WORTHWHILE_GAIN * min(self.n_entries / 1_000_000, 1) ** 4
        stalled = len(state.losses) > span and state.losses[-1 - span] - state.losses[-1] < worthwhile
        if stalled or state.epoch == _MOST_EPOCHS:
            state.last_epoch = state.epoch + max(1, state.epoch // 3)
            flic = self._flic(state)
            state.ranker = fit_ranker(flic, self.neighbours, self.content, self.held_out, state.epoch, self.run)


def _head(pieces: Rows, share: float) -> tuple[int, Rows]:
    return len(pieces), pieces.take(np.arange(int(share * len(pieces))))
