"""Every flag that stands for a Python argument, by that argument's name. A task's row lists those that it takes."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

_SEVERAL = "Repeat it, separate ids by commas, or name a file with one on each line."


def _flag(kind: Any, words: str, metavar: str | None = None, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=words)]


def _column(content: str, kind: Any = str) -> Any:
    return _flag(kind, f"The column of {content}.", "COLUMN")


def _table(content: str) -> Any:
    return _flag(Path, f"A side table of {content}.", "FILE")


COLUMNS = {
    "time": _column("times. Any COLUMN is a name, a number from 1, or 'none'"),
    "basket": _column("orders, or customers. Repeat it if several columns make one", list[str]),
    "item": _column("items"),
    "quantity": _column("quantities; 0 or less is no purchase"),
    "user": _column("users"),
    "rating": _column("ratings"),
    "source": _column("sources"),
    "target": _column("targets"),
    "relation": _column("relations"),
    "value": _column("1 (a link), 0 or -1 (none) and blank (unknown)"),
    "position": _column("each user's order of events, where there is no clock"),
    "event": _column("kinds of event, such as view and buy"),
    "weight": _column("counts, quantities or durations"),
    "id": _column("events' own ids, by which one that is sent again counts once"),
    "context": _flag(list[str], "A column that describes the visit, such as the device. Repeat it.", "COLUMN"),
    "status": _flag(list[str], "The column that marks cancelled orders, or 'none' to keep them. Repeat it.", "COLUMN"),
    "names": _flag(str, "A file of ids and names, or a column of names.", "FILE"),
    "name_column": _flag(list[str], "The column of names in that file. Repeat it to join several.", "COLUMN"),
    "categorical": _flag(list[str], "A side table's column whose numbers are codes. Repeat it.", "COLUMN"),
}
_READING = {
    "sep": _flag(str, "The separator, if it is not found."),
    "encoding": _flag(str, "For text that is not UTF-8, UTF-16 or cp1252.", "NAME"),
    "header": _flag(bool, "Whether the first row is a header, if it is not found."),
    "day_first": _flag(bool, "Whether 01/02/2026 is 1 February."),
    "merge_case": _flag(bool, "Whether ids that differ only in letter case are one."),
    "query": _flag(str, "What to select, where FILE is a sqlite:// or postgresql:// URL.", "SQL"),
    "layout": _flag(Literal["lists", "order-lines", "one-hot"], "What a row is."),
    "directed": _flag(bool, "Whether links have a direction."),
    "bipartite": _flag(bool, "Whether sources and targets are two kinds of node."),
    "ignore": _flag(list[str], "An item to leave out, such as postage, by id or name. Repeat it.", "ITEM"),
    "placeholders": _flag(list[str], "An id that means nobody, such as guest, or 'none'. Repeat it.", "ID"),
}
_FITTING = {
    "item_features": _table("items"),
    "user_features": _table("users"),
    "node_features": _table("nodes"),
    "target_features": _table("a bipartite graph's targets"),
    "pair_features": _table("pairs of nodes"),
    "impressions": _flag(Path, "Events: a table of what was shown, with user, item and time.", "FILE"),
    "new_items": _flag(bool, "Whether lists may hold items that only the item table has."),
}
_SETTINGS = {
    "random_state": _flag(int, "The seed of all random draws. By default, 0.", None, "--random-state", "--seed"),
    "n_jobs": _flag(int, "Threads. By default, every core."),
    "progress": _flag(bool, "Show bars. By default, on a terminal."),
    "goal": _flag(list[str], "The kind of event to predict. Repeat it. By default, all.", "KIND"),
    "negative": _flag(list[str], "A kind of event that counts against an item, or 'none'. Repeat it.", "KIND"),
    "shown": _flag(list[str], "A kind of event that says only that it was on screen, or 'none'. Repeat it.", "KIND"),
    "n_dimensions": _flag(int, "FLID: latent dimensions."),
    "step_size": _flag(float, "FLID: the optimizer's first step."),
    "noise_ratio": _flag(float, "FLID: noise sets for each basket."),
    "epochs": _flag(int, "FLID: passes over the data and the noise."),
    "optimizer": _flag(Literal["adagrad", "sgd"], "FLID."),
    "method": _flag(str, "DPP: fixed-point or em. IPM3F and M3F: variational, mode or gibbs.", "NAME"),
    "effort": _flag(Literal["quick", "normal", "thorough"], "Time against accuracy."),
    "liked": _flag(float, "The lowest rating that counts as liking."),
    "likelihood": _flag(Literal["probit", "max-margin"], "RatingModel."),
    "n_factors": _flag(int, "M3F, BPMF and PMF: the rank."),
    "penalty": _flag(float, "PMF: the ridge."),
    "iterations": _flag(int, "The papers' models: passes over the data."),
    "max_features": _flag(int, "Binary-feature models: the most features."),
    "concentration": _flag(float, "Binary-feature models: features expected of each row."),
    "cost": _flag(float, "Max-margin models: the weight of the hinge loss, C."),
    "margin": _flag(float, "MedLFRM: the hinge's margin."),
    "symmetric": _flag(bool, "MedLFRM: whether the weights are symmetric."),
    "rounds": _flag(int, "MedLFRM: rounds of updates."),
    "sweeps": _flag(int, "LFRM: Gibbs sweeps."),
}
_LISTING = {
    "n": _flag(int, "The length of a list. By default, 10.", None, "-n", "--n"),
    "candidates": _flag(list[str], f"List only these. {_SEVERAL}", "ID"),
    "exclude": _flag(list[str], f"Never list these. {_SEVERAL}", "ID"),
    "diversity": _flag(float, "From 0 (the best, and the default) to 1 (the most varied)."),
    "where": _flag(list[str], "Keep the items whose row says so: aisle=tea,wine or 'price<20'. Repeat it.", "RULE"),
    "or_blank": _flag(list[str], "Let blanks in this column pass its --where. Repeat it.", "COLUMN"),
    "at_most": _flag(list[str], "List at most N items with one value of a column. Repeat it.", "COLUMN=N"),
    "boost": _flag(list[str], "Multiply relevant items' chances by a column, or by ID=FACTOR. Repeat it.", "COLUMN"),
    "boost_strength": _flag(float, "The power of the boosts' factors. By default, 1."),
}
_ASKING = {
    "exclude_pairs": _flag(Path, "A table of whose list must not hold which item.", "FILE"),
    "unknown": _flag(Literal["error", "fallback"], "What to do if the one subject is unknown. By default, error."),
    "repeats": _flag(
        Literal["mix", "never", "only"], "Events: whether to list what the user has had. By default, mix."
    ),
    "cart": _flag(list[str], f"Events: what the user has picked already. {_SEVERAL}", "ITEM"),
    "at": _flag(str, "Events: when the list is for. By default, the end of the log.", "TIME"),
    "history": _flag(list[str], "Events: a file of the user's events that the model lacks, or their items.", "FILE"),
    "cooldown": _flag(str, "Events: leave out what the user had within this time, such as 7d.", "SPAN"),
    "explore": _flag(float, "Events: the share of places for items that are too new to judge."),
    "visit": _flag(
        list[str], "The visit, or a stranger's own field: device=phone. Repeat it.", "COLUMN=VALUE", "--context"
    ),
    "worth": _flag(str, "The item table's column of what a hit is worth, such as margin.", "COLUMN", "--value"),
    "side": _flag(Literal["source", "target"], "Which end of a link the nodes are."),
}
FLAGS: dict[str, Any] = COLUMNS | _READING | _FITTING | _SETTINGS | _LISTING | _ASKING

TEXT = ("sep", "encoding", "header")  # of any file
READING = (*TEXT, "time", "day_first", "merge_case", "placeholders", "query")  # of every reader, beside `names`
SETTINGS = ("random_state", "n_jobs", "progress")  # of every model
LISTING = tuple(_LISTING)
ARGUMENTS = {"visit": "context", "worth": "value"}  # whose names a reader's options have too, with other meanings
_SETS = ("context", "negative", "shown", "placeholders")  # of which 'none' is the empty one


def as_flag(name: str, value: object = None) -> str:
    """Spell a Python argument, and any value, as they are typed on the command line."""
    flag = name.replace("_", "-")
    if name in COLUMNS and value is not None:
        return f"--{flag} {'none' if value is False else value + 1 if isinstance(value, int) else value}"
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {value}"


def as_argument(name: str, value: Any) -> Any:
    """Turn a flag's value into the argument's. The command counts columns from 1, and Python from 0."""
    if name in _SETS:
        value = () if value == ["none"] else [part for text in value for part in text.split(",")]
    if name not in COLUMNS:
        return value
    if isinstance(value, str):
        return _as_column(value)
    columns = list(map(_as_column, value))
    return columns[0] if len(columns) == 1 and name not in ("categorical", "context") else columns


def _as_column(value: str) -> Any:
    return False if value == "none" else int(value) - 1 if value.isdecimal() and int(value) else value
