"""`BasketModel`'s distribution of whole baskets: a mixture of junction trees, in which inference is exact.

A basket is one item alone, or comes from a segment's tree, restricted to baskets of two or more items.
"""

from collections.abc import Iterator

import numpy as np

from thali.baskets.queries.distributions._trees import add_marginals, addition_ratios, condition, draw, log_ratios
from thali.baskets.queries.distributions.base import shares
from thali.baskets.queries.distributions.calibration import calibrated
from thali.baskets.queries.distributions.growth import complete_stepwise
from thali.baskets.queries.distributions.search import SetSearch
from thali.baskets.record.joint import JointCounts
from thali.errors import warn
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows
from thali.numerics.streams import generator

_EMPTY = 1e-7  # baskets; real ones are never empty
_TILT_STEPS = 24
_TRIES, _SPARE_TRIES = 200, 20_000  # draws for each basket of a wanted size, and in all
_STARTS = 32  # random baskets from which the likeliest is sought


class MixtureDistribution:
    def __init__(self, counts: JointCounts) -> None:
        self._trees, log_empty, singles = calibrated(counts)
        self._n_items, self._n_segments = singles.shape
        kept = 1 - np.exp(log_empty) * (1 + singles.sum(axis=0))
        baskets = counts.segments.baskets if self._n_items > 1 else np.full(self._n_segments, 1e-100)
        total = baskets.sum() + counts.alone.sum() + _EMPTY
        self._alone, self._empty = counts.alone / total, _EMPTY / total
        # A tree's probabilities times its weight are the mixture's, for baskets of two or more items.
        self._log_weights = np.log(baskets / total / np.maximum(kept, 1e-12))
        self._log_empty = log_empty + self._log_weights
        self._singles = singles

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        return self.log_weights(sets), np.zeros(len(sets))

    def log_weights(self, sets: Rows) -> Array:
        values = np.logaddexp.reduce(self._by_segment(sets), axis=1)
        values[sets.sizes == 0] = np.log(self._empty)
        values[sets.sizes == 1] = np.log(self._alone[sets.indices[sets.starts[:-1][sets.sizes == 1]]])
        return values

    def gains(self, contexts: Rows) -> Array:
        """Return log P(context + item) - log P(context) (contexts x items). Those of its own items mean nothing."""
        gains, ratios = np.empty((len(contexts), self._n_items), np.float32), np.empty(self._singles.shape)
        for row, (logs, own) in enumerate(zip(self._by_segment(contexts), self.log_weights(contexts), strict=True)):
            if len(contexts[row]):
                addition_ratios(self._trees, self._marked(contexts[row]), ratios)
                gains[row] = np.log(ratios @ np.exp(logs - logs.max()) + 1e-300) + logs.max() - own
            else:
                gains[row] = np.log(self._alone) - own
        return gains

    def marginals(self, given: Array) -> Array:
        marginals, log_total = np.zeros(self._n_items), -np.inf
        families = np.empty((self._n_items, 2 * self._trees.factors.shape[1]))
        for log_weight, chances in self._conditioned(given):
            marginals *= np.exp(log_total - (log_total := np.logaddexp(log_total, log_weight)))
            add_marginals(self._trees, chances, np.exp(log_weight - log_total), families, marginals)
        if len(given) < 2:  # the trees' own baskets of no or one item give way to the real ones
            change = self._alone - self._singles @ np.exp(self._log_empty)
            added = change[given[0]] if len(given) else change.sum() + self._empty - np.exp(self._log_empty).sum()
            marginals = (marginals * np.exp(log_total) + change * (not len(given))) / (np.exp(log_total) + added)
        return np.clip(marginals, 0, 1)

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        if size == len(given) or not n:
            return [given[:0]] * n
        if size == 1:
            return list(self._lone_items(n, rng))
        found = self._of_any_size(n, given, rng) if size is None else self._of_size(n, size, given, rng)
        return [np.setdiff1d(found[at], given) for at in rng.permutation(len(found))[:n]]

    def best_set(self, size: int | None, given: Array) -> Array:
        search = SetSearch(self.gains, self.log_weights, given)
        if size is not None:
            return search.best(size)
        # Adding one item at a time would stop short of a kit, whose parts are unlikely without each other.
        drawn = max(self.sample(_STARTS, None, given, generator(0)), key=search.value)
        return max(search.best(None), search.improved(drawn, resize=True), key=search.value)

    def _marked(self, items: Array) -> Array:
        holds = np.zeros(self._n_items + 1, np.uint8)
        holds[items] = 1
        return holds

    def _by_segment(self, sets: Rows) -> Array:
        """Return the log of each tree's weighted probability of each set (sets x segments)."""
        logs = np.tile(self._log_empty, (len(sets), 1))
        for row in range(len(sets)):
            stop_if_cancelled()
            log_ratios(self._trees, self._marked(sets[row]), logs[row])
        return logs

    def _conditioned(
        self, given: Array, segments: Array | None = None, log_tilts: Array | None = None
    ) -> Iterator[tuple[float, Array]]:
        """Yield each segment's log weight of the baskets that hold `given`, and its chances (items x states) in them.

        A tilt multiplies a basket's weight for each other item that it holds. The chances last until the next are made.
        """
        holds, chances = self._marked(given), np.empty(self._trees.factors.shape)
        below = np.empty((self._n_items, 2 * self._trees.factors.shape[1]))
        for segment in range(self._n_segments) if segments is None else segments:
            stop_if_cancelled()
            odds = np.ascontiguousarray(self._trees.odds[:, segment])
            tilt = 1.0 if log_tilts is None else np.exp(log_tilts[segment])
            yield self._log_weights[segment] + condition(self._trees, odds, holds, tilt, chances, below), chances

    def _log_masses(self, given: Array, segments: Array | None = None, log_tilts: Array | None = None) -> Array:
        return np.array([log_weight for log_weight, _ in self._conditioned(given, segments, log_tilts)])

    def _draw(self, chances: Array, rng: np.random.Generator) -> Array:
        stop_if_cancelled()
        draw(self._trees, chances, int(rng.integers(2**63)), holds := np.zeros(self._n_items + 1, np.uint8))
        return np.flatnonzero(holds)

    def _lone_items(self, n: int, rng: np.random.Generator) -> Array:
        return rng.choice(self._n_items, (n, 1), p=self._alone / self._alone.sum())

    def _of_any_size(self, n: int, given: Array, rng: np.random.Generator) -> list[Array]:
        logs = self._log_masses(given)
        if len(given) > 1:
            masses = np.append(shares(logs), 0)
        else:
            too_small = self._singles[given[0]] if len(given) else 1 + self._singles.sum(axis=0)
            masses = np.maximum(np.exp(logs) - np.exp(self._log_empty) * too_small, 0)
            masses = np.append(masses, self._alone[given[0]] if len(given) else self._alone.sum())
        *counts, n_alone = rng.multinomial(n, masses / masses.sum())
        found = [given] * n_alone if len(given) else list(self._lone_items(n_alone, rng))
        segments = np.flatnonzero(counts)
        for segment, (_, chances) in zip(segments, self._conditioned(given, segments), strict=True):
            goal = len(found) + counts[segment]
            while len(found) < goal:
                if len(basket := self._draw(chances, rng)) > 1:
                    found.append(basket)
        return found

    def _of_size(self, n: int, size: int, given: Array, rng: np.random.Generator) -> list[Array]:
        """Tilt each tree towards the size, and keep the draws that have it. Among those, a tilt changes nothing."""
        log_tilts, log_bounds = self._tilts(size - len(given), given)
        found: list[Array] = []
        n_drawn = 0
        while len(found) < n and n_drawn < _TRIES * n + _SPARE_TRIES:
            wanted = int(1.2 * (n - len(found)) * (n_drawn + 4) / (len(found) + 1)) + 16
            counts = rng.multinomial(min(wanted, _TRIES * n + _SPARE_TRIES - n_drawn), shares(log_bounds))
            segments, n_drawn = np.flatnonzero(counts), n_drawn + counts.sum()
            for segment, (_, chances) in zip(segments, self._conditioned(given, segments, log_tilts), strict=True):
                drawn = (self._draw(chances, rng) for _ in range(counts[segment]))
                found += [basket for basket in drawn if len(basket) == size]
        if len(found) < n:
            warn(f"Baskets of {size:,} items are all but impossible here, so these were filled an item at a time.")
            found += list(complete_stepwise(self.gains, self._n_items, given, (n - len(found), size - len(given)), rng))
        return found

    def _tilts(self, n_added: int, given: Array) -> tuple[Array, Array]:
        """Return each segment's log tilt, and its log bound on the weight of the baskets with so many more items.

        Any tilt gives a bound (Chernoff's), and the lowest makes such baskets likeliest. It is convex in the log tilt.
        """
        sizes = (self._trees.odds / (1 + self._trees.odds)).sum(axis=0, dtype=np.float64)
        log_tilts, steps = np.log(n_added / sizes), np.full(self._n_segments, -0.5)
        bounds = self._log_masses(given, None, log_tilts) - n_added * log_tilts
        for _ in range(_TILT_STEPS):
            segments = np.flatnonzero((np.abs(steps) > 0.2 / np.sqrt(n_added)) & (bounds > bounds.max() - 4))
            tried = np.clip(log_tilts + steps, -60, 60)
            found = self._log_masses(given, segments, tried) - n_added * tried[segments]
            is_lower = found < bounds[segments]
            better = segments[is_lower]
            log_tilts[better], bounds[better] = tried[better], found[is_lower]
            steps[segments] *= np.where(is_lower, 1.5, -0.5)
        return log_tilts, bounds
