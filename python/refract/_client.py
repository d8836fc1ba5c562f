"""A device that joins a served run, and trains with a Python function."""

import ctypes
import hashlib
import math
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refract._call import Call
from refract._errors import OK, InputError, error_of
from refract._library import (
    LOG_WARNING,
    CClientOptions,
    CError,
    LogFn,
    ProgressFn,
    StrPath,
    TrainFn,
    decode,
    device,
    encode,
)
from refract._log import logger, note
from refract._task import Report, Task, perform

STAGES = "waiting", "downloading", "training", "uploading", "evaluating"
MAX_SECRET_BYTES = 1 << 16


@dataclass(frozen=True)
class Progress:
    """`done` and `total` count bytes in a transfer, and otherwise examples."""

    stage: str
    round: int
    rounds: int
    done: int
    total: int


def _read_secret(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as file:
            secret = file.read(MAX_SECRET_BYTES + 1)
    except OSError as cause:
        raise InputError(f"cannot read {path}: {cause.strerror}") from None
    if len(secret) > MAX_SECRET_BYTES:
        raise InputError(f"{path} is too large to be a token or an invitation")
    return secret


def _default_state(token: str | None, invite: StrPath | None, name: str) -> Path:
    """One folder for each token and name: the same as `refract client` uses."""
    if token is not None:
        secret = encode(token)
    elif invite is not None:
        secret = _read_secret(invite)
    else:
        raise InputError("give invite, or server and token or token_file")
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path.home() / ".local/state"
    digests = (hashlib.blake2b(x, digest_size=32) for x in (secret, encode(name)))
    return base / "refract" / "-".join(d.hexdigest()[:16] for d in digests)


def _optional(text: StrPath | None) -> bytes | None:
    return None if text is None else encode(text)


def _names(what: str, names: Iterable[str] | None) -> Any:
    """A C list that ends with NULL."""
    if names is None:
        return None
    if isinstance(names, str | bytes):
        raise TypeError(f"{what} must be a list of names, not one string")
    encoded = [encode(str(name)) for name in names]
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


class Client:
    """Takes part in a run of `refract serve`; docs/python.md has the options.

    `train` changes a task's tensors in place, and `evaluate` scores them. All
    callbacks run on the thread that called `run`.
    """

    def __init__(
        self,
        train: Callable[[Task], Report],
        evaluate: Callable[[Task], Report] | None = None,
        *,
        server: str | None = None,
        token: str | None = None,
        token_file: StrPath | None = None,
        invite: StrPath | None = None,
        pin: str | None = None,
        ca_file: StrPath | None = None,
        proxy: str | None = None,
        insecure: bool = False,
        name: str | None = None,
        keep: float = 1.0,
        holdout: float | None = None,
        scaling: str | None = None,
        state: StrPath | None = None,
        model_file: StrPath | None = None,
        give_up: float | None = None,
        max_bytes: int | None = None,
        budget_bytes: int | None = None,
        features: Iterable[str] | None = None,
        classes: Iterable[str] | None = None,
        progress: Callable[[Progress], object] | None = None,
        quiet: bool = False,
    ):
        if not callable(train):
            raise TypeError(f"train must be callable, not {type(train).__name__}")
        if token is not None and token_file is not None:
            raise InputError("give token or token_file, not both")
        if not keep > 0:  # C would read 0 as the default
            raise InputError(f"keep is a ratio from 0.001 to 1, not {keep}")
        if not 0 <= (give_up or 0) < 1e15 or not 0 <= (max_bytes or 0) < 2**64:
            raise InputError("give_up and max_bytes must be finite, and not negative")
        if budget_bytes is not None and not 0 < budget_bytes < 2**63:
            raise InputError(f"budget_bytes is a positive size, not {budget_bytes}")
        if token_file is not None:
            token = _read_secret(token_file).decode("utf-8-sig", "replace").strip()
        self.name = socket.gethostname() if name is None else name
        self.state = Path(
            _default_state(token, invite, self.name) if state is None else state
        )
        self._quiet, self._progress = quiet, progress
        self._busy = threading.Lock()
        self._alive = threading.RLock()  # a signal handler may enter it again
        self._call: Call | None = None

        # C keeps pointers to the callbacks in here.
        self._options = CClientOptions(
            size=ctypes.sizeof(CClientOptions),
            invite_file=_optional(invite),
            server=_optional(server),
            token=_optional(token),
            pin=_optional(pin),
            ca_file=_optional(ca_file),
            proxy=_optional(proxy),
            insecure=insecure,
            name=encode(self.name),
            keep=keep,
            holdout=holdout or 0,
            scaling=_optional(scaling),
            state_folder=encode(self.state),
            model_file=_optional(model_file),
            give_up_ms=math.ceil(1000 * (give_up or 0)),
            max_bytes=max_bytes or 0,
            budget_bytes=budget_bytes or 0,
            features=_names("features", features),
            classes=_names("classes", classes),
        )
        self._connect_callbacks(train, evaluate)
        self._handle, err = ctypes.c_void_p(), CError()
        status = device().rf_client_create(self._handle, self._options, err)
        if status != OK:
            raise error_of(status, decode(err.message))
        self._destroy = weakref.finalize(self, device().rf_client_destroy, self._handle)
        self._destroy.atexit = False  # a daemon thread may still be running it

    def _connect_callbacks(
        self, train: Callable[[Task], Report], evaluate: Callable[[Task], Report] | None
    ) -> None:
        # Weakly, so that a client that is dropped unlocks its state at once.
        me = weakref.proxy(self)

        def worker(callback: Callable[[Task], Report]) -> Any:
            return TrainFn(
                lambda out, task, _, err: me._relay(perform, callback, out, task, err)
            )

        self._options.train = worker(train)
        if evaluate is not None:
            self._options.evaluate = worker(evaluate)
        self._options.log = LogFn(
            lambda level, line, _: me._relay(me._log, level, line)
        )
        if self._progress is not None:
            self._options.progress = ProgressFn(lambda p, _: me._relay(me._show, p))

    def _relay(self, function: Callable[..., int | None], *arguments: Any) -> int:
        assert self._call
        return self._call.relay(function, *arguments)

    def _log(self, level: int, line: bytes) -> None:
        if level == LOG_WARNING:
            logger.warning("%s: %s", self.name, decode(line))
        else:
            note(f"{self.name}: {decode(line)}", self._quiet)

    def _show(self, pointer: Any) -> None:
        assert self._progress
        p = pointer.contents
        self._progress(Progress(STAGES[p.stage], p.round, p.rounds, p.done, p.total))

    def _conduct(self, work: Callable[[CError], int]) -> None:
        if not self._busy.acquire(blocking=False):
            raise InputError("the client is in another call already")
        try:
            self._settle()
            if not self._destroy.alive:
                raise InputError("the client is closed")
            self._call = Call(work, self.cancel)
            self._call.conduct()
        finally:
            if self._call and not self._call.is_alive():
                self._call = None
            self._busy.release()

    def _settle(self) -> None:
        """A second Ctrl-C may have left the last call stopping alone."""
        if self._call:
            self._call.join()
            self._call = None

    def run(self) -> None:
        """Joins, and does tasks until the run is over.

        It waits out failures of the network and of the server. After an
        exception it may be called again.
        """
        self._conduct(lambda err: device().rf_client_run(self._handle, err))

    def fetch_model(self, path: StrPath) -> None:
        """Writes the best model so far, cut to this device's class."""
        file = encode(path)
        self._conduct(
            lambda err: device().rf_client_fetch_model(self._handle, file, err)
        )

    def cancel(self) -> None:
        """Makes the call in progress, or else the next, raise Cancelled soon.

        `run` first tells the server that the device is leaving.
        Safe from any thread, from a callback and from a signal handler.
        """
        with self._alive:
            if self._destroy.alive:
                device().rf_client_cancel(self._handle)

    def close(self) -> None:
        """Releases the state folder."""
        if not self._busy.acquire(blocking=False):
            raise InputError("the client is in a call; cancel that, and wait for it")
        try:
            self._settle()
            with self._alive:
                self._destroy()
        finally:
            self._busy.release()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
