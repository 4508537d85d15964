"""Similar items, on positions."""

import numpy as np

from thali.baskets.record.relations import OWN_WEIGHT, Relations
from thali.numerics.arrays import Array


def similarities(relations: Relations, item: int) -> Array:
    """Return the cosine of each item's company with that of `item`."""
    company = relations.company
    own = np.zeros(len(company), np.float32)
    own[company[item]] = company.data[company.starts[item] : company.starts[item + 1]]
    own[item] = OWN_WEIGHT
    products = np.concatenate([[0], np.cumsum(own[company.indices] * company.data, dtype=np.float64)])
    cosines = (np.diff(products[company.starts]) + OWN_WEIGHT * own) / (1 + OWN_WEIGHT**2)
    return cosines.clip(0, 1).astype(np.float32)
