"""Federated learning with spectral sharding. docs/python.md is the manual."""

from typing import TYPE_CHECKING

from refract import _library
from refract._by_hand import merge, shard, spectrum
from refract._client import Client, Progress
from refract._errors import (
    Cancelled,
    Decline,
    Error,
    FaultError,
    InputError,
    NetworkError,
    NumericError,
    RefractWarning,
    RefusedError,
)
from refract._files import Arrays
from refract._server import Strategy
from refract._simulate import Run, simulate
from refract._task import Report, Task, Tensor

__all__ = [
    "Arrays",
    "Cancelled",
    "Client",
    "Decline",
    "Error",
    "FaultError",
    "InputError",
    "NetworkError",
    "NumericError",
    "Progress",
    "RefractWarning",
    "RefusedError",
    "Report",
    "Run",
    "Strategy",
    "Task",
    "Tensor",
    "merge",
    "shard",
    "simulate",
    "spectrum",
]

__version__: str

if not TYPE_CHECKING:  # or a checker would accept any name at all

    def __getattr__(name: str) -> str:
        if name == "__version__":  # on demand, as importing loads no library
            return _library.decode(_library.device().rf_version())
        raise AttributeError(f"module 'refract' has no attribute '{name}'")
