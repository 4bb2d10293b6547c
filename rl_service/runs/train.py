"""One run from start to result: drives an Algorithm, and keeps its directory and MLflow up to date."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rl_service.helpers.errors import Interrupted, WorkerLost
from rl_service.helpers.files import BEST, CRITICS, FINAL, JOB, METRICS, RESULT, SNAPSHOTS
from rl_service.jobs.files import flattened
from rl_service.jobs.identity import continued_fingerprint, digest_of, setting_of, task_of
from rl_service.rllib.algorithm import MethodAlgorithm
from rl_service.rllib.algorithms import algorithm_classes
from rl_service.runs.directory import RunDirectory
from rl_service.runs.metrics import Row, evaluation_in, read_rows, report_row
from rl_service.runs.tracking import TrackedRun, Tracker
from rl_service.saved.weights import write_weights
from rl_service.storage.workspace import Workspace
from rl_service.training.plan import Plan
from rl_service.training.transfer import account_of

# A stop may allow no time to save: `ray job stop` gives 3 s. So checkpoints come as often as they cost little.
SHORTEST_GAP, LONGEST_GAP, SAVING_SHARE = 10, 600, 0.02
RESTARTS = 3  # from one checkpoint

log = logging.getLogger("rl_service")


@dataclass
class Run:
    """The caller owns `workspace`, and `plan` is the one that its directory is to go on with."""

    requested: Mapping[str, Any]
    plan: Plan
    workspace: Workspace
    tracking_uri: str | None
    launched: float = field(default_factory=time.time)
    stop: threading.Event = field(default_factory=threading.Event)  # set it to save and raise `Interrupted`
    on_start: Callable[[Plan, int], None] = lambda plan, env_steps: None
    on_report: Callable[[Row], None] = lambda row: None
    pauses_at: Callable[[Row], bool] = lambda row: False  # like `stop`, but at a row of the caller's choice
    name: str = ""  # in MLflow, with these `tags`, under this `parent`
    tags: Mapping[str, Any] = field(default_factory=dict)
    parent: TrackedRun | None = None
    allow_changed_code: bool = False

    def __post_init__(self) -> None:
        self.directory = RunDirectory(self.workspace.path, self.workspace.name)
        self._tracker: Tracker | None = None
        self.env_steps = 0  # for other threads to show

    def complete(self) -> dict[str, Any]:
        """Start, resume or extend the run. If it is finished already, only bring MLflow up to date."""
        result = self.directory.result()
        if result and result["env_steps"] >= self.plan.steps:
            log.info("The run in %s is finished; give a larger `steps` to extend it.", self.workspace.name)
            self.sync("FINISHED")
            return result
        stored, owner = self.directory.stored_fingerprint(self.plan.record), self.directory.owner
        self._fingerprint = continued_fingerprint(stored, self.plan.fingerprint, owner, self.allow_changed_code)
        try:
            result = self._outlast_faults()
        except BaseException as error:
            if self._tracker:
                self._tracker.close("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
            raise
        assert self._tracker
        self._close(self._tracker, result)
        return result

    def sync(self, status: str) -> None:
        """Train nothing, but bring MLflow up to date. `status` is the one to give an unfinished run."""
        self.directory.metrics.rows = read_rows(self.directory.path / METRICS)
        if result := self.directory.result():
            self._close(self._track("FINISHED"), result)
        else:
            self._track(status).close(status)

    def _outlast_faults(self) -> dict[str, Any]:
        """When a learner or its node is lost, start new workers from the last checkpoint."""
        faults: Counter[tuple[Path, ...]] = Counter()
        while True:
            try:
                return self._attempt()
            except WorkerLost as fault:
                faults[progress := tuple(self.directory.checkpoints.paths())] += 1
                if faults[progress] > RESTARTS:
                    raise
                log.warning("%s; resuming from the last checkpoint.", fault)

    def _attempt(self) -> dict[str, Any]:
        saved = self.directory.checkpoints.load() or {"rows": 0, "wall_seconds": 0.0, "best_return": None}
        self.directory.metrics.read(saved["rows"])
        algorithm = algorithm_classes(self.plan.scored.algorithm)[0](plan=self.plan, restoring="algorithm" in saved)
        algorithm.rounds.between_rounds = partial(self._save_if_due, algorithm)
        try:
            self._resume(algorithm, saved)
            self._tracker = self._tracker or self._track("RUNNING")
            self.env_steps = algorithm.env_steps
            self.on_start(self.plan, algorithm.env_steps)
            self._train(algorithm)
            return self._finish(algorithm)
        finally:
            algorithm.stop()

    def _resume(self, algorithm: MethodAlgorithm, saved: dict[str, Any]) -> None:
        if "algorithm" in saved:
            algorithm.set_state(saved.pop("algorithm"))  # in format 1 it holds replay, which must not stay in memory
            for part, rows in self.directory.checkpoints.load_replay():
                algorithm.rounds.learners.each("resume_replay", rows, part)
        self.directory.begin(self.requested, self.plan.record, self._fingerprint)
        self.directory.metrics.rewrite()
        self._best_return = saved["best_return"]
        if not self._tracker:  # on a restart in this process, the clock has kept running
            self._earlier_seconds = saved["wall_seconds"]
        if (origin := algorithm.rounds.origin) and not self.directory.checkpoints.paths():
            log.info(account_of(origin))
            self._save_checkpoint(algorithm)  # from now on the run needs no source
            self.workspace.publish()

    @property
    def _wall_seconds(self) -> float:
        return self._earlier_seconds + time.time() - self.launched

    def _train(self, algorithm: MethodAlgorithm) -> None:
        self._schedule_saving(0)
        while algorithm.env_steps < self.plan.steps:
            row = report_row(algorithm.train(), self._wall_seconds)
            self.workspace.check_owned()
            self.directory.metrics.append(row)
            self._save_if_due(algorithm, evaluation_in(row).get("return_mean"), self.pauses_at(row))
            self.on_report(row)

    def _save_if_due(self, algorithm: MethodAlgorithm, evaluated: float | None = None, pause: bool = False) -> None:
        """`evaluated` is the return of an evaluation that was just made."""
        started, self.env_steps = time.monotonic(), algorithm.env_steps
        stopping = (pause or self.stop.is_set()) and algorithm.env_steps < self.plan.steps
        due = stopping or started > self._next_saving
        if due or evaluated is not None:  # policies first: whatever a checkpoint says has happened is on disk
            self.workspace.check_owned()
            self._save_policies(algorithm, evaluated)
            if checkpointed := due or not self.plan.resources.lean_checkpoints:
                self._save_checkpoint(algorithm)
            self.workspace.publish()
            if checkpointed:
                self._schedule_saving(time.monotonic() - started)
        if stopping:
            raise Interrupted(f"Stopped and saved at step {algorithm.env_steps:,}")

    def _schedule_saving(self, last_cost: float) -> None:
        gap = LONGEST_GAP if self.plan.resources.lean_checkpoints else max(last_cost / SAVING_SHARE, SHORTEST_GAP)
        self._next_saving = time.monotonic() + min(gap, LONGEST_GAP)

    def _save_policies(self, algorithm: MethodAlgorithm, evaluated_return: float | None) -> None:
        policy = algorithm.team_policy()
        policy.save(self.directory.path / FINAL)
        if evaluated_return is not None and (self._best_return is None or evaluated_return > self._best_return):
            self._best_return = evaluated_return
            policy.save(self.directory.path / BEST)
        if evaluated_return is not None and self.plan.stage.self_play:
            (folder := self.directory.path / SNAPSHOTS).mkdir(exist_ok=True)
            policy.save(folder / f"{algorithm.env_steps:012d}.safetensors")

    def _save_checkpoint(self, algorithm: MethodAlgorithm) -> None:
        state = {
            "algorithm": algorithm.state_without_replay(),
            "rows": len(self.directory.metrics.rows),
            "wall_seconds": self._wall_seconds,
            "best_return": self._best_return,
        }
        self.directory.metrics.flush()
        ask = algorithm.rounds.learners.first
        self.directory.checkpoints.save(algorithm.env_steps, state, ask("replay_parts"), partial(ask, "replay_rows"))

    def _finish(self, algorithm: MethodAlgorithm) -> dict[str, Any]:
        evaluation, job = algorithm.evaluate(test=True), self.plan.record
        self.workspace.check_owned()
        algorithm.team_policy().save(self.directory.path / FINAL)
        write_weights(self.directory.path / CRITICS, algorithm.rounds.learners.first("critic_weights"))
        result = {key: job[key] for key in ("algorithm", "env", "seed")}
        result |= {
            "env_steps": algorithm.env_steps,
            "updates": self.directory.metrics.rows[-1]["updates"],
            "wall_seconds": round(self._wall_seconds, 1),
            "evaluation": evaluation,
        }
        result |= {"init_from": algorithm.rounds.origin} if algorithm.rounds.origin else {}
        self.directory.finish(result)
        if self.plan.resources.lean_checkpoints:
            self.directory.checkpoints.drop()
        return result

    def _track(self, status: str) -> Tracker:
        assert self.directory.identity
        job = dict(self.plan.record)
        setting = setting_of(job, self.directory.stored_fingerprint(job))
        changing = flattened({key: job.pop(key) for key in ("steps", "resources")})
        changing |= {"task_id": digest_of(task_of(setting)), "setting_id": digest_of(setting)}
        record = TrackedRun(
            id=self.directory.identity["id"],
            name=self.name or f"{job['algorithm']} seed {job['seed']} on {job['env']}",
            params=flattened(job),
            tags={"algorithm": job["algorithm"], "env": job["env"], **changing, **self.tags},
            home=self.workspace.home,
            parent=self.parent,
            rows=lambda: self.directory.metrics.rows,
            status=status,
        )
        return Tracker(self.tracking_uri, record)

    def _close(self, tracker: Tracker, result: dict[str, Any]) -> None:
        final = {f"final/{name}": value for name, value in result["evaluation"].items() if value is not None}
        files = [self.directory.path / name for name in (JOB, RESULT, METRICS, FINAL)]
        tracker.close("FINISHED", final | {"env_steps": result["env_steps"]}, [path for path in files if path.exists()])
