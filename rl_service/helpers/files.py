"""Stored files: their names, their format version, and writes that a crash cannot leave half done."""

import csv
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rl_service.helpers.errors import InputError

FORMAT = 2  # of run directories, checkpoints and policies
IDENTITY, JOB, RESULT, METRICS, CHECKPOINTS = "run.json", "job.yaml", "result.json", "metrics.csv", "checkpoints"
SWEEP, EARLIER, SNAPSHOTS, REPLAY = "sweep.json", "earlier", "snapshots", "replay"
FINAL, BEST, CRITICS = "policy.safetensors", "best_policy.safetensors", "critics.safetensors"
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError, RecursionError, csv.Error)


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


def strict_json(data: Any, **options: Any) -> str:
    """For other programs to read: JSON has no NaN or Infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(data, default=str), parse_constant=lambda _: None), **options)


def digest(content: bytes) -> str:
    """Windows' line endings, which git may give a file, change nothing."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Whatever goes wrong while a stored file is read and taken apart becomes one message that names it."""
    errors += DAMAGE
    try:
        yield
    except errors as error:
        if isinstance(error, InputError) and str(error).startswith(f"{path} "):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}); restore it, or move its directory away") from None


def read_stamped(path: Path) -> dict[str, Any] | None:
    """A JSON file that carries a format version, if it is there."""
    if not path.exists():
        return None
    with reading(path):
        stamped = json.loads(path.read_bytes())
        check_format(stamped["format"], path)
    return stamped


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer rl-service; upgrade to open it")
