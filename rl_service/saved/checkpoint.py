"""Checkpoint files: nested dictionaries of arrays and plain data, in one `.npz` with no pickle."""

import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import FORMAT, atomic_write, check_format


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := f"array_{len(arrays)}"] = array
        return {"$array": name}

    index = json.dumps({"format": FORMAT, "state": state}, default=set_aside)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"index": np.frombuffer(index.encode(), np.uint8), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, np.asarray(array))


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    """`np.savez` would copy a stretch of replay twice. Each agent's rows of it lie together, and need no copy."""
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array) | {"fortran_order": False})
    for block in [array] if array.flags.c_contiguous or array.ndim == 1 else array:
        file.write(np.ravel(block).view(np.uint8).data)


def read_checkpoint(path: Path, remedy: str = "", only: str | None = None) -> dict[str, Any]:
    """The archive's checksums cover every byte of the state. `only` is a section of plain data, to read alone."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            stored = json.loads(
                archive["index"].tobytes(),
                object_hook=lambda item: archive[item["$array"]] if "$array" in item and not only else item,
            )
    except FileNotFoundError:
        raise InputError(f"there is no checkpoint at {path}") from None
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"the checkpoint {path} is corrupt ({error}){remedy}") from None
    check_format(stored["format"], path)
    return stored["state"].get(only, {}) if only else stored["state"]
