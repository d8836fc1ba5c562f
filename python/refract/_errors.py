"""The exceptions, one for each rf_status that a caller may want to tell apart."""

OK, EINVAL, ENOMEM, EIO, ENUMERIC, ECANCELLED, EDECLINED, ENETWORK, EREFUSED = range(9)
EFAULT = 9


class Error(Exception):
    """A failure of Refract's. `status` is its rf_status, as in refract.h."""

    status: int = EIO


class InputError(Error, ValueError):
    """Bad usage or bad input."""

    status = EINVAL


class NumericError(Error):
    """A computation on valid input broke down."""

    status = ENUMERIC


class Cancelled(Error):
    """`Client.cancel` stopped the call."""

    status = ECANCELLED


class NetworkError(Error):
    """The server cannot be reached, or makes no sense."""

    status = ENETWORK


class RefusedError(Error):
    """The server refused us, or is not the one expected."""

    status = EREFUSED


class FaultError(Error):
    """The hardware keeps computing wrongly."""

    status = EFAULT


class Decline(Exception):
    """Raised by a callback to pass a task up; the message says why."""


class RefractWarning(UserWarning):
    """What the program would print as a warning."""


def error_of(status: int, message: str) -> Error:
    kinds = InputError, NumericError, Cancelled, NetworkError, RefusedError, FaultError
    error = next((kind for kind in kinds if kind.status == status), Error)(message)
    error.status = status
    return error
