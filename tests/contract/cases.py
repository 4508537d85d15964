"""Every kind of model, with small data and its list queries. A model joins the contract by being in TASKS."""

import dataclasses
import functools
import warnings

import polars as pl

import thali
from thali.data import samples
from thali.tasks import TASK_OF_MODEL, model_class, task_of

KINDS = list(TASK_OF_MODEL)
COLA = 7  # among the made-up orders' items, in alphabetical order: one that has substitutes
_SHORT = {"epochs": 4, "iterations": 8, "sweeps": 12, "rounds": 4, "max_features": 12, "n_factors": 6}


def build(kind, **settings):
    cls = model_class(kind)
    short = {field.name: _SHORT[field.name] for field in dataclasses.fields(cls) if field.name in _SHORT}
    return cls(**short | settings)


@functools.cache
def frame(task):
    """Made-up data whose ids are integers. Items and nodes are numbered from 0."""
    data = {
        "baskets": lambda: samples.made_up_orders(400),
        "ratings": lambda: samples.made_up_ratings(60),
        "events": lambda: samples.made_up_events(60),
        "links": lambda: samples.made_up_friendships(90),
    }[task]()
    texts = [column for column in data if column.dtype == pl.String]
    groups = [texts] if task == "links" else [[column] for column in texts]
    for group in groups:
        ids = pl.Enum(pl.concat(group).unique().sort())
        data = data.with_columns(column.cast(ids).to_physical().cast(pl.Int64) for column in group)
    return data


@functools.cache
def fitted(kind):
    model = build(kind)
    task = task_of(model).name
    options = {"directed": False} if task == "links" else {}
    return model.fit(task_of(model).read(frame(task), names={at: f"name {at}" for at in range(100)}, **options))


def item_table():
    ids = pl.int_range(100, eager=True)
    return pl.DataFrame(
        {"id": ids, "shelf": "s" + (ids % 3).cast(pl.String), "price": ids % 10, "margin": 1e4 ** (ids % 2)}
    )


def changed(model):
    """Yield the result of each method that returns a new model."""
    yield model.with_items(item_table())
    if hasattr(model, "updated"):
        with warnings.catch_warnings(action="ignore", category=thali.DataWarning):
            yield model.updated(frame(task_of(model).name).tail(5).with_columns(pl.nth(0) + 1000))
    if hasattr(model, "without"):
        yield model.without([7, 8])


def main_list(model, subject=0, **options):
    """Ask the task's main list query, whose listed ids are then in the column "item"."""
    task = task_of(model).name
    if task == "baskets":
        return model.complete([subject], **options)
    if task in ("ratings", "events"):
        return model.recommend(subject, **options)
    return model.suggest(subject, **options).rename({"target": "item"})


def batch(model, subjects, **options):
    task = task_of(model).name
    if task == "baskets":
        return model.complete_many([[subject] for subject in subjects], **options)
    if task in ("ratings", "events"):
        return model.recommend(subjects, **options)
    return model.suggest(subjects, **options).rename({"target": "item"})


def answers(model):
    """Ask one query of each kind, and return plain rows."""
    task = task_of(model).name
    results = [main_list(model), main_list(model, diversity=0.6), batch(model, [1, 2, 3], n=3)]
    if task == "baskets":
        results += [model.similar(0), model.together(0)]
        results += [model.substitutes(COLA), model.complements(0), model.explain([1, 2], 0)]
        others = [model.log_prob([[0, 1], [2]]).tolist(), model.sample(3, random_state=1), model.best_set(size=3)]
    elif task == "ratings":
        results += [model.similar(0), model.explain(0, 1), model.recommend_for({0: 5, 1: 1})]
        others = [model.predict([0, 1], [2, 3]).tolist(), model.predict_proba([0], [2]).tolist()]
    elif task == "events":
        results += [model.similar(0), model.explain(0, 1), model.recommend_for([0, 1], cart=[2]), model.trending()]
        others = [model.audience(0).rows(), model.recommend(0, repeats="never", at="2026-07-10").rows()]
    else:
        results += [model.explain(0, 1), model.features()]
        others = [model.predict([0, 1], [2, 3]).tolist()]
    return [result.rows() for result in results] + others
