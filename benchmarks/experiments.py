"""Experiments' intervals on made-up shoppers, looked at every day, and on Online Retail's customers."""

import datetime

import numpy as np
import polars as pl

from benchmarks.common import data_path, main, show
from thali.live import lift

DAYS = 30
ORDER_VALUES = {
    "lognormal": lambda rng, size: rng.lognormal(3.5, 1.2, size),
    "Pareto": lambda rng, size: 20 * (1 + rng.pareto(1.5, size)),  # whose variance is infinite
}
FIXED_ERRORS = 1.96 + 0.8416  # a fixed-horizon test at 5%, with a power of 80%


def spent(rng, orders, values):
    return np.bincount(np.repeat(np.arange(len(orders)), orders), values(rng, orders.sum()), len(orders))


def shoppers(rng, count, values):
    """Return each one's rate of orders a month, and their past: a third have had half a year of it."""
    rate = rng.gamma(0.5, 0.6, count)
    orders = rng.poisson(6 * rate) * (rng.random(count) < 1 / 3)
    return rate, np.column_stack([orders, spent(rng, orders, values)])


def decided(result):
    return result is not None and (result.low > 0 or (result.high is not None and result.high < 0))


def no_difference(tests=1000):
    """Users arrive through a month and go on ordering, so each day's look changes earlier users' sums too."""
    cases = [(name, 3000, [0.5, 0.5]) for name in ORDER_VALUES]
    cases += [("Pareto", 3000, [0.9, 0.1]), ("Pareto", 3000, [0.25] * 4), ("conversions", 3000, [0.5, 0.5])]
    for name, count, shares in cases:
        rng, values = np.random.default_rng(0), ORDER_VALUES.get(name, ORDER_VALUES["lognormal"])
        winners = fixed = flagged = 0
        for _ in range(tests):
            variant, (rate, pasts) = rng.choice(len(shares), count, p=shares), shoppers(rng, count, values)
            outcome, looks, errors, splits = np.zeros(count), [], [], []
            for arrived in np.arange(1, DAYS + 1) * count // DAYS:
                outcome[:arrived] += spent(rng, rng.poisson(rate[:arrived] / DAYS * 2), values)
                seen = (outcome[:arrived] > 0) * 1.0 if name == "conversions" else outcome[:arrived]
                results = lift.lifts(variant[:arrived], seen, pasts[:arrived], len(shares))
                looks += map(decided, results)
                errors += [abs(each.difference) / each.error for each in results if each]
                splits.append(
                    lift.is_split_sound(np.bincount(variant[:arrived], minlength=len(shares)), np.array(shares))
                )
            winners, fixed, flagged = winners + any(looks), fixed + (max(errors) > 1.96), flagged + (not all(splits))
        rates = {"ever_a_winner": winners, "with_fixed_intervals": fixed, "split_flagged": flagged}
        show(f"A/A, {name}, shares {shares}", **{label: each / tests for label, each in rates.items()})


def planted_lift(tests=200):
    """`users` is how many it takes for 80% of tests to find the lift, over what a fixed-horizon test needs.

    `plain` is a t-test of raw values. `same` has our cap and pasts too, and so shows what looking freely costs.
    """
    for name, kind, size in [
        *(("lognormal", kind, size) for kind in ("orders", "values") for size in (0.1, 0.3)),
        ("Pareto", "orders", 0.3),
        ("Pareto", "values", 0.3),
    ]:
        rng = np.random.default_rng(0)

        def sample(count, rng=rng, values=ORDER_VALUES[name], kind=kind, size=size):
            variant, (rate, pasts) = rng.integers(2, size=count), shoppers(rng, count, values)
            factor = 1 + size * variant
            outcome = spent(rng, rng.poisson(3 * rate * (factor if kind == "orders" else 1)), values)
            return variant, outcome * (factor if kind == "values" else 1), pasts

        variant, outcome, pasts = sample(2_000_000)
        (limit,) = lift.lifts(variant, outcome, pasts, 2)
        same = len(outcome) * (FIXED_ERRORS * limit.error / limit.difference) ** 2
        plain = 4 * outcome.var() * (FIXED_ERRORS / (size * outcome[variant == 0].mean())) ** 2
        looks, found, covered = (np.arange(1, DAYS + 1) * 3 * same / DAYS).astype(int), [], 0
        for _ in range(tests):
            variant, outcome, pasts = sample(looks[-1])
            results = [lift.lifts(variant[:count], outcome[:count], pasts[:count], 2)[0] for count in looks]
            found.append(
                min((count for count, each in zip(looks, results, strict=True) if each and each.low > 0), default=1e18)
            )
            covered += all(each.low <= size and (each.high is None or size <= each.high) for each in results if each)
        users = np.quantile(found, 0.8, method="higher")
        ratios = {"users_to_plain": users / plain, "users_to_same": users / same}
        show(f"+{size:.0%} in {kind}, {name}", inside_at_every_look=covered / tests, users=int(users), **ratios)


def online_retail(splits=200):
    """Customers are split at random. A model's log gives their past orders and units, and the store their value."""
    codes = dict.fromkeys(("InvoiceNo", "StockCode"), pl.String)
    log = pl.read_csv(data_path("online-retail/online_retail.csv.gz"), schema_overrides=codes)
    units, time = pl.col("Quantity"), pl.col("InvoiceDate").str.to_datetime()
    log = log.filter(units > 0, pl.col("UnitPrice") > 0, pl.col("CustomerID").is_not_null()).with_columns(time)
    value = units * pl.col("UnitPrice")
    for days in (30, 90):
        is_past = pl.col("InvoiceDate") < log["InvoiceDate"].max() - datetime.timedelta(days)
        figures = {"orders": pl.col("InvoiceNo").filter(is_past).n_unique(), "units": units.filter(is_past).sum()}
        figures |= {"value": value.filter(is_past).sum(), "after": value.filter(~is_past).sum()}
        people = log.group_by("CustomerID").agg(**figures).sort("CustomerID")
        outcome, pasts = people["after"].to_numpy(), people.select("orders", "units", "value").to_numpy()
        rng, widths = np.random.default_rng(0), []
        for _ in range(splits):
            variant = rng.integers(2, size=len(outcome))
            results = [lift.lifts(variant, outcome, each, 2)[0] for each in (0 * pasts, pasts, pasts[:, :2])]
            widths.append([each.high - each.low for each in results])
        without, whole, from_log = np.mean(widths, axis=0)
        narrower = {"narrower": 1 - whole / without, "by_orders_and_units_alone": 1 - from_log / without}
        show(f"A test of the last {days} days", users=len(outcome), width_without_pasts=without, **narrower)


if __name__ == "__main__":
    main(no_difference, planted_lift, online_retail)
