"""The commands that change a model with no refit. Each holds the output's lock, so that two at once both count."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument

from thali.cli.asking import Question, only_with
from thali.cli.flags import READING
from thali.cli.options import ANY_READER, DATA, Destination, Flags, Given, ModelFile
from thali.cli.terminal import note, note_facts
from thali.cli.values import ids
from thali.data.files import changing
from thali.errors import InputError

_ITEM_TABLES = ("item_features", "target_features", "node_features")


def _turn_to_write(path: Path) -> AbstractContextManager[None]:
    return changing(path, lambda: note(f"Waiting for another command that is changing {path}"))


def update(
    model_file: ModelFile,
    file: Annotated[str | None, Argument(metavar="[FILE]", help=f"New ratings, events or links. {DATA}")] = None,
    *,
    output: Destination,
    reader: Annotated[Given, Flags(*ANY_READER, "names", "name_column")],
    tables: Annotated[Given, Flags("categorical", "user_features", *_ITEM_TABLES)],
) -> None:
    """Take in new data, or today's item table, with no refit."""
    only_with(reader, file, "new data")
    with _turn_to_write(output):
        question = Question(model_file, "with_items" if file is None else "updated")
        model, task = question.model, question.task
        question.checked(tables, ("categorical", *task.fit_options))
        codes = {"categorical": tables.pop("categorical")} if "categorical" in tables else {}
        with_data = {name: tables.pop(name) for name in list(tables) if question.takes(name)}
        if len(tables) > 1 or tables.keys() - _ITEM_TABLES or (file is None and not tables):
            raise InputError("Give a FILE of new data, or one table of the items or nodes that are listed, or both.")
        if file is not None:
            reader = question.checked(reader, (*READING, *task.reader_options, "names", "name_column"))
            data = model._read(file, **reader)
            note_facts(data.reading.facts)
            model = question(data, **with_data, **codes if with_data else {})
        for table in tables.values():
            model = model.with_items(table, **codes)
        model.save(output)
    note(f"Wrote {output}")


def forget(
    model_file: ModelFile,
    users: Annotated[list[str], Argument(metavar="USER...", help="Users or nodes, or a file with one on each line.")],
    output: Destination,
) -> None:
    """Remove people from a model, with no refit."""
    with _turn_to_write(output):
        question = Question(model_file, "without")
        people = ids(users, question.model)
        question(people[0] if len(people) == 1 else people).save(output)  # a lone unknown id is an error
    note(f"Wrote {output}")
