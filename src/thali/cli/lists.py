"""The commands that answer with lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import thali
from thali.cli.asking import Question, emit, one_of, only_with
from thali.cli.flags import LISTING, READING
from thali.cli.options import Cluster, Flags, Given, ModelFile, Output
from thali.cli.values import json_or_file, numbers
from thali.errors import InputError
from thali.tasks import TASKS

_Item = Annotated[str, Argument(metavar="ITEM", help="An id or a name.")]
_Everyone = Annotated[bool, Option("--all", help="Answer for every one that the model knows.")]
_Relation = Annotated[str | None, Option(metavar="ID", help="Which relation, if the graph has several.")]
_Listing = Annotated[Given, Flags(*LISTING, "unknown")]
_PERSONAL = ("repeats", "cart", "visit", "cooldown", "explore")
_RATED = "takes ITEM=RATING, such as Alien=5"
CartReading = Annotated[Given, Flags(*READING, *TASKS["baskets"].reader_options)]


def _stated(**values: Any) -> Given:
    return {name: value for name, value in values.items() if value is not None}


def _for_each(question: Question, subjects: Any, cluster: str | None, output: Path | None) -> None:
    """One subject that is unknown is an error, and several get a fallback."""
    emit(question(subjects[0]) if len(subjects) == 1 else question.in_batches(subjects, cluster), output)


def complete(
    model_file: ModelFile,
    items: Annotated[list[str] | None, Argument(metavar="ITEM...", help="The basket: ids or names.")] = None,
    baskets: Annotated[str | None, Option(metavar="FILE", help="Complete every basket of a file instead.")] = None,
    *,
    flags: Annotated[Given, Flags(*LISTING, "exclude_pairs", "unknown")],
    reader: CartReading,
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List the items that complete a basket."""
    if items and baskets:
        raise InputError("Give either ITEM... or --baskets, not both.")
    only_with(reader, baskets, "--baskets")
    if baskets is None:
        if "exclude_pairs" in flags:
            raise InputError("--exclude-pairs is for the batch of --baskets. For one basket, give --exclude.")
        return emit(Question(model_file, "complete", flags)(items or []), output)
    import numpy as np

    from thali.data.carts import numbered_carts

    flags.pop("unknown", None)  # a batch always falls back
    question, carts = (
        Question(model_file, "complete_many", flags),
        numbered_carts(thali.read_baskets(baskets, **reader)),
    )
    return emit(question.in_batches(range(len(carts)), cluster, lambda rows: carts._subset(np.array(rows))), output)


