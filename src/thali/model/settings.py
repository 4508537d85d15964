"""Checks of settings and arguments, whose messages name the setting, the rule and the value."""

import dataclasses
import math
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from thali.errors import InputError, shown
from thali.model.records import alternatives, field_types

Value = TypeVar("Value")

_KINDS: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool | np.bool_, "True or False"),
    str: (str, "text"),
    NoneType: (NoneType, "None"),
}


def setting(
    default: Value, *, least: float | None = None, above: float | None = None, most: float | None = None
) -> Value:
    """Declare a model's numeric setting with its bounds. Types and Literal choices come from the field's hint."""
    return dataclasses.field(default=default, metadata={"least": least, "above": above, "most": most})


def check_value(
    name: str,
    value: Any,
    hint: Any,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
) -> None:
    """Raise InputError unless `value` fits `hint` (a plain type, a Literal or a union) and the bounds."""
    for option in alternatives(hint):
        if get_origin(option) is Literal:
            fits = isinstance(value, str) and value in get_args(option)
        elif fits := isinstance(value, _KINDS[option][0]):
            fits = option not in (int, float) or _is_within(value, least, above, most)
        if fits:
            return
    bounds = {"at least": least, "above": above, "at most": most}
    rules = " and ".join(f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None)
    allowed = " or ".join(_phrase(option, rules) for option in alternatives(hint))
    raise InputError(f"{name} must be {allowed}, but got {shown(value)}.", argument=name)


def _is_within(value: Any, least: float | None, above: float | None, most: float | None) -> bool:
    if isinstance(value, bool) or not abs(value) < math.inf:
        return False
    return (least is None or value >= least) and (above is None or value > above) and (most is None or value <= most)


def _phrase(option: Any, rules: str) -> str:
    if get_origin(option) is Literal:
        return " or ".join(map(repr, get_args(option)))
    return _KINDS[option][1] + (f" ({rules})" if rules and option in (int, float) else "")


def check_settings(model: Any) -> None:
    hints = field_types(type(model))  # type: ignore[arg-type]
    for field in dataclasses.fields(model):
        if hints[field.name] is not Any:  # such a setting is checked against the data
            check_value(field.name, getattr(model, field.name), hints[field.name], **field.metadata)
    if model.n_jobs == 0:
        raise InputError("n_jobs must be at least 1, or None for every core, but got 0.", argument="n_jobs")
