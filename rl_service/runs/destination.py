"""Where a command's results go."""

import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from rl_service.helpers.errors import InputError
from rl_service.runs.store import connect, experiment_name, failure, is_database_server, sqlite_file, tracking_uri
from rl_service.storage.locations import is_uri, local_path, safe_name


def is_new(out: str | None) -> bool:
    """Whether there is plainly nothing at `out` to resume."""
    return not (out and (is_uri(out) or local_path(out).exists()))


def destination(out: str | None, *name_parts: str) -> tuple[str, str]:
    """Where a command's results go, and the MLflow store that it logs to. Without `out`, a new folder in runs/."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return out or _new_directory(*name_parts), tracking_uri()

    def vanishes(path: Path | None) -> bool:
        return path is not None and path.resolve().is_relative_to(Path.cwd().resolve())

    temporary = "a Ray job's current directory is deleted when the job ends"
    if not out or (not is_uri(out) and vanishes(local_path(out))):
        raise InputError(f"--out: {temporary}; give an absolute path on a shared mount, or a storage URI")
    uri = tracking_uri(Path() if is_uri(out) else local_path(out).parent)
    if vanishes(sqlite_file(uri)):
        raise InputError(f"MLFLOW_TRACKING_URI: {temporary}; name a tracking server, or a database outside it")
    if is_database_server(uri) and not is_uri(_artifact_location(uri)):
        raise InputError(
            f"MLFLOW_TRACKING_URI: a database keeps no artifacts, and {temporary}; name a tracking server, or create "
            f"the experiment '{experiment_name()}' with a storage URI as its --artifact-location"
        )
    return out, uri


def _artifact_location(uri: str) -> str:
    try:
        experiment = connect(uri).get_experiment_by_name(experiment_name())
    except Exception as error:
        raise InputError(f"MLFLOW_TRACKING_URI: cannot tell where artifacts go in {failure(uri, error)}") from None
    return experiment.artifact_location if experiment else ""


def _new_directory(*name_parts: str) -> str:
    stem = "-".join([*map(safe_name, name_parts), time.strftime("%Y%m%d-%H%M%S")])
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            path.parent.mkdir(exist_ok=True)
            path.mkdir()
            break
        if not path.parent.is_dir():
            raise InputError("runs is not a directory; choose a place with --out")
    return str(path)
