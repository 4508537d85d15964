"""Every kind of model by name, and `load`. Importing this module imports none of them."""

import importlib
from typing import TYPE_CHECKING, Any

from thali.errors import InputError, shown

if TYPE_CHECKING:
    from thali.data.files import PathLike
    from thali.model.base import Model

# Class names by task, which is also their package. The first is the task's default.
MODELS = {
    "baskets": ("BasketModel", "FLID", "DPP", "Modular"),
    "ratings": ("RatingModel", "IPM3F", "M3F", "BPMF", "PMF"),
    "links": ("LinkModel", "MedLFRM", "LFRM"),
}
_TASKS = {name: task for task, names in MODELS.items() for name in names}


def model_class(name: str) -> Any:
    return getattr(importlib.import_module(f"thali.{_TASKS[name]}"), name)


def task_of(model: object) -> str:
    for kind in type(model).__mro__:
        if kind.__name__ in _TASKS:
            return _TASKS[kind.__name__]
    raise InputError(f"Expected a thali model, such as thali.BasketModel(), but got {shown(model)}.")


def load(path: "PathLike", *, memory_map: bool = True) -> Any:
    """Open a model that `save` or `thali fit` wrote.

    A file over 64 MB is memory-mapped, and must not be overwritten in place while the model is in use (`save`
    replaces a file, which is safe). `memory_map=False` reads it all instead.
    """
    from thali.model.archive import read_archive
    from thali.model.settings import check_settings

    tree = read_archive(path, may_map=memory_map)
    try:
        if "checkpoint" in tree:
            raise ValueError("it is the checkpoint of a fit")
        if tree["model"] not in _TASKS:
            raise ValueError(f"this release has no model {shown(tree['model'])}")
        model: Model[Any] = model_class(tree["model"])(**tree["settings"])
        check_settings(model)
        model._restore(tree)
        model._record.check()
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a valid thali model: {str(error).rstrip('.')}.") from error
    return model
