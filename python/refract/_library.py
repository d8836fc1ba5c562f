"""Finding the C libraries, and include/refract.h in ctypes."""

import ctypes
import functools
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from refract._errors import Error, InputError

StrPath = str | os.PathLike[str]

LOG_WARNING = 1


class CError(Structure):
    _fields_ = (("message", c_char * 768),)


class CTaskInfo(Structure):
    _fields_ = (
        ("client", c_char_p),
        ("round", c_uint64),
        ("seed", c_uint64),
        ("epochs", c_size_t),
        ("batch", c_size_t),
        ("rate", c_double),
        ("momentum", c_double),
        ("decay", c_double),
        ("clip_lr", c_double),
        ("clip_norm", c_double),
        ("flip_crop", c_bool),
        ("holdout", c_double),
        ("dense_decay", c_double),
    )


class CTensorView(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        ("rows", c_size_t),
        ("cols", c_size_t),
        ("trains", c_bool),
        ("dtype", c_char_p),
        ("values", c_void_p),
        ("count", c_size_t),
        ("terms", c_size_t),
        ("u", c_void_p),
        ("v", c_void_p),
        ("omega", c_void_p),
        ("residual", c_void_p),
        ("role", c_char_p),
        ("tie_count", c_size_t),
        ("ties", POINTER(c_char_p)),
    )


class CReport(Structure):
    _fields_ = (("examples", c_uint64), ("loss", c_double), ("accuracy", c_double))


class CProgress(Structure):
    _fields_ = (
        ("stage", c_int),
        ("round", c_uint64),
        ("rounds", c_uint64),
        ("done", c_uint64),
        ("total", c_uint64),
    )


TrainFn = CFUNCTYPE(c_int, POINTER(CReport), c_void_p, c_void_p, POINTER(CError))
LogFn = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
ProgressFn = CFUNCTYPE(None, POINTER(CProgress), c_void_p)


class CClientOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("invite_file", c_char_p),
        ("server", c_char_p),
        ("token", c_char_p),
        ("pin", c_char_p),
        ("ca_file", c_char_p),
        ("proxy", c_char_p),
        ("insecure", c_bool),
        ("name", c_char_p),
        ("keep", c_double),
        ("holdout", c_double),
        ("scaling", c_char_p),
        ("state_folder", c_char_p),
        ("model_file", c_char_p),
        ("give_up_ms", c_uint64),
        ("max_bytes", c_uint64),
        ("data", c_void_p),
        ("train", TrainFn),
        ("evaluate", TrainFn),
        ("log", LogFn),
        ("progress", ProgressFn),
        ("context", c_void_p),
        ("budget_bytes", c_uint64),
        ("budget_is_process", c_bool),
        ("features", POINTER(c_char_p)),
        ("classes", POINTER(c_char_p)),
    )


def folder() -> Path:
    """Where the libraries are: in an installed package, or a checkout's build."""
    package = Path(__file__).resolve().parent
    if (package / "lib").is_dir():
        return package / "lib"
    return package.parents[1] / os.environ.get("REFRACT_BUILD", "build")


def require_server() -> None:
    """setup.py leaves a note if it could build librefract alone."""
    note = folder() / "client-only.txt"
    if note.exists():
        raise Error(note.read_text())


def load(name: str, signatures: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    """Each signature is a function's result, and then its arguments."""
    try:
        library = ctypes.CDLL(str(folder() / name))
    except OSError as cause:
        raise Error(f"cannot load {name}: {cause}") from None
    for function, (result, *arguments) in signatures.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = arguments
    return library


@functools.cache
def device() -> ctypes.CDLL:
    """librefract, which is all that a client needs."""
    err = POINTER(CError)
    return load(
        "librefract.so.0",
        {
            "rf_version": (c_char_p,),
            "rf_task_describe": (POINTER(CTaskInfo), c_void_p),
            "rf_task_tensor": (c_bool, POINTER(CTensorView), c_void_p, c_size_t),
            "rf_task_metadata": (c_char_p, c_void_p, c_char_p),
            "rf_task_cancelled": (c_bool, c_void_p),
            "rf_task_add_predictions": (
                c_int,
                c_void_p,
                c_size_t,
                c_size_t,
                c_void_p,
                c_void_p,
                c_void_p,
                err,
            ),
            "rf_task_add_score": (c_int, c_void_p, c_char_p, c_double, err),
            "rf_client_create": (
                c_int,
                POINTER(c_void_p),
                POINTER(CClientOptions),
                err,
            ),
            "rf_client_destroy": (None, c_void_p),
            "rf_client_run": (c_int, c_void_p, err),
            "rf_client_cancel": (None, c_void_p),
            "rf_client_fetch_model": (c_int, c_void_p, c_char_p, err),
        },
    )


def encode(text: StrPath) -> bytes:
    """A C string, which would otherwise end silently at a NUL."""
    encoded = (
        text.encode(errors="surrogateescape")
        if isinstance(text, str)
        else os.fsencode(text)
    )
    if b"\0" in encoded:
        raise InputError(f"{text!r} holds a NUL character")
    return encoded


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")
