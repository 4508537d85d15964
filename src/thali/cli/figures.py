"""The commands that answer with predictions, probabilities, sets or what a model learned."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import thali
from thali.cli.asking import Question, emit
from thali.cli.flags import TEXT
from thali.cli.lists import CartReading
from thali.cli.options import Flags, Given, ModelFile, Output
from thali.tasks import TASKS

_Size = Annotated[int | None, Option(help="How many items a set holds, the given ones included.")]
_Held = Annotated[list[str] | None, Option("--given", metavar="ITEM", help="An item that the set holds. Repeat it.")]
_Unknown = Annotated[Given, Flags("unknown")]


def _about_pairs(query: str, summary: str) -> Callable[..., None]:
    columns = [column for task in TASKS.values() if query in task.queries for column in task.pair]

    def command(
        model_file: ModelFile,
        pairs_file: Annotated[Path, Argument(metavar="PAIRS_FILE", help="A table with a pair on each row.")],
        reader: Annotated[Given, Flags(*TEXT, *columns)],
        output: Output = None,
    ) -> None:
        import polars as pl

        from thali.data.pairs import read_pairs

        question = Question(model_file, query)
        task = question.task
        pairs = read_pairs(pairs_file, task.pair, **question.checked(reader, TEXT + task.pair))
        if (answers := question(*pairs)).ndim == 1:
            figures = {task.prediction: answers}
        else:
            figures = {f"probability_{level:g}": answers[:, at] for at, level in enumerate(question.model.levels_)}
        emit(pairs.hstack(pl.DataFrame(figures)), output)

    command.__name__, command.__doc__ = query, summary
    return command


def _items(model: Any, sets: list[list[Any]]) -> Any:
    import polars as pl

    items = model._listed_ids
    positions = items.encode([item for members in sets for item in members])
    return pl.DataFrame({"item": items.decode(positions), **items.name_column(positions)})


def sample(
    model_file: ModelFile,
    n: Annotated[int, Option("-n", "--n", help="How many sets.")] = 10,
    size: _Size = None,
    given: _Held = None,
    stepwise: Annotated[bool, Option("--stepwise", help="Add one item at a time, up to --size.")] = False,
    random_state: Annotated[int | None, Option("--random-state", "--seed", help="The seed of the draws.")] = None,
    *,
    flags: _Unknown,
    output: Output = None,
) -> None:
    """Draw baskets from a set model, an item a row."""
    import polars as pl

    question = Question(model_file, "sample", flags)
    sets = question(n, size=size, given=given or (), stepwise=stepwise, random_state=random_state)
    numbers = pl.Series("basket", [number for number, members in enumerate(sets) for _ in members], pl.Int64)
    emit(_items(question.model, sets).insert_column(0, numbers), output)


def best_set(
    model_file: ModelFile, size: _Size = None, given: _Held = None, *, flags: _Unknown, output: Output = None
) -> None:
    """List the items of the most likely basket."""
    question = Question(model_file, "best_set", flags)
    emit(_items(question.model, [question(size=size, given=given or ())]), output)


def marginals(model_file: ModelFile, given: _Held = None, *, flags: _Unknown, output: Output = None) -> None:
    """Give each item's chance of being in a basket."""
    emit(Question(model_file, "marginals", flags)(given=given or ()), output)


def log_prob(
    model_file: ModelFile,
    baskets_file: Annotated[str, Argument(metavar="BASKETS_FILE", help="The baskets to score.")],
    reader: CartReading,
    output: Output = None,
) -> None:
    """Give each basket's log-probability."""
    import polars as pl

    from thali.data.carts import numbered_carts

    carts = numbered_carts(thali.read_baskets(baskets_file, **reader))
    values, errors = Question(model_file, "log_prob")(carts, return_error=True)
    emit(pl.DataFrame({"basket": carts.ids, "log_prob": values, "standard_error": errors}), output)


def features(model_file: ModelFile, output: Output = None) -> None:
    """List a graph's overlapping communities."""
    emit(Question(model_file, "features")(), output)


def item_vectors(model_file: ModelFile, output: Output = None) -> None:
    """Give each item's vector, for a vector database."""
    emit(Question(model_file, "item_vectors")(), output)


COMMANDS = (
    _about_pairs("predict", "Predict ratings, or score links."),
    _about_pairs("predict_level", "Predict ratings as values of the scale."),
    _about_pairs("predict_proba", "Give the chance of each rating."),
    *(sample, best_set, marginals, log_prob, features, item_vectors),
)
