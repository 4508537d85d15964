"""The commands `info`, `embed`, `summarize` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import thali
from thali.cli.asking import Question, only_with
from thali.cli.flags import LISTING, READING, as_argument
from thali.cli.options import ANY_READER, Count, Flags, Given, ModelFile, Output, Seed, writable
from thali.cli.terminal import note
from thali.cli.values import parsed

_Pretrained = Annotated[str | None, Option(metavar="NAME", help="A Hugging Face model's name, or its folder.")]


def info(model_file: ModelFile, output: Output = None) -> None:
    """Show a model's settings, data and warnings."""
    from thali.cli.output import emit

    emit(thali.load(model_file).info(), output)


def embed(
    table: Annotated[str, Argument(metavar="TABLE", help="The item table.")],
    column: Annotated[
        list[str], Option(metavar="NAME", help="A column of texts, or of pictures' files. Repeat it to join texts.")
    ],
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE.parquet", help="The new table.", callback=writable(".parquet"))
    ],
    model: _Pretrained = None,
    *,
    reader: Annotated[Given, Flags("sep", "encoding", "query")],
) -> None:
    """Add a column of vectors to an item table, from its texts or pictures."""
    from thali.media.tables import embed_table

    written = embed_table(table, output, column=column, model=model, **reader)
    note(f"Wrote {output}, with the column {written.columns[-1]}")


def summarize(
    path: Annotated[Path, Argument(metavar="FOLDER_OR_FILE", help="Pictures, a sentence a line, or an .npy file.")],
    n: Count = 10,
    keep: Annotated[
        list[str] | None, Option(metavar="WHICH", help="A picture, sentence, line or row to include. Repeat it.")
    ] = None,
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="People's summaries to learn from, one a line.")
    ] = None,
    model: _Pretrained = None,
    sheet: Annotated[Path, Option(metavar="FILE", help="Where the pictures' contact sheet goes.")] = Path(
        "summary.jpg"
    ),
    random_state: Seed = 0,
    *,
    reader: Annotated[Given, Flags("encoding")],
    output: Output = None,
) -> None:
    """Choose a few pictures, texts or vectors to stand for all."""
    from thali.cli.output import emit
    from thali.media.collection import summarize_collection

    contact_sheet = sheet if path.is_dir() else None
    chosen = summarize_collection(
        path,
        n=n,
        keep=keep or (),
        examples=examples,
        model=model,
        sheet=contact_sheet,
        encoding=reader.get("encoding"),
        random_state=random_state,
    )
    emit(chosen, output)
    if contact_sheet:
        note(f"Wrote the contact sheet {contact_sheet}")


def report(
    model_file: ModelFile,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="FILE.html", help="The page to write.", callback=writable(".html", ".htm")),
    ],
    test: Annotated[str | None, Option(metavar="FILE", help="Held-out data, to compare with baselines.")] = None,
    *,
    reader: Annotated[Given, Flags(*(name for name in ANY_READER if name != "value"))],
    options: Annotated[Given, Flags("impressions", "worth", *LISTING, "cooldown", "explore")],
) -> None:
    """Write one page on what a model learned."""
    question = Question(model_file, "info")
    if "value" in options and "value" in question.task.reader_options:  # a graph's column of links and gaps
        reader["value"] = as_argument("value", options.pop("value"))
    only_with(reader, test, "--test")
    question.checked(reader, READING + question.task.reader_options)
    held_out = None if test is None else question.model._read(test, **reader)
    thali.report.write(question.model, output, test=held_out, **parsed(options, question.model))
    note(f"Wrote {output}")
