"""Set models as distributions: held-out likelihood, faithfulness, and the speed of FLID beside the DPP."""

import time
from functools import partial

import numpy as np

import thali
from benchmarks.baskets import FILES, REGISTRIES, as_baskets, load, split
from benchmarks.common import clock, data_path, main, show
from thali.baskets import DPP, FLID, BasketModel, Modular
from thali.numerics.rows import Rows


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


def frequencies(sets, n_items):
    return np.bincount(sets.indices, minlength=n_items) / len(sets)


def marginals(model, given=()):
    return model.marginals(given=given).sort("item")["probability"].to_numpy()


def faithfulness():
    """BasketModel's joint law beside held-out baskets. `training` is how far the training baskets are from those."""
    for name in ("Groceries", "Belgian retail", "Online Retail"):
        train, test, n_items = load(name)
        model, real = BasketModel().fit(as_baskets(train, n_items)), frequencies(test, n_items)
        found, seconds = clock(partial(marginals, model))
        gaps = {"thali": found - real, "training": frequencies(train, n_items) - real}
        show(f"{name}: worst marginal", **{who: abs(gap).max() for who, gap in gaps.items()}, seconds=seconds)

        errors = []
        for item in np.argsort(-frequencies(train, n_items), kind="stable")[:100:10].tolist():
            seen, held = (frequencies(s.take(s.owners()[s.indices == item]), n_items) for s in (train, test))
            companions = np.argsort(-seen, kind="stable")[1:11]
            errors.append([abs(guess - held)[companions].mean() for guess in (marginals(model, [item]), seen, found)])
        means = np.mean(errors, axis=0)
        show(f"{name}: given one item", thali=means[0], training=means[1], unconditional=means[2])

        samples, seconds = clock(partial(model.sample, 2000, random_state=0))
        sizes = {"thali": list(map(len, samples)), "held_out": test.sizes}
        show(f"{name}: sizes", **{who: np.percentile(s, [50, 90]) for who, s in sizes.items()}, seconds=seconds)

        some = as_baskets(test.take(np.arange(500)), n_items)
        (values, errors), seconds = clock(partial(model.log_prob, some, return_error=True))
        base = Modular().fit(as_baskets(train, n_items)).log_prob(some)
        show(f"{name}: log_prob", llri=llri(values, base), mean_error=errors.mean(), seconds=seconds)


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
    main(likelihood, faithfulness, fit_speed)
