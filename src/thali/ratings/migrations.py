"""Bringing rating models of older formats up to date."""

from dataclasses import replace

import numpy as np

from thali.errors import collect_notes
from thali.model.migrations import Tree
from thali.model.records import flatten, restore
from thali.numerics.threads import Workers
from thali.ratings.fit.scale import find_scale
from thali.ratings.queries.tastes import fitted_tastes, without_dislikes
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.scale import Scale


def from_format_2(tree: Tree) -> Tree:
    """Format 2 had other names for the EASE term and the implicit weights, and one row a user, dislikes and all."""
    record = _renamed(tree["record"], "choice", "ease")
    record["ease"] = record["ease"] | {"$record": "Ease"}
    sides = {side: _renamed(record["factors"][side], "hints", "implicit") for side in ("users", "items")}
    record["factors"] = record["factors"] | sides
    tastes = fitted_tastes(restore(record["factors"], Factors), restore(record["scale"], Scale).liked)
    restored = restore(record | {"tastes": flatten(tastes)}, RatingRecord)
    restored.check()  # kernels are about to read it
    if "disliked" not in record["scale"]:
        restored = _with_dislikes(restored)
    with Workers(None) as workers:
        return tree | {"record": flatten(without_dislikes(restored, workers))}


def _with_dislikes(record: RatingRecord) -> RatingRecord:
    """Format 1 did not know which levels are dislikes."""
    scale, counts = record.scale, np.bincount(record.histories.data, minlength=len(record.scale))
    with collect_notes(quiet=True):
        found = find_scale(scale.levels, counts, float(scale.levels[scale.liked]))
    return replace(record, scale=replace(scale, disliked=found.disliked))


def _renamed(tree: Tree, old: str, new: str) -> Tree:
    return {new if name == old else name: value for name, value in tree.items()}
