"""The check that keeps Python's writers off a run's own files."""

import ctypes

from refract._errors import OK, error_of
from refract._library import CError, StrPath, decode, encode
from refract._server import _library, _loading


def check_output(path: StrPath) -> None:
    """Raises InputError if `path` belongs to a run."""
    with _loading:
        check = _library().rf_python_check_output
    err = CError()
    status = check(encode(path), ctypes.byref(err))
    if status != OK:
        raise error_of(status, decode(err.message))
