"""The law of a FLIC with a size law: draw a size, then grow the basket by the softmax of the gains.

    P(S) = p(|S|) sum over the orders of S of prod_t q(item_t | the items before it, |S|)

Every factor is normalised, so there is no partition function, and a clique (items that nearly always
come together) is only as likely as the draw of its first item.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thali.baskets.queries.laws._growth import draw_columns, steer
from thali.baskets.queries.laws.growth import log_reach, next_items, stratified
from thali.baskets.queries.laws.law import log_mean, shares, with_given
from thali.baskets.queries.laws.sequences import Sequences
from thali.baskets.record.flic import Flic, without_zeros
from thali.errors import counted, warn
from thali.numerics.arrays import Array
from thali.numerics.rows import Ragged, Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.selection.top import top_n

_BLOCK_CELLS = 2**18
_WORK = 2**28  # chances computed for one answer
_LEAST_ROW = 512  # what a step costs in a small catalogue, counted in items
_LEAST_BASKETS = 64
_LEAST_EFFECTIVE = 25  # weighted baskets; with fewer, a chance can be off by more than 0.1
_CALIBRATION_ROUNDS = 12
_MOST_EXACT = 6  # items; the sum over orders takes a step for each subset
_WIDEST_BEAM = 256
_LEAST_SIGHTINGS = 5
_CLIQUE_PAIR_GAIN = 4  # nats
_FLATTENING = 0.2  # orders that keep a likely item for later weigh much, and must be drawn often enough
_HOPELESS = 10  # nats below the best set, at which larger sizes are given up
_SHRINKAGE = 5  # baskets of the middle size added to each item's


class SizedLaw:
    def __init__(self, flic: Flic) -> None:
        assert flic.log_size_law is not None
        self._flic, self._log_size_law = flic, flic.log_size_law
        self._n_items = len(flic.utilities)
        self._n_orders = int(np.clip(2**14 // self._n_items, 16, 256))
        self._columns = np.ascontiguousarray(flic.weights.T)
        self._ranks = flic.size_ranks().astype(np.float32)
        # In a basket of k items, an item's utility is its level plus its slope times the rank of k.
        self._levels, self._slopes = flic.utilities.copy(), np.zeros_like(flic.utilities)
        self._boosts = np.ones_like(flic.utilities)  # factors on the pair terms that lead to each item
        if flic.usage is not None:
            self._calibrate(*flic.usage)

    def at_size(self, size: int) -> Flic:
        """Return the record whose gains grow the baskets of one size."""
        flic = self._flic
        factors = self._boosts[flic.pairs.indices] * np.float32(flic.pair_scale(size))
        pairs = replace(flic.pairs, values=factors * flic.pairs.data)
        return Flic(self._utilities(np.array([size]))[0], flic.weights, flic.signs, pairs)

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        values, errors = self._log_size_law[sets.sizes], np.zeros(len(sets))
        for size in np.unique(sets.sizes).tolist():
            rows = np.flatnonzero(sets.sizes == size)
            members = np.sort(sets.take(rows).indices.reshape(len(rows), size), axis=1)
            exact = self.at_size(size) if size <= _MOST_EXACT else None
            steps = self._n_orders if exact is None else 2**size
            for part in blocks(len(rows), _BLOCK_CELLS // (steps * self._n_items)):
                if exact is not None:
                    values[rows[part]] += log_reach(exact, members[part], size)[:, -1]
                else:
                    estimates, errors[rows[part]] = self._over_some_orders(members[part])
                    values[rows[part]] += np.minimum(estimates, 0)
        return values, errors

    def marginals(self, given: Array) -> Array:
        return np.clip(self._moments(given, _WORK, generator(0), len(given))[0], 0, 1)

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        if len(given) and n:
            possible = np.arange(len(given), self._n_items + 1) if size is None else np.array([size])
            sizes, log_weights = self._sizes(possible, given, 4 * n, min(_WORK, n * _WORK // 100), rng)
        else:
            sizes = rng.choice(self._n_items + 1, n, p=shares(self._log_size_law)) if size is None else np.full(n, size)
            sizes, log_weights = np.sort(sizes)[::-1], np.zeros(n)
        pool: list[Array] = []
        for sets, logs, _ in self._grown(sizes, log_weights, given, rng):
            log_weights[len(pool) : len(pool) + len(sets)] = logs
            pool += sets
        chosen = np.arange(n)
        if len(given) and n:
            _warn_if_few(log_weights, min(4 * n, _LEAST_EFFECTIVE), "Stepwise sampling has no such limit")
            chosen = stratified(shares(log_weights), n, rng)
        return [np.setdiff1d(pool[at], given) for at in rng.permutation(chosen)]

    def best_set(self, size: int | None, given: Array) -> Array:
        best, best_value = given[:0], -np.inf
        for reached in range(len(given), self._n_items + 1) if size is None else [size]:
            if self._log_size_law[reached:].max() <= best_value:  # no set is likelier than its size
                break
            beam = self._beam(given, reached)
            finalists = beam[: max(_WORK // 16 // (self._n_orders * max(reached, 1) * self._n_items), 1)]
            values = self.log_prob(with_given(given, finalists))[0]
            if values.max() > best_value:
                best, best_value = finalists[values.argmax()], values.max()
            elif values.max() < best_value - _HOPELESS and reached >= self._log_size_law.argmax():
                break
        return best

    def _calibrate(self, counts: Array, rank_sums: Array, pair_gain_sums: Array) -> None:
        """Make each item as frequent as in the data, in baskets as large, and as often after its partners."""
        rng, wanted = generator(0), without_zeros(counts) / without_zeros(counts).sum()
        smallest = 0 if self._flic.log_alone is None else 2
        # Simulating much more than the data holds would only match its noise more closely.
        work = int(min(_WORK // 8, max(counts.sum(), 4096) * max(self._n_items, _LEAST_ROW)))
        # A pair gain is underestimated unless the simulation meets the item, and so its partners, several times.
        trust = np.clip(wanted * work / max(self._n_items, _LEAST_ROW) / _LEAST_SIGHTINGS - 1, 0, 1)
        # Completion splits the evidence among a clique's items, so one alone draws the rest too weakly. Elsewhere,
        # boosts cost more likelihood than they gain.
        real_pair_gains = np.maximum(pair_gain_sums, 0) / (counts + 0.5)
        trust *= real_pair_gains > _CLIQUE_PAIR_GAIN
        for done in range(_CALIBRATION_ROUNDS):
            found, ranks, pair_gains = self._moments(np.zeros(0, np.int32), work, rng, smallest, with_pair_gains=True)
            found += 1e-30
            # Steps shrink, to average the noise out. They are bounded: a rare clique is met too often or not at all.
            rate, leanings = min(1, 3 / (done + 2)), ranks / found
            tilts = rate * np.clip(2 * (rank_sums / (counts + _SHRINKAGE) - leanings), -1, 1)
            self._slopes += tilts
            smoothing, pair_gains = 1 + _SHRINKAGE / (counts + 0.5), np.maximum(pair_gains / found, 0)
            shortfalls = (real_pair_gains + smoothing) / (pair_gains + smoothing)
            boosts = np.clip(self._boosts * shortfalls ** (trust * rate / 2), 1, 4).astype(np.float32)
            self._levels -= np.clip((boosts - self._boosts) * pair_gains, 0, 1)
            self._boosts = boosts
            self._levels += rate * np.clip(np.log(wanted * found.sum() / found), -1.5, 1.5) - tilts * leanings

    def _moments(
        self, given: Array, work: int, rng: np.random.Generator, smallest: int, *, with_pair_gains: bool = False
    ) -> Array:
        """Estimate the mean usage of a basket that holds `given`: see `usage_in`. The first row is the marginals."""
        drawn = self._sizes(np.arange(smallest, self._n_items + 1), given, 0, work, rng)
        total, log_mass, all_weights = np.zeros((3, self._n_items)), -np.inf, []
        for sets, log_weights, tallies in self._grown(*drawn, given, rng, with_pair_gains):
            log_share, weights = np.logaddexp.reduce(log_weights), shares(log_weights)
            log_mass = np.logaddexp(log_mass, log_share)
            all_weights.append(log_weights)
            ranked = weights * self._ranks[list(map(len, sets))]
            parts = zip(np.array([weights, ranked, weights], np.float32), (tallies[0], *tallies), strict=True)
            total += ([np.einsum("i,ij->j", *part) for part in parts] - total) * np.exp(log_share - log_mass)
        if len(given):
            _warn_if_few(np.concatenate(all_weights), _LEAST_EFFECTIVE, "Use complete to rank what they lack")
        return total

    def _utilities(self, sizes: Array) -> Array:
        """Return the items' utilities in baskets of each size (sizes x items)."""
        utilities = self._levels + self._ranks[sizes, None] * self._slopes
        if self._flic.log_alone is not None:
            utilities[sizes == 1] = self._flic.log_alone
        return utilities

    def _start(self, sizes: Array) -> Sequences:
        return Sequences(self._flic, self._columns, self._utilities(sizes), self._boosts, sizes)

    def _beam(self, given: Array, size: int) -> Array:
        """Return the likeliest sets to grow after `given` up to a size, best first, adding up the ways to each."""
        gains, beam, values = self.at_size(size).gains, np.zeros((1, 0), np.int32), np.zeros(1)
        for added in range(1, size - len(given) + 1):
            width = int(np.clip(4 * _BLOCK_CELLS // self._n_items // added, 1, _WIDEST_BEAM))
            with np.errstate(divide="ignore"):
                logs = np.log(next_items(gains, with_given(given, beam))[0])
            logs += (values - values.max()).astype(np.float32)[:, None]
            ways = top_n(logs.reshape(1, -1), 4 * width).indices
            parents, items = np.divmod(ways, self._n_items)
            children = np.sort(np.column_stack([beam[parents], items]), axis=1)
            beam, places = np.unique(children, axis=0, return_inverse=True)
            values = np.full(len(beam), -np.inf)
            np.logaddexp.at(values, places.reshape(-1), logs[parents, items])
            kept = np.argsort(-values, kind="stable")[:width]
            beam, values = beam[kept], values[kept]
        return beam

    def _over_some_orders(self, members: Array) -> tuple[Array, Array]:
        """Estimate the log of the sum over each row's orders, drawing each next item among the row's own."""
        rng, size = generator(0), members.shape[1]
        repeated = np.repeat(members, self._n_orders, axis=0)
        rows, logs = np.arange(len(repeated)), np.zeros(len(repeated))
        baskets = self._start(np.full(len(rows), size))
        for _ in range(size):
            own = np.take_along_axis(baskets.chances(len(rows)), repeated, axis=1)
            flattened = own**_FLATTENING
            sums = flattened.sum(axis=1)
            # Every set gets the same draws, so that its answer does not depend on the batch.
            drawn = draw_columns(flattened, rows, np.tile(rng.random(self._n_orders), len(members)) * sums)
            logs += np.log(sums * (own[rows, drawn] / flattened[rows, drawn]))
            baskets.add(repeated[rows, drawn])
        by_set = logs.reshape(-1, self._n_orders)
        values, errors = log_mean(by_set)
        # Where one order outweighs the rest, the usual error stops at 1. The spread of the logs does not.
        spreads = by_set.var(axis=1, ddof=1)
        return values, np.maximum(errors, spreads / 2 / np.sqrt(self._n_orders + spreads))

    def _sizes(
        self, sizes: Array, given: Array, least: int, work: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw as many of these sizes as the work allows, largest first, with their log importance weights."""
        # A large basket is likelier to hold the given items.
        tilts = min(len(given), 1) * np.log(np.maximum(sizes, 1)) / 2
        chances = shares(self._log_size_law[sizes] + tilts)
        count = int(work / max(self._n_items, _LEAST_ROW) / max(float(chances @ sizes), 1))
        drawn = stratified(chances, max(count, least, _LEAST_BASKETS), rng)[::-1]
        return sizes[drawn], -tilts[drawn]

    def _grown(
        self, sizes: Array, log_weights: Array, given: Array, rng: np.random.Generator, with_pair_gains: bool = False
    ) -> Iterator[tuple[list[Array], Array, Array]]:
        """Grow baskets of falling sizes that hold `given`, in blocks.

        Yield the baskets, their log importance weights, and each item's chances summed over a basket's steps: an
        estimate of its marginal that is far steadier than whether it was drawn. Under those lie its pair gains.
        """
        partners = self._flic.pairs.take(given)
        partners = replace(partners, values=partners.data * self._boosts[given][partners.owners()])
        pair_gains = Ragged.of(partners.where(partners.data > 0))
        for part in blocks(len(sizes), _BLOCK_CELLS // self._n_items):
            wanted, logs = sizes[part], log_weights[part].copy()
            baskets = self._start(wanted)
            items = np.zeros((len(wanted), wanted[0]), np.int32)
            tallies = np.zeros((2, len(wanted), self._n_items), np.float32)
            missing = np.ones((len(wanted), len(given)), bool)
            scale = float(self._flic.pair_scale(wanted[len(wanted) // 2]))
            for step in range(wanted[0]):
                count = int((wanted > step).sum())
                chances, rows = baskets.chances(count), np.arange(count)
                steered = np.flatnonzero(missing[:count].any(axis=1))
                if len(steered):
                    natural = chances[steered]
                    chances[steered] = steer(
                        natural, given, missing[steered], wanted[steered] - step, pair_gains, scale
                    )
                drawn = items[:count, step] = draw_columns(chances, rows, rng.random(count))
                if len(steered):
                    logs[steered] += np.log(natural[rows[: len(steered)], drawn[steered]])
                    logs[steered] -= np.log(chances[steered, drawn[steered]])
                    missing[:count] &= drawn[:, None] != given
                    # The weight depends on a steered draw, so the draw counts, not its chances.
                    chances[steered] = 0
                    chances[steered, drawn[steered]] = 1
                tallies[0, :count] += chances
                if with_pair_gains:
                    tallies[1, :count] += chances * baskets.pair_gains[:count]
                baskets.add(drawn)
            yield [row[:size] for row, size in zip(items, wanted, strict=True)], logs, tallies


def _warn_if_few(log_weights: Array, least: int, remedy: str) -> None:
    if (effective := 1 / (shares(log_weights) ** 2).sum()) < least:
        few = counted(max(int(effective), 1), "simulated basket")
        warn(f"The given items are rare, or rare together, so this answer rests on about {few} and is rough. {remedy}.")
