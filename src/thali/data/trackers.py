"""Analytics tools' events (Segment, GA4, Snowplow) as flat rows, for files and for the live server alike."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from thali.data.tables.headers import labelled
from thali.data.tables.nested import flat_rows
from thali.data.tables.values import NULL_WORDS, parse_number
from thali.errors import InputError, shown

if TYPE_CHECKING:
    from thali.data.reading import Reading

_IDENTITIES = {"anonymousId", "userId", "messageId", "client_id", "app_instance_id", "user_pseudo_id", "domain_userid"}
_PAYLOADS = re.compile(r"properties|traits|previousId|events|event_params|items|(contexts|unstruct_event|ti)(_.*)?")
_OWN = r"(properties|params|event_params|ecommerce|(contexts|unstruct_event)[^.]*(\.\w+)?)\."  # the event's fields
_PRODUCT = r"(.*\.)?(products|items|\w*product(\w*_\d+)?)\."
# Each field's paths, best first. The first that has a value stands.
_PATHS = {
    "id": ("messageId", "event_id", rf"{_OWN}event_id"),
    "user": ("userId", "user_id"),
    "anonymous_id": ("previousId", "anonymousId", "user_pseudo_id", "client_id", "app_instance_id", "domain_userid"),
    "item": (
        *(rf"{start}{name}" for name in ("product_?[iI]d", "item_?[iI]d") for start in (_PRODUCT, _OWN)),
        *(rf"{_PRODUCT}id", rf"{_PRODUCT}sku", rf"{_OWN}sku", "ti_sku"),
    ),
    "name": (rf"{_PRODUCT}(item_)?name", r"properties\.name", "ti_name"),
    "event": (r".*ecommerce_action[_\d]*\.type", "se_action", "event_name", "event", "name", "type"),
    "time": (
        *("timestamp", "event_timestamp", r"(params\.)?timestamp_micros", "originalTimestamp", "sentAt", "receivedAt"),
        *("derived_tstamp", "collector_tstamp"),
    ),
    "basket": (rf"{_OWN}(order|transaction)_?[iI]d", "ti_orderid"),
    "weight": (rf"{_PRODUCT}quantity", rf"{_OWN}quantity", "ti_quantity"),
    "price": (rf"{_PRODUCT}price", rf"{_OWN}(price|unitPrice)", "ti_price"),
    "total": (rf"{_OWN}(revenue|total|value|purchase_revenue)",),
    "list": (rf"{_PRODUCT}(item_)?list_id", rf"{_OWN}(item_)?list(_id)?"),
    "slot": (rf"{_PRODUCT}(position|index|item_list_index)", rf"{_OWN}(position|slot)"),
}


def is_tracked(body: Any) -> bool:
    """Tell whether parsed JSON is a tracker's event, or a batch or list of them."""
    if isinstance(body, Mapping) and isinstance(body.get("batch"), list):
        return True
    if isinstance(body, list):
        return any(isinstance(event, Mapping) and is_tracked(event) for event in body[:200])
    if not isinstance(body, Mapping) or "item" in body or _IDENTITIES.isdisjoint(body):
        return False
    is_message = "type" in body and not body.keys().isdisjoint(("anonymousId", "messageId"))
    has_payload = any(_PAYLOADS.fullmatch(str(key)) and key != "items" for key in body)
    has_products = "items" in body and "user_pseudo_id" in body
    return has_payload or has_products or (is_message and body["type"] in ("page", "screen", "identify", "track"))


def tracked_rows(body: Any, reading: "Reading | None" = None) -> list[dict[str, Any]]:
    """Return a row for each product of each event, and one whose item is None for an event that has no product.

    Times are as they were sent. `place` numbers the events, and `line` an event's rows. The `reading` of a model's
    fit says which fields are its context, and which paths were chosen in place of the usual ones.
    """
    chosen = {} if reading is None else reading.chosen
    rows = []
    for place, line, row, fields in tracked_fields(body):
        for role in ("user", "item", "event", "basket", "weight"):
            if isinstance(path := chosen.get(role), str) and path not in row:
                row[role] = field_at(fields, path) or row[role]
        context = {column: field_at(fields, column) for column in chosen.get("context", ())}
        rows.append(row | {"context": context, "place": place, "line": line})
    return rows


def tracked_fields(body: Any) -> Iterator[tuple[int, int, dict[str, Any], dict[str, Any]]]:
    """Yield each row's place and line, its usual fields, and all its fields by their paths."""
    for place, event in enumerate(_events(body)):
        if not isinstance(event, Mapping):
            raise InputError(f"Event {place + 1} must be an object, but is {shown(event)}.")
        lines = flat_rows(event, by_product=True)
        for line, fields in enumerate(lines):
            row = {name: _first(fields, paths) for name, paths in _paths_among(tuple(fields)).items()}
            price, total, count = (_number(value) for value in (row.pop("price"), row.pop("total"), row["weight"]))
            row["user"] = row["anonymous_id"] if row["user"] is None else row["user"]
            share = None if total is None else total / len(lines)
            yield place, line, row | {"value": share if price is None else price * (count or 1)}, fields


def field_at(fields: Mapping[str, Any], path: str) -> Any:
    """Return the field with a path, or with one that ends so. An event about one product may hold it in no list."""
    paths = tuple(fields)
    for wanted in (path, re.sub(r"\.(products|items)\.", ".", path), re.sub(r"^(properties)\.", r"\1.products.", path)):
        if (at := labelled(paths, wanted)) is not None:
            return fields[paths[at]]
    return None


def _events(body: Any) -> Iterator[Any]:
    for message in body if isinstance(body, list) else [body]:
        key = next((key for key in ("batch", "events") if isinstance(message, Mapping) and key in message), None)
        if key is None or not isinstance(message[key], list):
            yield message
            continue
        shared = {name: value for name, value in message.items() if name not in (key, "messageId")}
        yield from (shared | event if isinstance(event, dict) else event for event in message[key])


@lru_cache(maxsize=256)
def _paths_among(paths: tuple[str, ...]) -> dict[str, list[str]]:
    return {
        name: [path for pattern in patterns for path in paths if re.fullmatch(pattern, path)]
        for name, patterns in _PATHS.items()
    }


def _first(fields: Mapping[str, Any], paths: Sequence[str]) -> Any:
    values = (fields[path] for path in paths if not isinstance(fields[path], list | bool))
    return next((value for value in values if value not in (None, "") and value not in NULL_WORDS), None)


def _number(value: object) -> float | None:
    number = None if value is None else parse_number(str(value))
    return number if number == number else None
