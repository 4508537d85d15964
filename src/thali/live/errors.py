"""What a live model refuses, in kinds that a server can map to statuses."""

from thali.errors import InputError


class StoreError(OSError):
    """The database is down, or a disk is full. Nothing was acknowledged, so send it again."""


class RateError(InputError):
    """An untrusted sender is over its rate, and may try again in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ConflictError(InputError):
    """The request is sound, but cannot be met in the present state."""


class UnknownExperimentError(InputError):
    """The store has no experiment of that name."""


class BadRowError(InputError):
    """One event or row refuses its whole batch. `place` is its index, and the field at fault if there is one."""

    def __init__(self, message: str, argument: str | None = None, place: tuple[int | str, ...] = ()) -> None:
        super().__init__(message, argument=argument)
        self.place = place
