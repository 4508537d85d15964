"""Set models as distributions: held-out likelihood, and the speed of FLID beside the DPP."""

import time

import numpy as np

import thali
from benchmarks.baskets import FILES, REGISTRIES, as_baskets, load, split
from benchmarks.common import data_path, main, show
from thali.baskets import DPP, FLID, BasketModel, Modular
from thali.numerics.arrays import Rows


def llri(values, modular_values):
    """Return the relative improvement of the log-likelihood over the modular model's, in per cent."""
    return float(100 * (values.sum() - modular_values.sum()) / abs(modular_values.sum()))


def likelihood():
    models = {"fixed_point": DPP(), "em": DPP(method="em"), "flid": FLID(n_dimensions=3), "basket_model": BasketModel()}
    table = []
    for name in REGISTRIES:
        train, test, n_items = load(name)
        train, test = as_baskets(train, n_items), as_baskets(test, n_items)
        modular = Modular().fit(train)
        base = modular.log_prob(test)
        row = {"modular_non_empty": llri(base - np.log(-np.expm1(modular.log_prob([[]]))), base)}
        row |= {
            label: llri(model.set_params(n_jobs=1).fit(train).log_prob(test), base) for label, model in models.items()
        }
        show(name, **row)
        table.append(list(row.values()))
    show("mean LLRI", **dict(zip(row, np.mean(table, axis=0).tolist(), strict=True)))


def fit_speed(n_items=1000, counts=(15_000, None)):
    """Processor seconds on one thread, on Belgian retail's commonest items."""
    sets = thali.read_baskets(data_path(FILES["Belgian retail"])).sets
    ranks = np.argsort(np.argsort(-np.bincount(sets.indices), kind="stable")).astype(np.int32)
    sets = Rows.from_pairs(sets.owners(), ranks[sets.indices], len(sets))
    train, test = split(sets.where(sets.indices < n_items), seed=0)
    test = as_baskets(test, n_items)
    for count in counts:
        some = as_baskets(train.take(np.arange(len(train))[:count]), n_items)
        base = Modular().fit(some).log_prob(test)
        for label, model in {"FLID, 3 dimensions": FLID(n_dimensions=3), "FLID": FLID(), "DPP": DPP()}.items():
            model.set_params(n_jobs=1).fit([[0, 1], [1, 2]])
            start = time.process_time()
            model.fit(some)
            seconds, iterations = time.process_time() - start, model._account.facts.get("iterations", "-")
            gain = llri(model.log_prob(test), base)
            show(f"{len(some):,} baskets, {label}", seconds=seconds, iterations=iterations, llri=gain)


if __name__ == "__main__":
    main(likelihood, fit_speed)