def recommend(
    model_file: ModelFile,
    users: Annotated[list[str] | None, Argument(metavar="USER...", help="One or more users.")] = None,
    everyone: _Everyone = False,
    rated: Annotated[
        list[str] | None, Option(metavar="ITEM=RATING", help="Answer for someone new who gave these ratings.")
    ] = None,
    *,
    flags: Annotated[Given, Flags(*_PERSONAL, "at", "history", *LISTING, "exclude_pairs", "unknown")],
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List what users should see next."""
    if rated and users and all("=" in user for user in users):  # --rated A=5 B=1
        rated, users = rated + users, None
    is_newcomer = rated or ("context" in flags and not users and not everyone)
    one_of({"USER...": users, "--all": everyone, "--rated": is_newcomer})
    if is_newcomer:
        question = Question(model_file, "recommend_for", flags)
        question.checked(_stated(ratings=rated))
        ratings = numbers(rated or [], f"--rated {_RATED}")
        return emit(question(ratings if question.takes("ratings") else []), output)
    question = Question(model_file, "recommend", flags)
    return _for_each(question, users or question.model.users_, cluster, output)


def recommend_for(
    model_file: ModelFile,
    items: Annotated[
        list[str] | None, Argument(metavar="ITEM...", help="Their items, oldest first; for ratings, ITEM=RATING.")
    ] = None,
    history: Annotated[Path | None, Option(metavar="FILE", help="Events: a table of their events instead.")] = None,
    *,
    flags: Annotated[Given, Flags(*_PERSONAL, *LISTING, "unknown")],
    output: Output = None,
) -> None:
    """List what someone new should see next."""
    if items and history:
        raise InputError("Give either ITEM... or --history, not both.")
    question = Question(model_file, "recommend_for", flags)
    question.checked(_stated(history=history))
    is_rated = question.takes("ratings")
    emit(question(numbers(items or [], f"A rating model {_RATED}") if is_rated else history or items or []), output)


def suggest(
    model_file: ModelFile,
    nodes: Annotated[list[str] | None, Argument(metavar="NODE...", help="One or more nodes.")] = None,
    everyone: _Everyone = False,
    relation: _Relation = None,
    *,
    flags: Annotated[Given, Flags("side", *LISTING, "exclude_pairs", "unknown")],
    cluster: Cluster = None,
    output: Output = None,
) -> None:
    """List nodes' likeliest missing links."""
    one_of({"NODE...": nodes, "--all": everyone})
    question = Question(model_file, "suggest", flags | _stated(relation=relation))
    every = question.model.targets_ if flags.get("side") == "target" else question.model.nodes_
    _for_each(question, nodes or every, cluster, output)


def suggest_for(
    model_file: ModelFile,
    neighbours: Annotated[list[str], Argument(metavar="NEIGHBOUR...", help="The nodes that it has links to.")],
    relation: _Relation = None,
    *,
    flags: _Listing,
    output: Output = None,
) -> None:
    """List the likeliest links of a node that the graph lacks."""
    emit(Question(model_file, "suggest_for", flags | _stated(relation=relation))(neighbours), output)


def trending(
    model_file: ModelFile, flags: Annotated[Given, Flags("visit", "at", "explore", *LISTING)], output: Output = None
) -> None:
    """List what a stranger is likeliest to want now."""
    emit(Question(model_file, "trending", flags)(), output)


def rank(
    model_file: ModelFile,
    user: Annotated[str, Argument(metavar="USER", help="An unknown user, or -, is a stranger.")],
    items: Annotated[list[str] | None, Argument(metavar="ITEM...", help="Ids or names, new ones too.")] = None,
    table: Annotated[
        Path | None, Option("--items", metavar="FILE", help="A table of the items instead, with their numbers.")
    ] = None,
    *,
    flags: Annotated[Given, Flags("visit", "history", "at")],
    output: Output = None,
) -> None:
    """Put some items, such as a search's results, in the best order for a user."""
    one_of({"ITEM...": items, "--items": table})
    emit(Question(model_file, "rank", flags)(None if user == "-" else user, table or items), output)


def page(
    model_file: ModelFile,
    user: Annotated[str, Argument(metavar="[USER]", help="An unknown user, or -, is a stranger.")] = "-",
    rows: Annotated[
        str | None, Option(metavar="JSON", help="""The rows, or their file: '[{"query": "trending", "n": 6}]'.""")
    ] = None,
    *,
    flags: Annotated[Given, Flags("visit", "history", *LISTING)],
    output: Output = None,
) -> None:
    """List the rows of a whole page, with no item twice."""
    layout = None if rows is None else json_or_file(rows, "--rows")
    emit(Question(model_file, "page", flags)(None if user == "-" else user, rows=layout), output)


def audience(
    model_file: ModelFile, item: _Item, flags: Annotated[Given, Flags("repeats", *LISTING)], output: Output = None
) -> None:
    """List the users who are likeliest to want an item."""
    emit(Question(model_file, "audience", flags)(item), output)


def together(
    model_file: ModelFile,
    items: Annotated[list[str] | None, Argument(metavar="ITEM...", help="One or more items.")] = None,
    everyone: _Everyone = False,
    *,
    flags: Annotated[Given, Flags(*LISTING, "exclude_pairs", "unknown")],
    output: Output = None,
) -> None:
    """List what is bought with each item, with support, confidence and lift."""
    one_of({"ITEM...": items, "--all": everyone})
    emit(Question(model_file, "together", flags)(items[0] if items and len(items) == 1 else items or None), output)


def _about_an_item(query: str, summary: str) -> Callable[..., None]:
    def command(model_file: ModelFile, item: _Item, flags: _Listing, output: Output = None) -> None:
        emit(Question(model_file, query, flags)(item), output)

    command.__name__, command.__doc__ = query, summary
    return command


def explain(
    model_file: ModelFile,
    ids: Annotated[list[str], Argument(metavar="ID...", help="BASKET_ITEM... ITEM, or USER ITEM, or SOURCE TARGET.")],
    flags: Annotated[Given, Flags("visit", "history", *LISTING, "unknown")],
    relation: _Relation = None,
    output: Output = None,
) -> None:
    """Say what led to an item or a link."""
    question = Question(model_file, "explain", flags | _stated(relation=relation))
    takes_a_list = question.task.explains[0].endswith("...")
    if len(ids) < 2 or (len(ids) > 2 and not takes_a_list):
        raise InputError(f"For a model of {question.task.name}, explain takes {' '.join(question.task.explains)}.")
    emit(question(ids[:-1] if takes_a_list else ids[0], ids[-1]), output)


COMMANDS = (
    *(complete, recommend, recommend_for, trending, rank, page, audience, suggest, suggest_for, together),
    _about_an_item("substitutes", "List what replaces an item."),
    _about_an_item("complements", "List what goes with an item."),
    _about_an_item("similar", "List the items most like one."),
    explain,
)
