"""A sweep in MLflow: a parent run, and a child for each trial."""

import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_service.runs.store import open_store, sqlite_file
from rl_service.runs.tracking import TrackedRun, find_or_create
from rl_service.sweeps.trial import trial_name

SWEEP_TAG, TRIAL_TAG = "rl_service.sweep", "trial"
PAGE = 100  # runs in one answer; each comes with all its params and metrics


@dataclass(frozen=True)
class Family:
    uri: str
    parent: TrackedRun
    host: str = field(default_factory=socket.gethostname)  # the driver's

    def child(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """`Run`'s arguments for a trial. What the sweep varies is a tag, so a variant groups under its own name."""
        tags = {
            **entry["setting"],
            "setting": entry["label"],
            "role": entry["role"],
            "sweep": self.parent.name,
            SWEEP_TAG: self.parent.id,
            TRIAL_TAG: entry["path"],
        }
        # Writers on several machines can corrupt a SQLite file. The driver sends what they leave.
        uri = None if sqlite_file(self.uri) and socket.gethostname() != self.host else self.uri
        return {"tracking_uri": uri, "name": trial_name(entry), "tags": tags, "parent": self.parent}

    def behind(self, entries: Mapping[str, Any], final_steps: Mapping[str, int]) -> set[str]:
        """The trials among `entries` that MLflow lacks, or has not seen end. `final_steps` are the finished ones'."""
        paths = set(entries)
        for run in self._children():
            tags, path = run.data.tags, run.data.tags.get(TRIAL_TAG)
            if path in final_steps:
                ended = run.info.status == "FINISHED" and tags.get("final_step") == str(final_steps[path])
            else:
                ended = run.info.status != "RUNNING"
            if ended and path in entries and tags.get("role") == entries[path]["role"]:
                paths.discard(path)
        return paths

    def _children(self) -> Iterator[Any]:
        client, experiment = open_store(self.uri)
        token, parent = None, find_or_create(client, experiment, self.parent).info.run_id
        while True:
            page = client.search_runs(
                [experiment], f"tags.`mlflow.parentRunId` = '{parent}'", max_results=PAGE, page_token=token
            )
            yield from page
            if not (token := page.token):
                return
