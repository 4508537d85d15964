"""The stages of every fit: who rates what, and then the model's own factors."""

from collections.abc import Callable

import numpy as np

from thali.model.run import Run
from thali.ratings.fit.ease import EasePlan, fit_ease
from thali.ratings.fit.ease_check import checked_trust
from thali.ratings.fit.outliers import SetAside
from thali.ratings.fit.source import RatingMatrix, RatingSource
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.queries.tastes import fitted_tastes, without_dislikes
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.selection.variety import Variety

_RATING_BYTES = 45  # at the peak of a fit, with the reader's arrays
_ROW_COPIES = 6  # of the spectrum's rows


def fit_record(
    source: RatingSource,
    liked: float | None,
    plan: EasePlan,
    learn: Callable[[RatingMatrix, Spectrum], Factors],
    run: Run,
) -> tuple[RatingRecord, SetAside | None]:
    """Also return any ratings that the record has yet to take in."""
    n_users, n_items = len(source.users), len(source.items)
    rank = min(plan.rank, n_users, n_items)
    run.need(_RATING_BYTES * source.n_held + 4 * _ROW_COPIES * rank * (n_users + n_items))
    with run.stage("Learning who rates what"):
        matrix = source.lay_out(liked, run.workers)
        fit = fit_ease(matrix.by_user, matrix.by_item, plan, run)
        ease = fit.trusted(checked_trust(matrix.observed, plan, run))
    scale = matrix.scale
    run.fact("levels", f"{len(scale)}{' bins' * scale.is_binned}")
    run.fact("liked from", float(scale.levels[scale.liked]))
    if scale.disliked:
        run.fact("disliked up to", float(scale.levels[scale.disliked - 1]))
    factors = learn(matrix, fit.spectrum)
    for name, value in matrix.traffic().items():
        run.fact(name, value)
    blank = Variety.of(np.zeros((len(matrix.items), 1)))
    tastes = fitted_tastes(factors, scale.liked)
    record = RatingRecord(matrix.users, matrix.items, scale, matrix.histories(), factors, ease, blank, tastes)
    return without_dislikes(record, run.workers), matrix.aside
