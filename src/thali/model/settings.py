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
    allowed: list[str] = []
    for option in alternatives(hint):
        if get_origin(option) is Literal:
            if isinstance(value, str) and value in get_args(option):
                return
            allowed += map(repr, get_args(option))
            continue
        kind, phrase = _KINDS[option]
        fits = isinstance(value, kind)
        if option in (int, float):
            fits = fits and not isinstance(value, bool) and abs(value) < math.inf
            fits = fits and (least is None or value >= least) and (above is None or value > above)
            fits = fits and (most is None or value <= most)
            bounds = {"at least": least, "above": above, "at most": most}
            rules = [f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None]
            phrase += f" ({' and '.join(rules)})" if rules else ""
        if fits:
            return
        allowed.append(phrase)
    raise InputError(f"{name} must be {' or '.join(allowed)}, but got {shown(value)}.")


def check_settings(model: Any) -> None:
    hints = field_types(type(model))  # type: ignore[arg-type]
    for field in dataclasses.fields(model):
        check_value(field.name, getattr(model, field.name), hints[field.name], **field.metadata)
    if model.n_jobs == 0:
        raise InputError("n_jobs must be at least 1, or None for every core, but got 0.")
