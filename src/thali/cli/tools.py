"""The commands `info`, `summarize`, `report` and `serve`."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import thali
from thali.cli.asking import Question, only_with
from thali.cli.flags import READING
from thali.cli.options import ANY_READER, Count, Flags, Given, ModelFile, Output, Seed, writable
from thali.cli.terminal import note
from thali.serve import run
from thali.serve.options import BUDGET, Options


def info(model_file: ModelFile, output: Output = None) -> None:
    """Show a model's settings, data and warnings."""
    from thali.cli.output import emit

    emit(thali.load(model_file).info(), output)


def summarize(
    path: Annotated[Path, Argument(metavar="FOLDER_OR_FILE", help="Pictures, a sentence a line, or an .npy file.")],
    n: Count = 10,
    keep: Annotated[
        list[str] | None, Option(metavar="WHICH", help="A picture, sentence, line or row to include. Repeat it.")
    ] = None,
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="People's summaries to learn from, one a line.")
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="A Hugging Face model's name, or its folder.")] = None,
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
    reader: Annotated[Given, Flags(*ANY_READER)],
) -> None:
    """Write one page on what a model learned."""
    only_with(reader, test, "--test")
    question = Question(model_file, "info")
    question.checked(reader, READING + question.task.reader_options)
    thali.report.write(question.model, output, test=None if test is None else question.model._read(test, **reader))
    note(f"Wrote {output}")


def _origins(given: list[str] | None) -> list[str]:
    origins = [origin.lower().removesuffix("/") for origin in given or ()]
    if not all(re.fullmatch(r"\*|[a-z][a-z\d+.-]*://[^/*\s]+", origin) for origin in origins):
        raise BadParameter("an origin is like https://shop.example, with no path; * allows any.")
    return origins


def serve(
    model_file: ModelFile,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Processes, which share the model.")] = 1,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", callback=_origins, help="A web site whose pages may call it, or *. Repeat it."),
    ] = None,
    budget: Annotated[
        float, Option(min=0, metavar="MILLIONS", help="Item scores that one sampling request may cost, or inf.")
    ] = BUDGET,
    access_log: Annotated[bool, Option("--access-log", help="Print a line for each request.")] = False,
) -> None:
    """Answer queries over HTTP. With THALI_TOKEN set, they need that bearer token."""
    token = os.environ.get("THALI_TOKEN", "").strip() or None
    options = Options(token=token, origins=tuple(allow_origin or ()), budget=budget, access_log=access_log)
    run(model_file, host, port, workers, options, note)
