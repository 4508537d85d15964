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
    table, seconds = [], {label: [] for label in models}
    for model in models.values():
        model.set_params(n_jobs=1).fit([[0, 1], [1, 2]] * 50)  # loads the kernels
    for name in REGISTRIES:
        train, test, n_items = load(name)
        train, test = as_baskets(train, n_items), as_baskets(test, n_items)
        modular = Modular().fit(train)
        base = modular.log_prob(test)
        row = {"modular_non_empty": llri(base - np.log(-np.expm1(modular.log_prob([[]]))), base)}
        for label, model in models.items():
            start = time.process_time()
            model.fit(train)
            seconds[label].append(time.process_time() - start)
            row[label] = llri(model.log_prob(test), base)
        show(name, **row)
        table.append(list(row.values()))
    show("mean LLRI", **dict(zip(row, np.mean(table, axis=0).tolist(), strict=True)))
    show("mean processor seconds a fit", **{label: np.mean(times) for label, times in seconds.items()})


def frequencies(sets, n_items):
    return np.bincount(sets.indices, minlength=n_items) / len(sets)


def marginals(model, given=()):
    return model.marginals(given=given).sort("item")["probability"].to_numpy()


def faithfulness():
    """BasketModel beside held-out baskets. `training` is how far the training baskets are from those."""
    for name in ("Groceries", "Belgian retail", "Online Retail"):
        train, test, n_items = load(name)
        model, real = BasketModel().fit(as_baskets(train, n_items)), frequencies(test, n_items)
        gaps = {"thali": marginals(model) - real, "training": frequencies(train, n_items) - real}
        show(f"{name}: worst marginal", **{who: abs(gap).max() for who, gap in gaps.items()})

        samples, seconds = clock(partial(model.sample, 2000, random_state=0))
        sizes = {"thali": list(map(len, samples)), "held_out": test.sizes}
        show(f"{name}: sizes", **{who: np.percentile(s, [50, 90]) for who, s in sizes.items()}, seconds=seconds)

        some = as_baskets(test.take(np.arange(500)), n_items)
        values, seconds = clock(partial(model.log_prob, some))
        base = Modular().fit(as_baskets(train, n_items)).log_prob(some)
        show(f"{name}: log_prob", llri=llri(values, base), seconds=seconds)


def earlier_and_later(baskets, share=0.85):
    """Split by time, and keep the items that the earlier baskets hold."""
    sets = baskets.sets.take(np.argsort(baskets.time.to_numpy(), kind="stable"))
    cut = int(share * len(sets))
    is_known = np.bincount(sets.indices[: sets.starts[cut]], minlength=len(baskets.items)) > 0
    sets = sets.where(is_known[sets.indices])
    sets = Rows(sets.starts, (np.cumsum(is_known, dtype=np.int32) - 1)[sets.indices])
    return sets.take(np.arange(cut)), sets.take(np.arange(cut, len(sets))), int(is_known.sum())


def holding(sets, item):
    return sets.take(sets.owners()[sets.indices == item])


def log_loss(chances, held, n_baskets):
    chances = np.clip(chances, 1e-9, 1 - 1e-9)
    return -(held * np.log(chances) + (n_baskets - held) * np.log1p(-chances)).sum()


def conditionals():
    """Given an item of 40 to 80 baskets. The rival is its counts with 5, or 20, average baskets added."""
    columns = {"basket": "basket_id", "item": "product_id", "time": "transaction_timestamp"}
    shops = {
        "Online Retail": (thali.read_baskets(data_path(FILES["Online Retail"])), 400),
        "Supermarket": (thali.read_baskets(data_path("supermarket/transactions.parquet"), **columns), 100),
    }
    for name, (baskets, n_asked) in shops.items():
        train, later, n_items = earlier_and_later(baskets)
        model, counts = BasketModel().fit(as_baskets(train, n_items)), np.bincount(train.indices)
        asked = np.random.default_rng(0).permutation(np.flatnonzero((counts >= 40) & (counts <= 80)))[:n_asked]
        errors, losses, seconds, n_later = [], [], [], 0
        for item in asked.tolist():
            found, took = clock(partial(marginals, model, [item]))
            seen, ahead = frequencies(holding(train, item), n_items), holding(later, item)
            others = np.argsort(-seen, kind="stable")
            others = others[others != item]
            gaps = abs(found - seen)[others]
            errors.append([gaps[0], gaps[1:5].mean(), abs(found.sum() / seen.sum() - 1)])
            rivals = [(seen * counts[item] + added * counts / len(train)) / (counts[item] + added) for added in (5, 20)]
            held = np.bincount(ahead.indices, minlength=n_items)
            losses.append(
                [[log_loss(each[at], held[at], len(ahead)) for each in (found, *rivals)] for at in (others[:1], others)]
            )
            seconds.append(took)
            n_later += len(ahead)
        first, further, size = np.mean(errors, axis=0)
        show(f"{name}: mean error", first_partner=first, next_four=further, size=size, worst_size=np.max(errors, 0)[2])
        for label, means in zip(("first partner", "all items"), np.sum(losses, axis=0) / n_later, strict=True):
            show(f"{name}: later log loss, {label}", thali=means[0], counts_5=means[1], counts_20=means[2])
        show(f"{name}: seconds", first_query=seconds[0], later=np.median(seconds))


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
    main(likelihood, faithfulness, conditionals, fit_speed)
