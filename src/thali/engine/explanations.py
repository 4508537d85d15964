"""Why an item ranks where it does: the ranker's log-odds, shared out among the feature families."""

from math import comb
from typing import Any

import numpy as np

from thali.engine.candidates import Candidates, Requests
from thali.engine.examples import Examples
from thali.engine.family import Reason, feature_values
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.numerics.arrays import Array
from thali.numerics.streams import generator

_LEAST_SCORE = 0.02
IMPORTANCE_REQUESTS = 150


def reasons_for(engine: Engine[Requests], candidate: Candidates[Requests]) -> list[Reason]:
    """Return what speaks for one candidate, strongest first. An item that several reasons rest on gets one of them."""
    row = feature_values(engine.families, candidate)[0]
    parts, found = _by_family(engine, row), []
    for family, part, share in zip(engine.families, parts, shapley_values(engine, row).tolist(), strict=True):
        said = [reason for reason in family.reasons(candidate, part) if reason.score > 0] if share > 0 else []
        total = sum(reason.score for reason in said)
        found += [reason._replace(score=share * float(reason.score / total)) for reason in said]
    merged: dict[int | str, Reason] = {}
    for reason in sorted(found, key=lambda reason: (not reason.text, -reason.score)):
        key = reason.item if reason.item >= 0 else reason.text
        first = merged.get(key, reason._replace(score=0))
        merged[key] = first._replace(score=first.score + reason.score)
    return sorted(
        (each for each in merged.values() if each.text and each.score > _LEAST_SCORE), key=lambda reason: -reason.score
    )


def shapley_values(engine: Engine[Any], row: Array) -> Array:
    """Score a row with every subset of the families, the others neutral, and average what each family adds."""
    parts = _by_family(engine, row)
    neutral = [family.neutral(part) for family, part in zip(engine.families, parts, strict=True)]
    active = [at for at, part in enumerate(parts) if (part != neutral[at]).any()]
    count = len(active)
    present = np.ones((1 << count, len(parts)), bool)
    present[:, active] = np.arange(1 << count)[:, None] >> np.arange(count) & 1
    rows = np.where(present.repeat([len(part) for part in parts], axis=1), row, np.concatenate(neutral))
    odds, present = engine.ranker.log_odds(rows.astype(np.float32), engine.names), present[:, active]
    weights, sizes = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0]), present.sum(axis=1)
    shares = np.zeros(len(parts))
    shares[active] = odds @ np.where(present, weights[sizes - 1, None], -weights[sizes, None])
    return shares


def _by_family(engine: Engine[Any], row: Array) -> list[Array]:
    return np.split(row, np.cumsum([len(family.columns) for family in engine.families])[:-1])


def importances(ranker: Ranker, examples: Examples, names: tuple[str, ...]) -> dict[str, float]:
    """Return each family's share in the order: how far shuffling its features within a request moves the odds."""
    some = examples.take(np.arange(0, len(examples.sizes), len(examples.sizes) // IMPORTANCE_REQUESTS + 1))
    owners = np.arange(len(some.sizes)).repeat(some.sizes)
    shuffled = some.columns[np.lexsort([generator(0).random(len(owners)), owners])]
    families, odds = np.array([name.partition(": ")[0] for name in names]), ranker.log_odds(some.columns, names)
    moves = {
        str(family): float(
            np.abs(ranker.log_odds(np.where(families == family, shuffled, some.columns), names) - odds).sum()
        )
        for family in dict.fromkeys(families)
    }
    return {
        family: moves[family] / max(sum(moves.values()), 1e-20) for family in sorted(moves, key=moves.__getitem__)[::-1]
    }
