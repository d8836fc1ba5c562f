"""Small files that are either whole or absent."""

import json
import os
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Json) -> None:
    write_whole(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Json:
    """Empty if there is no such file."""
    value: Json = json.loads(path.read_bytes()) if path.exists() else {}
    return value
