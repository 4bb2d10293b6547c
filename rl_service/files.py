"""Stored files: their names, their format version, and writes that a crash cannot leave half done."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rl_service.errors import InputError

FORMAT = 2  # of run directories, checkpoints and policies
IDENTITY, JOB, RESULT, METRICS, CHECKPOINTS = "run.json", "job.yaml", "result.json", "metrics.csv", "checkpoints"
SWEEP = "sweep.json"
FINAL, BEST = "policy.safetensors", "best_policy.safetensors"


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """`path` keeps its old content until the new is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2) + "\n")


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer rl-service; upgrade to open it")
