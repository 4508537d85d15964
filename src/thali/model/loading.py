"""`thali.load`."""

from typing import Any

from thali.data.files import PathLike
from thali.errors import InputError, shown
from thali.model.archive import read_archive
from thali.model.records import UnknownRecordError, field_types
from thali.model.settings import check_settings
from thali.tasks import TASK_OF_MODEL, model_class


def load(path: PathLike, *, memory_map: bool = True) -> Any:
    """Open a model that `save` or `thali fit` wrote.

    A file over 64 MB is memory-mapped, and must not be overwritten in place while the model is in use (`save`
    replaces a file, which is safe). `memory_map=False` reads it all instead.
    """
    tree = read_archive(path, may_map=memory_map)
    try:
        if "checkpoint" in tree:
            raise ValueError("it is the checkpoint of a fit")
        if tree["model"] not in TASK_OF_MODEL:
            raise UnknownRecordError(f"the model {shown(tree['model'])}")
        kind = model_class(tree["model"])
        if later := tree["settings"].keys() - field_types(kind).keys():
            raise UnknownRecordError(f"the setting {shown(min(later))}")
        model = kind(**tree["settings"])
        check_settings(model)
        model._restore(tree)
        model._check()
    except UnknownRecordError as error:
        raise InputError(f"{path} holds {error}, which must be from a newer thali. Upgrade thali.") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a valid thali model: {str(error).rstrip('.')}.") from error
    return model
