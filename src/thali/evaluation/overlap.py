"""Telling, from item counts alone, that "held-out" baskets are the ones that a model was fitted to."""

import numpy as np

from thali.errors import InputError, option
from thali.numerics.arrays import Array

_LOG_CHANCE = -20  # of wrongly refusing baskets that are really held out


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


def _is_unlikely(chances: Array) -> bool:
    return bool(np.log(np.maximum(chances, 1e-300)).sum() < _LOG_CHANCE)
