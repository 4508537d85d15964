"""The commands that change a model with no refit. Each holds the output's lock, so that two at once both count."""

import inspect
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from thali.cli.asking import Question, only_with
from thali.cli.flags import READING
from thali.cli.options import ANY_READER, DATA, Destination, Flags, Given, ModelFile, writable
from thali.cli.serving import open_live
from thali.cli.terminal import note, note_facts
from thali.cli.values import ids
from thali.data.files import changing
from thali.errors import InputError, counted

_ITEM_TABLES = ("item_features", "target_features", "node_features")


def _turn_to_write(path: Path) -> AbstractContextManager[None]:
    return changing(path, lambda: note(f"Waiting for another command that is changing {path}"))


def update(
    model_file: ModelFile,
    file: Annotated[str | None, Argument(metavar="[FILE]", help=f"New data, read as the fit's was. {DATA}")] = None,
    *,
    output: Destination,
    put_items: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to add to the item table, or to replace its own.")
    ] = None,
    put_users: Annotated[
        Path | None, Option("--put-users", "--user-features", metavar="FILE", help="The same for the user table.")
    ] = None,
    reader: Annotated[Given, Flags(*ANY_READER, "names", "name_column")],
    tables: Annotated[Given, Flags("impressions", "categorical", *_ITEM_TABLES)],
) -> None:
    """Take in new data or rows of side tables, or replace the whole item table, with no refit."""
    only_with(reader, file, "new data")
    impressions, codes = tables.pop("impressions", None), tables.pop("categorical", ())
    if len(tables) + bool(put_items) > 1 or not any([file, put_items, put_users, impressions, tables]):
        raise InputError("Give any of a FILE of new data, --impressions, --put-users, and one table of the items.")
    with _turn_to_write(output):
        question = Question(model_file, "with_items")
        model, task = question.model, question.task
        question.checked(tables, task.fit_options)
        data = None
        if file is not None:
            data = model._read(
                file, **question.checked(reader, (*READING, *task.reader_options, "names", "name_column"))
            )
            note_facts(data.reading.facts)
        takes = inspect.signature(model.updated).parameters if hasattr(model, "updated") else {}
        rows = {"item_features": put_items, "user_features": put_users, "impressions": impressions}
        rows = {name: table for name, table in rows.items() if table is not None}
        if put_items and "item_features" not in takes:
            tables = {"items": model._put(rows.pop("item_features"), whole=True).to_frame()}
        if spare := rows.keys() - takes.keys():
            flag = "--impressions" if "impressions" in spare else "--put-users"
            raise InputError(f"{flag} does not apply to a model of {task.name}.")
        if data is not None and not takes:
            raise InputError(f"{type(model).__name__} cannot take in new {task.name}. Fit it again.")
        if data is not None or rows:
            model = model.updated(data, **rows, **{"categorical": codes} if "categorical" in takes else {})
        for table in tables.values():
            model = model.with_items(table, categorical=codes)
        model.save(output)
    note(f"Wrote {output}")


def forget(
    model_file: ModelFile,
    users: Annotated[list[str], Argument(metavar="USER...", help="Users or nodes, or a file with one on each line.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="MODEL", help="The .thali file to write.", callback=writable())
    ] = None,
    store: Annotated[str | None, Option(metavar="URL", help="A live model's store, in place of -o.")] = None,
) -> None:
    """Remove people from a model, with no refit."""
    if store is not None and (output is None or output.resolve() == model_file.resolve()):
        with open_live(model_file, store) as live:
            gone = live.forget(ids(users, live.model))
        return note(f"Forgot {counted(gone['users'], 'user')}, in the store and in every kept model.")
    if store is not None or output is None:
        raise BadParameter("give either -o MODEL or, for a live model, --store URL.")
    if Path(f"{output}.kept").is_dir():
        raise InputError(f"{output} is a live model, whose store and kept models would bring them back. Give --store.")
    with _turn_to_write(output):
        question = Question(model_file, "without")
        people = ids(users, question.model)
        question(people[0] if len(people) == 1 else people).save(output)  # a lone unknown id is an error
    return note(f"Wrote {output}")
