"""A variant's options, laid over those of a request."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from thali.data.ids import as_list, spelling


def layered(request: Mapping[str, Any], variant: Mapping[str, Any]) -> dict[str, Any]:
    """The variant's options stand, but the request's rules still hold: no variant may list what is sold out."""
    arguments = {**request, **variant}
    for name in request.keys() & variant.keys():
        own, added = request[name], variant[name]
        if own is None or added is None:
            arguments[name] = added if own is None else own
        elif name == "where":
            arguments[name] = {**added, **{column: _both(rule, added.get(column)) for column, rule in own.items()}}
        elif name == "at_most":
            arguments[name] = {**added, **{column: min(most, added.get(column, most)) for column, most in own.items()}}
        elif name == "exclude":
            arguments[name] = [*as_list(own), *as_list(added)]
        elif name == "candidates":
            allowed = set(map(spelling, as_list(added)))
            arguments[name] = [item for item in as_list(own) if spelling(item) in allowed]
        elif name == "boost":
            arguments[name] = [each for part in (own, added) for each in (part if isinstance(part, list) else [part])]
    return arguments


def _both(own: Any, added: Any) -> Any:
    """Join two sets of comparisons on one column. Of any other two conditions, the request's stands."""
    if not isinstance(own, Mapping) or not isinstance(added, Mapping):
        return own
    joined = {**added, **own}
    for sign in own.keys() & added.keys() & {"<", "<=", ">", ">="}:
        with suppress(TypeError):
            joined[sign] = (min if "<" in sign else max)(own[sign], added[sign])
    if joined.get("or_blank"):
        joined["or_blank"] = bool(own.get("or_blank") and added.get("or_blank"))
    return joined
