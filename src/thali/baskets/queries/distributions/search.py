"""Searching for the set of the highest weight, with nothing but a model's gains and log weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from thali.baskets.queries.distributions.base import open_gains, with_given
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.top import top_n

_BEAM_CELLS = 2**20  # gains looked at for the first added item; the beam narrows as sets grow
_WIDEST_BEAM = 256
_MOST_CONTESTED = 300
_MOST_PASSES = 20
_ROUNDING = 1e-5  # a move must gain more than this, or the search could circle among ties


@dataclass(frozen=True, eq=False)
class SetSearch:
    """Sets here are arrays of the items added to `given`."""

    gains: Callable[[Rows], Array]
    log_weights: Callable[[Rows], Array]
    given: Array

    def value(self, items: Array) -> float:
        stop_if_cancelled()
        return float(self.log_weights(with_given(self.given, items[None]))[0])

    def best(self, size: int | None) -> Array:
        """Return the best set found, of the given size (counting `given`) or of any."""
        if size is not None:
            return self.improved(next(found for found in self.by_size() if len(found) == size - len(self.given)))
        # Where items only repel each other, the first size that is no better than the last ends the climb.
        climbed, value = self.given[:0], -np.inf
        for found in self.by_size():
            if (reached := self.value(found)) <= value:
                break
            climbed, value = found, reached
        return max((self.improved(start, resize=True) for start in (climbed, self.double_greedy())), key=self.value)

    def by_size(self) -> Iterator[Array]:
        """Yield the best set of 0, 1, 2, ... items that a beam search finds."""
        beam = np.zeros((1, 0), np.int32)
        while True:
            yield beam[0]
            gains = self._open_gains(beam)
            if len(self.given) + beam.shape[1] == gains.shape[1]:
                return
            width = int(np.clip(_BEAM_CELLS // gains.shape[1] // (beam.shape[1] + 1), 1, _WIDEST_BEAM))
            # A gain is a log weight up to a constant of the row, which one evaluation finds.
            leaders = np.column_stack([beam, gains.argmax(axis=1)])
            offsets = self.log_weights(with_given(self.given, leaders)) - gains.max(axis=1)
            gains += (offsets - offsets.max()).astype(np.float32)[:, None]
            parents, items = np.divmod(top_n(gains.reshape(1, -1), 2 * width).indices, gains.shape[1])
            children = np.sort(np.column_stack([beam[parents], items]), axis=1)
            beam = np.array(list({child.tobytes(): child for child in children}.values())[:width])

    def double_greedy(self) -> Array:
        """Settle the items one by one, between a set that grows and one that shrinks (Buchbinder et al., 2012)."""
        low, rng = self.given[:0], generator(0)
        gains = self._open_gains(low[None])
        # Only an item that is worth adding to `given` alone can be worth adding to more.
        contested = top_n(np.where(gains > 0, gains, -np.inf), _MOST_CONTESTED).indices
        for place, item in enumerate(contested):
            high = np.concatenate([low, contested[place:]])
            for_taking = max(self.value(np.append(low, item)) - self.value(low), 0)
            for_leaving = max(self.value(high[high != item]) - self.value(high), 0)
            if rng.random() * (for_taking + for_leaving) <= for_taking:
                low = np.append(low, item)
        return low

    def improved(self, items: Array, *, resize: bool = False) -> Array:
        """Swap items, and with `resize` also add and drop them, while that raises the weight."""
        for _ in range(_MOST_PASSES):
            before = items
            for item in before:
                rest = items[items != item]
                gains = self._open_gains(rest[None])[0]
                if resize and gains.max() < -_ROUNDING:
                    items = rest
                elif gains.max() > gains[item] + _ROUNDING:
                    items = np.append(rest, gains.argmax())
            while resize and (gains := self._open_gains(items[None])[0]).max() > _ROUNDING:
                items = np.append(items, gains.argmax())
            if items is before:
                break
        return items

    def _open_gains(self, sets: Array) -> Array:
        return open_gains(self.gains, with_given(self.given, sets))
