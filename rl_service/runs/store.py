"""Which MLflow store runs log to, and how to open it."""

import logging
import os
import re
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

from rl_service.helpers.errors import TrainingError
from rl_service.helpers.files import atomic_write
from rl_service.helpers.uris import ESCAPE_IT, has_unescaped_password, shown, without_secrets

SQLITE = "sqlite:///"
EXPERIMENT = "rl-service"
MLFLOW_DEFAULTS = {
    "MLFLOW_MODEL_CATALOG_URI": "",  # or the server fetches a price list from the internet
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the tracker tries again by itself, without holding anything up
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def tracking_uri(home: Path = Path()) -> str:
    """`MLFLOW_TRACKING_URI`, else mlflow.db in `home`. A SQLite path is made absolute."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{home / 'mlflow.db'}"
    return f"{SQLITE}{database.resolve()}" if (database := sqlite_file(uri)) else uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) and "?" not in uri else None


def is_database_server(uri: str) -> bool:
    return re.match(r"(postgresql|mysql|mssql|sqlite)\b", uri) is not None and not sqlite_file(uri)


def failure(uri: str, error: Exception) -> str:
    """The store, and in one line what went wrong with it."""
    if isinstance(error, TrainingError):
        return f"{shown(uri)} ({error})"
    return f"{shown(uri)} ({without_secrets(str(error).strip() or repr(error), uri).splitlines()[0][:160]})"


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)


def connect(uri: str) -> Any:
    """An MLflow client."""
    if uri.startswith("http") and has_unescaped_password(uri):
        raise TrainingError(ESCAPE_IT)
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient  # slow to import, and reads the variables above

    logging.getLogger("alembic").setLevel(logging.ERROR)
    if (database := sqlite_file(uri)) and not database.exists():
        _create_database(database)
    return MlflowClient(uri)


def open_store(uri: str) -> tuple[Any, str]:
    """A client, and the id of the experiment that runs belong to."""
    client, name, database = connect(uri), experiment_name(), sqlite_file(uri)
    from mlflow import MlflowException

    if client.get_experiment_by_name(name) is None:
        artifacts = database and (database.parent / "mlruns").as_uri()
        try:
            client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was quicker
                raise
    experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        raise TrainingError(
            f"the experiment '{name}' was deleted; bring it back with `mlflow experiments restore --experiment-id "
            f"{experiment.experiment_id}`, with MLFLOW_TRACKING_URI set to this store, or name another in "
            "MLFLOW_EXPERIMENT_NAME"
        )
    return client, experiment.experiment_id


def _create_database(path: Path) -> None:
    """MLflow builds its tables in many steps, so that is done in memory.

    On disk each would wait for its write, and two processes or a kill would leave them broken for good.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            draft = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
            with closing(sqlite3.connect(draft, uri=True)) as database:  # it lasts while a connection is open
                SqlAlchemyStore(f"{SQLITE}{draft}&uri=true", (path.parent / "mlruns").as_uri()).engine.dispose()
                with atomic_write(path) as file:
                    file.write(database.serialize())
