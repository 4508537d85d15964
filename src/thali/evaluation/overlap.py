"""Telling that "held-out" baskets which nothing identifies are ones that a model was fitted to."""

import numpy as np

from thali.errors import InputError, option
from thali.features.relations.pair_counts import BASKETS, PairCounts
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

_LOG_CHANCE = -20  # of wrongly refusing baskets that are really held out
_TELLING = 0.005  # the chance that a new basket passes for a copy, below which it is judged
_FEWEST_COPIES, _MOST_COPIES = 5, 0.03  # a number and a share, since people do repeat an order
_MOST_BASKETS, _MOST_ITEMS = 3_000, 50


def refuse_training_data(trained: Array, tested: Array) -> None:
    """Refuse baskets that are the training baskets, a part of them, or all of them and more.

    The arguments count each of the model's items in the two sets of baskets. A part never has an item more often than
    the whole, whereas independent data has some rare items more often. So with no rare items, a part goes unnoticed.
    """
    from scipy.stats import binom

    trained, tested = (np.rint(counts[trained > 0]).astype(np.int64) for counts in (trained, tested))
    both, share = trained + tested, tested.sum() / (trained.sum() + tested.sum())
    # In independent data, each occurrence falls on the tested side with chance `share`, though never all of an item's.
    seen = 1 - share**both
    if (tested == trained).all():
        relation = "are the baskets"
    elif (tested <= trained).all() and _is_unlikely(binom.cdf(both // 2, both, share) / seen):
        relation = "are some of the baskets"
    elif (tested >= trained).all() and _is_unlikely(1 - binom.cdf((both - 1) // 2, both, share) / seen):
        relation = "include the baskets"
    else:
        return
    raise InputError(
        f"Judging by their items' counts, the baskets in {option('test')} {relation} that the model was fitted to, "
        "so its scores would be inflated. Give baskets that it has not seen, such as later ones.",
        argument="test",
    )


def refuse_copies(pairs: PairCounts, tested: Rows) -> None:
    """Refuse baskets of which too many hold several pairs that training saw just once, and no pair that it never saw.

    Of a new basket's pairs that were seen at most once, the share seen once follows from Good and Turing's estimate.
    """
    counted = pairs.partners(np.arange(len(pairs)))
    shared = counted.data[:, BASKETS].round()
    once, twice = (shared == 1).sum(), (shared == 2).sum()
    if not once:
        return
    chance = (2 * twice + 1) / (once + 2 * twice + 2)
    counts, n_telling, n_copies = counted.matrix(len(pairs), shared), 0, 0
    for basket in np.flatnonzero(tested.sizes > 2)[:: -(-len(tested) // _MOST_BASKETS)]:
        if (items := tested[basket][:_MOST_ITEMS]).min() < 0:
            n_telling += 1  # an unknown item shows that it is new
            continue
        within = counts[items][:, items].toarray()[np.triu_indices(len(items), 1)]
        if chance ** (within <= 1).sum() < _TELLING:
            n_telling, n_copies = n_telling + 1, n_copies + bool(within.min())
    if n_copies >= _FEWEST_COPIES + _MOST_COPIES * n_telling:
        raise InputError(
            f"Judging by their rare pairs, about {n_copies / n_telling:.0%} of the baskets in {option('test')} are "
            "ones that the model was fitted to. Give only baskets that it has not seen, or give both files a column of "
            "baskets' ids, by which old ones are left out.",
            argument="test",
        )


def _is_unlikely(chances: Array) -> bool:
    return bool(np.log(np.maximum(chances, 1e-300)).sum() < _LOG_CHANCE)
