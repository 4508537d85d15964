"""How the fit read its log, so that later events are read in the same way."""

from dataclasses import dataclass

from thali.data.ids import Vocabulary
from thali.numerics.arrays import expect


@dataclass(frozen=True, eq=False)
class Coding:
    kinds: Vocabulary  # the goal's first; none if the log had no such column
    n_goals: int
    has_steps: bool  # if not, each event is a step of its own, in no order
    has_baskets: bool  # enough steps hold several items to learn carts from
    is_dated: bool  # times were dates, and are kept as seconds since 1970
    typical_weight: float  # 0 if the log had no weights

    def check(self) -> None:
        self.kinds.check()
        expect(0 <= self.n_goals <= len(self.kinds) and 0 <= self.typical_weight < float("inf"), "the log's coding")
