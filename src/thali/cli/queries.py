"""A command for each query of a saved model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import thali
from thali.catalogue import task_of
from thali.cli.options import Cluster, Listing, ModelFile, Output, Relation, Unknown, given
from thali.cli.reading import CartReading, PairReading, RatingPairs, arguments_for, only_with, reader_arguments
from thali.errors import InputError, shown

_ROWS_IN_BATCH = 100_000
_Item = Annotated[str, Argument(metavar="ITEM", help="An id or a name.")]
_Pairs = Annotated[Path, Argument(metavar="PAIRS_FILE", help="A table with a pair on each row.")]
_Everyone = Annotated[bool, Option("--all", help="Answer for every one that the model knows.")]
_Size = Annotated[int | None, Option(help="How many items a set holds, the given ones included.")]
_Given = Annotated[list[str] | None, Option("--given", metavar="ITEM", help="An item that the set holds. Repeat it.")]


def open_model(path: Path, query: str) -> Any:
    model = thali.load(path)
    if not hasattr(model, query):
        asks = {"baskets": "complete", "ratings": "recommend", "links": "suggest"}[task_of(model)]
        command = query.replace("_", "-")
        raise InputError(f"{path} is a model of {task_of(model)}, which cannot answer `{command}`. Try `thali {asks}`.")
    return model


def _emit(results: Any, output: Path | None) -> None:
    from thali.cli.output import emit

    emit(results, output)


def _listing(model: Any, listing: Listing) -> dict[str, Any]:
    arguments = given(listing)
    for name in {"candidates", "exclude"} & arguments.keys():
        arguments[name] = [found for text in arguments[name] for found in _ids(model, text)]
    return arguments


def _ids(model: Any, text: str) -> list[str]:
    """Take a flag's value as one id if the model knows it, else as a file of ids or a list with commas."""
    from thali.data.tables.sources import is_file
    from thali.data.tables.text import read_text

    record = model._record
    sides = (record.nodes, record.targets) if task_of(model) == "links" else (record.items,)
    if any(side is not None and side.encode(text)[0] >= 0 for side in sides):
        return [text]
    return list(filter(str.strip, read_text(text).splitlines() if is_file(text) else text.split(",")))


def _one_of(choices: dict[str, object]) -> None:
    if sum(map(bool, choices.values())) != 1:
        raise InputError(f"Give exactly one of these: {', '.join(choices)}.")


