"""`thali serve`."""

import os
import re
from typing import Annotated

from typer import BadParameter, Option

from thali.cli.options import ModelFile
from thali.cli.terminal import note
from thali.serve import run
from thali.serve.options import BUDGET, Options


def _origins(given: list[str] | None) -> list[str]:
    origins = [origin.lower().removesuffix("/") for origin in given or ()]
    if not all(re.fullmatch(r"\*|[a-z][a-z\d+.-]*://[^/*\s]+", origin) for origin in origins):
        raise BadParameter("an origin is like https://shop.example, with no path; * allows any.")
    return origins


def _hosts(given: list[str] | None) -> list[str]:
    hosts = [re.sub(r":\d+$", "", host.lower()) for host in given or ()]
    if not all(re.fullmatch(r"\*|(\*\.)?[\w.-]+|\[[\da-f:.]+]", host) for host in hosts):
        raise BadParameter("a host is like recs.example, *.example, 10.0.0.5 or [fd00::5]; * allows any.")
    return hosts


def _secret(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def serve(
    model_file: ModelFile,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Processes that answer.")] = 1,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", callback=_hosts, help="A name that it answers to, beside loopback's. Repeat it."),
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Listen beyond loopback with no token, as something else guards it.")
    ] = False,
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
    options = Options(
        host=host,
        port=port,
        workers=workers,
        token=_secret("THALI_TOKEN"),
        no_token=no_token,
        hosts=tuple(allow_host or ()),
        origins=tuple(allow_origin or ()),
        budget=budget,
        access_log=access_log,
    )
    run(model_file, options, note)
