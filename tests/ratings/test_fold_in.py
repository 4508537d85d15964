"""Fold-in against a general optimiser of the same posterior."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.queries import fold_in
from thali.ratings.record.factors import pair_scores


def log_masses(scores, cuts, levels, spreads):
    cuts = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    lower, upper = ((cuts[np.arange(len(levels)), levels + side] - scores) / spreads for side in (0, 1))
    return np.log(special.ndtr(upper) - special.ndtr(lower) + 1e-300).sum()


def penalty(values, mean, precision):
    return (values - mean) @ precision @ (values - mean) / 2


@pytest.mark.parametrize(("count", "levels"), [(1, [3]), (8, range(5)), (100, range(5)), (100, [0]), (100, [0, 4])])
@pytest.mark.parametrize("by_user", [True, False])
def test_rows_reach_the_mode(fitted, monkeypatch, by_user, count, levels):
    record, rng = fitted._record, np.random.default_rng(count)
    factors = record.factors
    own, other = (factors.users, factors.items) if by_user else (factors.items, factors.users)
    partners = np.sort(rng.choice(len(other), count, replace=False)).astype(np.int32)
    ratings = Rows.one(partners, rng.choice(levels, count).astype(np.uint8))
    means, width = fold_in.prior_means(own, ratings), own.rows.shape[1]

    def loss(values):
        row, gaps = values[:width], values[width:]
        cuts, spreads = factors.thresholds[partners], factors.noise**0.5
        if by_user:
            ends = np.append(0, np.cumsum(np.exp(gaps)))
            cuts, spreads = np.tile(ends - ends[2], (count, 1)), np.sqrt(other.variances[partners])
        likelihood = log_masses(pair_scores(row[None], other.rows[partners]), cuts, ratings.data, spreads)
        prior = penalty(gaps, factors.gaps.mean, factors.gaps.precision)
        return penalty(row, means[0], own.prior.precision) + prior - likelihood

    def folded_loss():
        folded = fold_in.fold_in(record, ratings, means, Workers(1), by_user=by_user)
        gaps = np.log(np.diff(folded.thresholds[0])) if by_user else factors.gaps.mean
        return loss(np.append(folded.rows[0], gaps).astype(float))

    least = optimize.minimize(loss, np.append(means[0], factors.gaps.mean).astype(float)).fun
    assert folded_loss() - least < 0.2  # nats; a draw from the posterior would be about 17 above
    monkeypatch.setattr(fold_in, "_STEPS", 40)
    assert folded_loss() == pytest.approx(least, abs=1e-3)


def test_equal_thresholds_are_moved_apart(fitted):
    record = fitted._record
    thresholds = record.factors.thresholds.copy()
    thresholds[-1, 1] = thresholds[-1, 0]
    model = fitted._with_record(replace(record, factors=replace(record.factors, thresholds=thresholds)))
    assert model.recommend_for({0: 5, 1: 2})["rating"].is_between(1, 5).all()