def _batches(ask: Callable[..., Any], subjects: Sequence[Any], n: int, cluster: str | None) -> Iterator[Any]:
    """Ask for a bounded number of rows at a time, over one connection to the cluster."""
    from thali.model.progress import bar, is_watched

    size = max(_ROWS_IN_BATCH * (1 if cluster is None else 20) // max(n, 1), 1)
    with ExitStack() as stack:
        if cluster is not None:
            from thali.cluster.connection import connect

            stack.enter_context(connect(cluster))
        advance = stack.enter_context(bar("Listing", len(subjects), visible=is_watched() and len(subjects) > size))
        for first in range(0, len(subjects), size):
            yield ask(subjects[first : first + size])
            advance(size)


def complete(
    model_file: ModelFile,
    items: Annotated[list[str] | None, Argument(metavar="ITEM...", help="The basket: ids or names.")] = None,
    baskets: Annotated[Path | None, Option(metavar="FILE", help="Complete every basket of a file instead.")] = None,
    *,
    listing: Listing,
    reader: CartReading,
    unknown: Unknown = "error",
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List the items that complete a basket."""
    if items and baskets:
        raise InputError("Give either ITEM... or --baskets, not both.")
    only_with(reader, baskets, "--baskets")
    model = open_model(model_file, "complete")
    options = _listing(model, listing)
    if baskets is None:
        return _emit(model.complete(items or [], unknown=unknown, **options), output)
    import numpy as np

    from thali.data.carts import numbered_carts

    carts = numbered_carts(thali.read_baskets(baskets, **reader_arguments(reader)))

    def ask(rows: range) -> Any:
        return model.complete_many(carts._subset(np.array(rows)), cluster=cluster, **options)

    return _emit(_batches(ask, range(len(carts)), listing.n, cluster), output)


def recommend(
    model_file: ModelFile,
    users: Annotated[list[str] | None, Argument(metavar="USER...", help="One or more users.")] = None,
    everyone: _Everyone = False,
    rated: Annotated[
        list[str] | None, Option(metavar="ITEM=RATING", help="Answer for someone new who gave these ratings.")
    ] = None,
    *,
    listing: Listing,
    unknown: Unknown = "error",
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List what users should see next."""
    if rated and users and all("=" in user for user in users):  # --rated A=5 B=1
        rated, users = rated + users, None
    _one_of({"USER...": users, "--all": everyone, "--rated": rated})
    model = open_model(model_file, "recommend")
    options = _listing(model, listing)
    if rated:
        _emit(model.recommend_for(dict(map(_rating, rated)), unknown=unknown, **options), output)
    elif users and len(users) == 1:
        _emit(model.recommend(users[0], unknown=unknown, **options), output)
    else:
        lists = _batches(
            lambda some: model.recommend(some, cluster=cluster, **options), users or model.users_, listing.n, cluster
        )
        _emit(lists, output)


def _rating(text: str) -> tuple[str, float]:
    from thali.data.tables.values import parse_number

    item, _, value = text.rpartition("=")
    if not item or (rating := parse_number(value)) is None or rating != rating:
        raise InputError(f"--rated takes ITEM=RATING, such as Alien=5, but got {shown(text)}.")
    return item, rating


def suggest(
    model_file: ModelFile,
    nodes: Annotated[list[str] | None, Argument(metavar="NODE...", help="One or more nodes.")] = None,
    everyone: _Everyone = False,
    relation: Relation = None,
    side: Annotated[Literal["source", "target"] | None, Option(help="Which end of a link the nodes are.")] = None,
    *,
    listing: Listing,
    unknown: Unknown = "error",
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List nodes' likeliest missing links."""
    _one_of({"NODE...": nodes, "--all": everyone})
    model = open_model(model_file, "suggest")
    options = _listing(model, listing) | {"relation": relation, "side": side}
    if nodes and len(nodes) == 1:
        _emit(model.suggest(nodes[0], unknown=unknown, **options), output)
    else:
        subjects = nodes or (model.targets_ if side == "target" else model.nodes_)
        _emit(
            _batches(lambda some: model.suggest(some, cluster=cluster, **options), subjects, listing.n, cluster), output
        )


def _about_an_item(query: str, summary: str) -> Callable[..., None]:
    def command(
        model_file: ModelFile, item: _Item, listing: Listing, unknown: Unknown = "error", output: Output = None
    ) -> None:
        model = open_model(model_file, query)
        _emit(getattr(model, query)(item, unknown=unknown, **_listing(model, listing)), output)

    command.__name__, command.__doc__ = query, summary
    return command


def _about_pairs(query: str, summary: str, flags: type) -> Callable[..., None]:
    def command(model_file: ModelFile, pairs_file: _Pairs, reader: Any, output: Output = None) -> None:
        import polars as pl

        from thali.data.pairs import read_pairs

        model = open_model(model_file, query)
        task = task_of(model)
        pairs = read_pairs(pairs_file, task, **arguments_for(task, reader))
        answers = getattr(model, query)(*pairs)
        if query == "predict_proba":
            columns = {f"probability_{level:g}": answers[:, at] for at, level in enumerate(model.levels_)}
        else:
            columns = {"score" if task == "links" else "rating": answers}
        _emit(pairs.hstack(pl.DataFrame(columns)), output)

    command.__annotations__["reader"] = flags
    command.__name__, command.__doc__ = query, summary
    return command


def explain(
    model_file: ModelFile,
    ids: Annotated[list[str], Argument(metavar="ID...", help="BASKET_ITEM... ITEM, or USER ITEM, or SOURCE TARGET.")],
    listing: Listing,
    relation: Relation = None,
    unknown: Unknown = "error",
    output: Output = None,
) -> None:
    """Say what led to an item or a link."""
    model = open_model(model_file, "explain")
    task = task_of(model)
    if len(ids) < 2 or (task != "baskets" and len(ids) > 2):
        wanted = {"baskets": "the basket's items, then the item", "ratings": "USER ITEM", "links": "SOURCE TARGET"}
        raise InputError(f"For a model of {task}, explain takes {wanted[task]}.")
    if relation is not None and task != "links":
        raise InputError(f"--relation does not apply to a model of {task}.")
    options = _listing(model, listing) | ({"relation": relation} if task == "links" else {})
    _emit(model.explain(ids[:-1] if task == "baskets" else ids[0], ids[-1], unknown=unknown, **options), output)


def _items(model: Any, sets: list[list[Any]]) -> Any:
    import polars as pl

    items = model._record.items
    positions = items.encode([item for members in sets for item in members])
    return pl.DataFrame({"item": items.decode(positions), **items.name_column(positions)})


def sample(
    model_file: ModelFile,
    n: Annotated[int, Option("-n", "--n", help="How many sets.")] = 10,
    size: _Size = None,
    given: _Given = None,
    stepwise: Annotated[bool, Option("--stepwise", help="Add one item at a time, up to --size.")] = False,
    random_state: Annotated[int | None, Option("--random-state", "--seed", help="The seed of the draws.")] = None,
    unknown: Unknown = "error",
    output: Output = None,
) -> None:
    """Draw baskets from a set model, an item a row."""
    import polars as pl

    model = open_model(model_file, "sample")
    sets = model.sample(n, size=size, given=given or (), stepwise=stepwise, random_state=random_state, unknown=unknown)
    numbers = pl.Series("basket", [number for number, members in enumerate(sets) for _ in members], pl.Int64)
    _emit(_items(model, sets).insert_column(0, numbers), output)


def best_set(
    model_file: ModelFile, size: _Size = None, given: _Given = None, unknown: Unknown = "error", output: Output = None
) -> None:
    """List the items of the most likely basket."""
    model = open_model(model_file, "best_set")
    _emit(_items(model, [model.best_set(size=size, given=given or (), unknown=unknown)]), output)


def marginals(model_file: ModelFile, given: _Given = None, unknown: Unknown = "error", output: Output = None) -> None:
    """Give each item's chance of being in a basket."""
    _emit(open_model(model_file, "marginals").marginals(given=given or (), unknown=unknown), output)


def log_prob(
    model_file: ModelFile,
    baskets_file: Annotated[Path, Argument(metavar="BASKETS_FILE", help="The baskets to score.")],
    reader: CartReading,
    output: Output = None,
) -> None:
    """Give each basket's log-probability."""
    import polars as pl

    from thali.data.carts import numbered_carts

    carts = numbered_carts(thali.read_baskets(baskets_file, **reader_arguments(reader)))
    values, errors = open_model(model_file, "log_prob").log_prob(carts, return_error=True)
    _emit(pl.DataFrame({"basket": carts.ids, "log_prob": values, "standard_error": errors}), output)


def features(model_file: ModelFile, output: Output = None) -> None:
    """List a graph's overlapping communities."""
    _emit(open_model(model_file, "features").features(), output)


COMMANDS = (
    complete,
    recommend,
    suggest,
    _about_pairs("predict", "Predict ratings, or score links.", PairReading),
    _about_pairs("predict_level", "Predict ratings as values of the scale.", RatingPairs),
    _about_pairs("predict_proba", "Give the chance of each rating.", RatingPairs),
    _about_an_item("substitutes", "List what replaces an item."),
    _about_an_item("complements", "List what goes with an item."),
    _about_an_item("similar", "List the items most like one."),
    explain,
    sample,
    best_set,
    marginals,
    log_prob,
    features,
)
