"""`thali serve`, and the commands that manage a model with a store: `refit`, `rollback` and `experiment`."""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import thali
from thali.cli.asking import emit
from thali.cli.options import ModelFile, Output
from thali.cli.terminal import note
from thali.cli.values import json_or_file, numbers, pairs
from thali.errors import InputError
from thali.serve import run, run_with_store
from thali.serve.options import BUDGET, Options, StoreOptions

DECLINED = 3  # the status of a refit whose model did not go live
_STORE = "sqlite:///shop.db or postgresql://..."
_Store = Annotated[str, Option(metavar="URL", help=_STORE)]
_Force = Annotated[bool, Option("--force", help="Take the new model even if it is worse.")]
_Challengers = Annotated[
    list[str] | None, Option(metavar="NAME=FILE", help="A model that an experiment's variant may name. Repeat it.")
]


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


def _challengers(texts: list[str] | None) -> dict[str, Path]:
    named = pairs(texts or [], "--challenger takes NAME=FILE, such as new=next.thali")
    return {name: Path(file) for name, file in named.items()}


def serve(
    model_file: ModelFile,
    store: Annotated[str | None, Option(metavar="URL", help=f"Take events, and keep them here: {_STORE}")] = None,
    refit_every: Annotated[str | None, Option(metavar="SPAN", help="How often to refit, such as 6h.")] = None,
    retention: Annotated[str | None, Option(metavar="SPAN", help="How long to keep events. By default, 90d.")] = None,
    challenger: _Challengers = None,
    force: _Force = False,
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
        events_token=_secret("THALI_EVENTS_TOKEN") if store else None,
        no_token=no_token,
        hosts=tuple(allow_host or ()),
        origins=tuple(allow_origin or ()),
        budget=budget,
        access_log=access_log,
    )
    if store is None:
        if refit_every or retention or challenger or force:
            raise InputError("--refit-every, --retention, --challenger and --force need --store.")
        return run(model_file, options, note)
    kept = StoreOptions(
        store=store,
        refit_every=refit_every,
        retention=retention or StoreOptions.retention,
        challengers=_challengers(challenger),
        force=force,
    )
    return run_with_store(model_file, options, kept, note)


def open_live(path: Path, store: str, **more: Any) -> Any:
    """Open a live model for one command. With a mistyped store or path, it would only seem to succeed."""
    from thali.live.database import Database
    from thali.live.kept import KeptModels

    if path.exists() or Path(f"{path}.kept").is_dir():
        with closing(Database(store)) as database:
            if KeptModels(path, database).is_mismatched():
                raise InputError(
                    f"{path} has not been served with this store. Give the file and the --store that the server has."
                )
    return thali.Live(path, store=store, background=False, **more)


def refit(model_file: ModelFile, store: _Store, force: _Force = False) -> None:
    """Fit a live model anew, and swap it in unless it is worse. A declined one exits with 3."""
    with open_live(model_file, store) as live:
        state = live.refit(force=force)
    status, reason = state["refit"]["status"], state["refit"]["reason"] or ""
    if status == "failed":
        raise InputError(f"{reason} The old model stays.")
    if status == "declined":
        note(f"{reason} The old model stays.")
        raise Exit(DECLINED)
    note(f"The new model is live, as generation {state['generation']} of {model_file}.")


def rollback(model_file: ModelFile, store: _Store) -> None:
    """Return a live model to the one before, with all events since."""
    with open_live(model_file, store) as live:
        state = live.rollback()
    note(f"The model before is live again, with all events since, as generation {state['generation']} of {model_file}.")


def experiment(
    model_file: ModelFile,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="With none, list the experiments.")] = None,
    *,
    store: _Store,
    variants: Annotated[
        str | None,
        Option(
            metavar="JSON", help="""Start it, from this or its file: '{"control": {}, "b": {"boost": "margin"}}'."""
        ),
    ] = None,
    share: Annotated[
        list[str] | None, Option(metavar="VARIANT=SHARE", help="A variant's share of users. By default, equal.")
    ] = None,
    challenger: _Challengers = None,
    stop: Annotated[bool, Option("--stop", help="End it.")] = False,
    output: Output = None,
) -> None:
    """Start an A/B test of a live model, show its results, or stop it."""
    import polars as pl

    if (variants and stop) or (share and not variants) or (name is None and (variants or stop)):
        raise InputError("Give NAME with --variants and any --share to start, with --stop to end, or alone to look.")
    with open_live(model_file, store, challengers=_challengers(challenger)) as live:
        if name is None:
            columns = dict.fromkeys(("name", "status", "started_at", "stopped_at", "winner", "summary"), pl.String)
            return emit(pl.from_dicts(live.experiments(), columns), output)
        if variants:
            shares = numbers(share, "--share takes VARIANT=SHARE, such as control=0.9") if share else None
            started = live.start_experiment(name, json_or_file(variants, "--variants"), shares=shares)
            split = ", ".join(f"{variant} {part:.0%}" for variant, part in started["shares"].items())
            return note(f"Started {name}: {split}.")
        shown = live.stop_experiment(name) if stop else live.experiment(name)
    emit(pl.from_dicts(shown["results"]), output)
    return note(shown["summary"])
