"""A served run of ResNet-18 at keep 0.1, with devices that are processes."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.devices import PATIENCE_SECONDS, RESNET, waiting

Command = Sequence[str | Path]


class Federation:
    def __init__(self, build: Path, folder: Path, stack: ExitStack) -> None:
        self._program, self._folder, self._stack = build / "refract", folder, stack
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, command: Command) -> Path:
        """Returns the file that takes the process's output."""
        log = self._folder.with_suffix(f".{len(self._processes)}.log")
        with log.open("wb") as out:
            process = subprocess.Popen(command, stdout=out, stderr=out)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self._processes.append(process)
        return log

    def invite(self) -> Path:
        path = self._folder.with_suffix(f".{len(self._processes)}.invite")
        command: Command = [self._program, "invite", self._folder, "--out", path]
        subprocess.run(command, capture_output=True, check=True)
        return path

    def await_file(self, name: str) -> float:
        """Returns the time at which the run's folder had it."""
        for _ in waiting(name):
            if (self._folder / name).exists():
                break
            time.sleep(0.005)
        return time.perf_counter()

    def await_round(self, number: int) -> float:
        return self.await_file(f"models/round-{number}.safetensors")

    def finish(self) -> None:
        for process in self._processes:
            if process.wait(PATIENCE_SECONDS) != 0:
                raise RuntimeError(f"{process.args!r} exited {process.returncode}")


@contextmanager
def federation(
    build: Path, folder: Path, flags: str, under: Command = ()
) -> Iterator[Federation]:
    """`under` is what starts the server, such as env with its arguments."""
    with ExitStack() as stack:
        f = Federation(build, folder, stack)
        words = f"serve {RESNET} --listen 127.0.0.1:0 {flags}".split()
        f.start([*under, build / "refract", *words, "--out", folder])
        f.await_file("endpoint")
        yield f
        f.finish()
