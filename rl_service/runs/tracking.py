"""Keeps an MLflow run in step with a directory.

The directory is the record, and MLflow a view of it: every sync sends whatever the server lacks. So a server
that is down loses nothing and stops nothing, and a run that is resumed stays one MLflow run.
"""

import logging
import platform
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rl_service.helpers.uris import without_passwords
from rl_service.runs.metrics import Row
from rl_service.runs.store import failure, open_store

SYNC_SECONDS, CLOSING_SECONDS = 10, 90
MAX_METRICS, MAX_PARAMS = 1000, 100  # in one of MLflow's batches
ID_TAG = "rl_service.id"
PACKAGES = ("rl-service", "torch", "ray", "numba", "numpy", "mlflow")

log = logging.getLogger("rl_service")


@dataclass
class TrackedRun:
    """What one MLflow run should hold."""

    id: str
    name: str
    params: Mapping[str, Any]
    tags: Mapping[str, Any]  # unlike params, these may change
    home: Mapping[str, str]  # a `Workspace`'s. A copy of a directory has its id, but gets an MLflow run of its own
    rows: Callable[[], Sequence[Row]] = list
    parent: TrackedRun | None = None
    status: str = "RUNNING"
    summary: Mapping[str, float] = field(default_factory=dict)  # final figures, with their `env_steps`
    artifacts: Sequence[Path] = ()


class Tracker:
    """Syncs in the background until it is closed. With no `uri`, it leaves that to someone else."""

    def __init__(self, uri: str | None, record: TrackedRun) -> None:
        self.uri, self.record = uri, record
        self.up_to_date, self._failure = False, ""
        self._client: Any = None
        self._run_id: str | None = None
        self._sent_step = -1
        self.tried = threading.Event()  # set once a first sync has ended, well or not
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_syncing, daemon=True)
        self._thread.start()

    def close(self, status: str, summary: Mapping[str, float] | None = None, artifacts: Sequence[Path] = ()) -> None:
        self.record.status, self.record.summary, self.record.artifacts = status, summary or {}, artifacts
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)
        if not self.up_to_date:
            cause = f", at {self._failure}" if self._failure else ""
            advice = "Nothing is lost: once that is mended, run the same command again to send the rest."
            log.warning("MLflow is behind%s. %s", cause, advice)

    def _keep_syncing(self) -> None:
        last = False
        while not last:
            last = self._closing.is_set()
            try:
                self._sync(last)
                self.up_to_date, self._failure = last, ""
            except Exception as error:  # whatever is wrong with tracking, training goes on
                if not self._failure:
                    log.warning("Cannot log to MLflow at %s; training goes on.", failure(self.uri or "", error))
                self._run_id, self._failure = (
                    None,
                    failure(self.uri or "", error),
                )  # a batch may have arrived even so: ask again
            self.tried.set()
            self._closing.wait(SYNC_SECONDS)

    def _sync(self, last: bool) -> None:
        record = self.record
        if self.uri is None:
            return
        if self._run_id is None:
            self._client, experiment = open_store(self.uri)
            run = find_or_create(self._client, experiment, record)
            self._describe(run)
            self._run_id, self._sent_step = run.info.run_id, int(run.data.metrics.get("env_steps", -1))
        for batch in _batches([row for row in list(record.rows()) if row["env_steps"] > self._sent_step]):
            self._client.log_batch(self._run_id, metrics=[metric for row in batch for metric in _metrics(row)])
            self._sent_step = int(batch[-1]["env_steps"])
        if last:
            tags = self._client.get_run(self._run_id).data.tags
            if record.summary and tags.get("final_step") != str(record.summary["env_steps"]):
                final = [metric for metric in _metrics(record.summary) if metric.key != "env_steps"]
                self._client.log_batch(self._run_id, final, tags=_tags({"final_step": record.summary["env_steps"]}))
            for path in record.artifacts:
                send = self._client.log_artifacts if path.is_dir() else self._client.log_artifact
                send(self._run_id, str(path), path.name if path.is_dir() else None)
            self._client.set_terminated(self._run_id, record.status)

    def _describe(self, run: Any) -> None:
        from mlflow.entities import Param

        params = {_key(key): without_passwords(str(value))[:6000] for key, value in self.record.params.items()}
        missing = [Param(key, value) for key, value in params.items() if key not in run.data.params]
        for batch in batched(missing, MAX_PARAMS, strict=False):
            self._client.log_batch(run.info.run_id, params=list(batch))
        versions = {f"version.{name}": version(name) for name in PACKAGES} | {
            "version.python": platform.python_version()
        }
        self._client.log_batch(run.info.run_id, tags=_tags({**versions, **self.record.tags, **self.record.home}))
        if run.info.status != "RUNNING" and self.record.status == "RUNNING":
            self._client.update_run(run.info.run_id, "RUNNING")


def find_or_create(client: Any, experiment: str, record: TrackedRun) -> Any:
    for run in client.search_runs([experiment], f"tags.`{ID_TAG}` = '{record.id}'"):
        if _is_at(run.data.tags, record.home):
            return run
    tags = {ID_TAG: record.id, **record.home}
    if record.parent:
        tags["mlflow.parentRunId"] = find_or_create(client, experiment, record.parent).info.run_id
    return client.create_run(experiment, tags=tags, run_name=record.name)


def _is_at(tags: Mapping[str, str], home: Mapping[str, str]) -> bool:
    def place(directory: str) -> tuple[str | None, str]:
        parts = urlsplit(directory)  # credentials and options may change
        return parts.hostname, parts.path.rstrip("/") if parts.scheme else directory

    moved = "inode" in home and tags.get("inode") == home["inode"]
    return moved or place(tags.get("directory", home["directory"])) == place(home["directory"])


def _batches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Whole rows, so that the server's last `env_steps` says exactly how far it has got."""
    size = max(MAX_METRICS // max(map(len, rows), default=1), 1)
    return batched(rows, size, strict=False)


def _metrics(row: Mapping[str, float]) -> list[Any]:
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    return [Metric(_key(name), value, now, int(row["env_steps"])) for name, value in row.items()]


def _tags(tags: Mapping[str, Any]) -> list[Any]:
    from mlflow.entities import RunTag

    return [RunTag(_key(key), without_passwords(str(value))[:5000]) for key, value in tags.items()]


def _key(name: str) -> str:
    """MLflow refuses most punctuation in names, and names that look like a way out of a folder."""
    return re.sub(r"[^\w./ -]|^[./]|(?<=/)[./]|/$", "_", name)[:250]
