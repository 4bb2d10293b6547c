"""A run directory: which job it belongs to, its result, and its checkpoints."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import (
    BEST,
    CHECKPOINTS,
    CRITICS,
    EARLIER,
    FINAL,
    FORMAT,
    IDENTITY,
    JOB,
    METRICS,
    RESULT,
    SNAPSHOTS,
    atomic_write,
    digest,
    read_stamped,
    reading,
    strict_json,
    write_json,
    write_text,
)
from rl_service.jobs.files import flattened, read_job, to_yaml
from rl_service.jobs.fingerprints import fingerprint_of_format_1
from rl_service.jobs.identity import Fingerprint, continued_job, first_change
from rl_service.jobs.upgrade import upgraded_job
from rl_service.runs.checkpoints import Checkpoints
from rl_service.runs.metrics import MetricsFile

if TYPE_CHECKING:
    from rl_service.training.plan import Plan

RESULTS = (JOB, METRICS, FINAL, BEST, CRITICS, RESULT)


def read_result(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    with reading(path):
        result = json.loads(path.read_bytes())
        if not all(isinstance(value, int | float | None) for value in result["evaluation"].values()):
            raise ValueError("a figure is not a number")
        float(result["evaluation"]["return_mean"] + result["env_steps"])
    return result


def cannot_extend(owner: str) -> InputError:
    return InputError(f"steps: {owner} is finished and kept no checkpoint to go on from; choose another --out")


class RunDirectory:
    """run.json records the job, so job.yaml is a copy for people: an edit to it changes nothing that was run."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name or str(path)
        self.owner = f"the run in {self.name}"
        self.identity = read_stamped(path / IDENTITY)
        self.metrics, self.checkpoints = MetricsFile(path / METRICS), Checkpoints(path / CHECKPOINTS)
        if self.identity and not {"id", "named_keys"} <= self.identity.keys():
            with reading(path / IDENTITY):
                raise ValueError("it lacks the run's id")

    def stored_job(self) -> dict[str, Any] | None:
        """None before the run has begun."""
        copy = self._job_file()
        return upgraded_job(self.identity["job"]) if self.identity and "job" in self.identity else copy

    def _job_file(self) -> dict[str, Any] | None:
        """What job.yaml says now. It is all that format 1 recorded."""
        path, identity = self.path / JOB, self.identity or {}
        if not path.exists() and ("job" in identity or not self._results()):
            return None
        with reading(path):
            if digest(path.read_bytes()) == identity.get("job_file"):  # YAML is slow to parse
                return upgraded_job(identity["job"])
            job = read_job(path, as_stored=True)
            for key in {"algorithm", "env", "steps", "seed", "resources"} - job.keys():
                raise KeyError(key)
            return upgraded_job(job)

    def stored_fingerprint(self, job: Mapping[str, Any]) -> Fingerprint:
        if self.identity and "fingerprint" in self.identity:
            return self.identity["fingerprint"]
        if not (policy := self.path / FINAL).exists():
            return {}
        with reading(policy, SafetensorError):
            return fingerprint_of_format_1(policy, job)

    def plan_to_continue(self, requested: Mapping[str, Any], plan: Plan) -> Plan:
        """`plan`, unless the stored job keeps settings that today's presets would change."""
        from rl_service.jobs.resolve import make_plan  # reports read directories, and need no torch

        job = self.job_to_continue(requested, plan.record)
        return plan if job == plan.record else make_plan(job)

    def job_to_continue(self, requested: Mapping[str, Any], resolved: dict[str, Any]) -> dict[str, Any]:
        """The job to run here, given the one that the user asked for."""
        if not self.identity:
            for name in self._results():
                raise InputError(f"--out: {self.name} holds {name} but is not a run; choose another directory")
        if not (self.identity and (stored := self.stored_job())):
            return resolved
        job = continued_job(stored, self.identity["named_keys"], requested, resolved, self.owner)
        old, edited = flattened(stored), flattened(self._job_file() or stored)
        if key := first_change(old, edited):  # or writing it again would lose the edit
            raise InputError(
                f"{key} is {edited.get(key)!r} in {self.name}/{JOB}, but the run was made with {old.get(key)!r}; "
                "restore that file, or move it away"
            )
        if (result := self.result()) and result["env_steps"] < job["steps"] and not self.checkpoints.paths():
            raise cannot_extend(self.owner)
        return job

    def _results(self) -> list[str]:
        return [name for name in (*RESULTS, CHECKPOINTS, EARLIER, SNAPSHOTS) if (self.path / name).exists()]

    def begin(self, requested: Mapping[str, Any], job: dict[str, Any], fingerprint: Fingerprint) -> None:
        """Record the job, and set aside a result that it supersedes."""
        if result := self.result():
            self._set_aside(self.path / EARLIER / str(result["env_steps"]))
        identity = self.identity or {"id": uuid.uuid4().hex, "named_keys": list(flattened(requested))}
        text = to_yaml(job)
        record = {"job": job, "job_file": digest(text.encode()), "fingerprint": fingerprint}
        self.identity = identity | {"format": FORMAT} | record
        write_json(self.path / IDENTITY, self.identity)
        write_text(self.path / JOB, text)

    def _set_aside(self, folder: Path) -> None:
        """The copy is a finished run of its own, and is whole before this one stops being finished."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in (IDENTITY, *RESULTS):
            if (self.path / name).exists():
                with atomic_write(folder / name) as copy:
                    copy.write((self.path / name).read_bytes())
        (self.path / RESULT).unlink()

    def result(self) -> dict[str, Any] | None:
        return read_result(self.path / RESULT)

    def finish(self, result: Mapping[str, Any]) -> None:
        write_text(self.path / RESULT, strict_json(result, indent=2) + "\n")
