"""The Gibbs sampler behind RatingModel. docs/methods/ratings.md derives it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import Array, single
from thali.numerics.normal import normal_cdf
from thali.numerics.regression import ROW_COST
from thali.numerics.simd import padded
from thali.numerics.streams import generator, key_of
from thali.ratings.fit.grouped import Block, Grouped, partner_sums
from thali.ratings.fit.sampling.averages import Averages
from thali.ratings.fit.sampling.chain import Chain, start_chain
from thali.ratings.fit.sampling.priors import FeatureGroup, draw_normal_wishart
from thali.ratings.fit.sampling.steps import FixedSide, Likelihood
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.record.factors import Factors, Normal, pair_scores

_CALM_SWEEPS = 2  # at first, factors go to their conditional means and priors hold still
_SPARE_WORK = 100_000_000  # ratings visited: about that of 80 sweeps over a million
_WATCHED = 2000  # ratings on which the error is traced


class SweepPlan(NamedTuple):
    width: int  # of a row, with its bias
    sweeps: int
    burn_in: int
    most_sweeps: int = 0  # that small data may get

    def fitted_to(self, n_ratings: int, n_users: int, n_items: int) -> "SweepPlan":
        """Narrow the rows to what the data can fill, and spend what a small fit saves on a longer chain."""
        affordable = _SPARE_WORK // (n_ratings + ROW_COST * (n_users + n_items))
        sweeps = max(self.sweeps, min(affordable, self.most_sweeps))
        width = min(self.width, padded(1 + min(n_users, n_items)))
        return SweepPlan(width, sweeps, self.burn_in * sweeps // self.sweeps)


@dataclass
class SamplerState:
    chain: Chain
    averages: Averages | None


def sample_factors(
    ratings: tuple[Grouped, Grouped],
    features: list[Array | None],
    spectrum: Spectrum,
    n_levels: int,
    likelihood: Likelihood,
    plan: SweepPlan,
    run: Run,
) -> Factors:
    """Return the posterior's means. The pairs are for users, then items."""
    bases, counts = (spectrum.items, spectrum.users), [side.sizes for side in ratings]
    groups = [_feature_groups(*side) for side in zip(ratings, bases, features, strict=True)]
    watched = [part[:: 1 + len(counts[0]) // _WATCHED] for part in ratings[0].apply(_one_rating_each, None)]

    def start() -> SamplerState:
        return SamplerState(start_chain(ratings, groups, n_levels, plan.width, likelihood, run.seed), None)

    def advance(state: SamplerState, number: int) -> None:
        means = sweep(state.chain, ratings, groups, likelihood, number, run.seed)
        if number >= plan.burn_in:
            # The chain is still improving after burn-in, so later sweeps count for more.
            weight = (number + 1 - plan.burn_in) ** 0.5
            state.averages = Averages.add(state.averages, state.chain, means, counts, weight)
        run.trace("training error of a draw, in levels", number + 1, _error(state.chain, *watched))

    state = run.iterate("Sampling", SamplerState, start, advance, plan.sweeps)
    assert state.averages is not None
    return state.averages.factors(counts, [side[0] for side in groups], bases, likelihood)


def _one_rating_each(block: Block, _: None) -> tuple[Array, Array, Array]:
    users = block.first + np.arange(len(block.starts) - 1)
    entries = block.starts[:-1] + users % np.diff(block.starts)
    return users, block.partners[entries], block.levels[entries]


def _error(chain: Chain, users: Array, items: Array, levels: Array) -> float:
    by_user, by_item = chain.sides
    scores = pair_scores(by_user.rows[users], by_item.rows[items])
    expected = normal_cdf((scores[:, None] - by_user.extras[users]) * by_item.extras[items, None]).sum(axis=1)
    return float(np.sqrt(np.mean((expected - levels) ** 2)))


def _feature_groups(ratings: Grouped, basis: Array, features: Array | None) -> list[FeatureGroup]:
    """Return a side's implicit features, which say what it has ratings with, and those of its side table."""
    implicit = partner_sums(ratings, basis) / single(np.sqrt(ratings.sizes))[:, None]
    return [FeatureGroup.of(table) for table in (implicit, features) if table is not None]


def sweep(
    chain: Chain,
    ratings: tuple[Grouped, Grouped],
    groups: list[list[FeatureGroup]],
    likelihood: Likelihood,
    number: int,
    seed: int,
) -> list[Array]:
    """Redraw the users and then the items, in place, and return both sides' conditional means."""
    learn, means = number >= _CALM_SWEEPS, []
    if number >= 2 * _CALM_SWEEPS:
        points = likelihood.coordinates(chain.sides[0].extras)
        mean, precision = draw_normal_wishart(points, generator(seed, number, 2), scatter=0.1 * points.shape[1])
        chain.threshold_prior = Normal(single(mean), single(precision))
    for at, step in enumerate((likelihood.users, likelihood.items)):
        own, other = chain.sides[at], chain.sides[1 - at]
        shifts = own.prior.redraw(own.rows, groups[at], generator(seed, number, at), learn=learn)
        precisions = single(own.prior.precisions)
        shifts *= precisions
        given = FixedSide.of(other.rows, other.extras, np.diag(precisions), chain.threshold_prior)
        given = given._replace(sweep=number, key=key_of(seed, number, at, 0))
        mean, rows, own.extras = ratings[at].apply(step, given, own.rows, shifts, own.extras)
        # A mean varies less than a draw. From thin rows' means, the biases' prior would start too narrow, and stay so.
        own.rows = rows if learn else np.column_stack([rows[:, 0], mean[:, 1:]])
        means.append(mean)
    return means
