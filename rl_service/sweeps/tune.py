"""Runs a sweep's trials on Ray Tune, which places them, reuses their workers, and retries those that are lost.

Tune restores nothing: after a hard kill it can ignore newer checkpoints. Its own files go to a temporary folder.
"""

import gc
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback

from rl_service.helpers.errors import InputError, Interrupted
from rl_service.rllib.capacity import Bundle, can_grow, check_fits, cluster_nodes, fits, reserve
from rl_service.rllib.cluster import start_ray
from rl_service.runs.metrics import Row, evaluation_in
from rl_service.sweeps.reservations import bundles, least_memory
from rl_service.sweeps.trial import Outcome, Planned, trial_name
from rl_service.sweeps.worker import Worker

if TYPE_CHECKING:
    from rl_service.sweeps.sweep import Sweep

POLL_SECONDS = 1.0
RETRIES = 3  # of a trial whose worker or node died
TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # each snapshot would write every trial so far
}

log = logging.getLogger("rl_service")


class TrialActor(tune.Trainable):
    """The run goes on in a thread, so that training never waits for the driver, and a stop can be asked for."""

    def setup(self, config: dict[str, Any], worker: Worker, cwd: Path, variables: Mapping[str, str]) -> None:
        if cwd.is_dir():  # the user's modules and relative paths; on another node, Ray's copy of the working directory
            os.chdir(cwd)
        os.environ.update(variables)
        self.worker, self.thread = worker, ThreadPoolExecutor(1)
        gc.freeze()  # imports made a million objects that live for ever; scanning them again is waste
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.running: Future[Outcome] | None = None
        self.stopping = threading.Event()
        self.row: Row = {"env_steps": 0}
        return True

    def step(self) -> dict[str, Any]:
        if self.running is None:
            if self.stopping.is_set():
                return {"done": True, "outcome": Outcome("interrupted")}
            self.running = self.thread.submit(self.worker.run, self.config["trial"], self.stopping, self._note)
        if not wait([self.running], POLL_SECONDS).done:
            return {"row": tuple(self.row.items())}  # Tune would keep statistics on every number in a dictionary
        gc.collect()  # replay must be gone before the next trial's is allocated
        return {"done": True, "outcome": self.running.result()}

    def ask_to_stop(self) -> None:
        self.stopping.set()

    def _note(self, row: Row) -> None:
        self.row = self.row | evaluation_in(row) | {"env_steps": row["env_steps"]}

    def _setup_logdir(self) -> None:
        pass  # Tune would make a folder for each trial, and move into it


class Offers(tune.search.Searcher):
    """Gives Tune the sweep's trials, one by one as it has room."""

    def __init__(self, sweep: Sweep, nodes: Sequence[Bundle]) -> None:
        super().__init__()
        self.sweep, self.nodes, self.least_memory = sweep, nodes, least_memory(nodes)

    def suggest(self, trial_id: str) -> Any:
        while trial := self.sweep.next_trial():
            wanted = bundles(trial.planned, self.least_memory)
            try:
                if not (fits(wanted, self.nodes) or can_grow()):
                    check_fits(wanted, cluster_nodes())
            except InputError as error:  # a search may propose more than its extremes needed
                self.sweep.finish(trial.path, Outcome("failed", error=str(error)))
            else:
                return {"trial": trial, "bundles": wanted}
        return None if self.sweep.active else self.FINISHED

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass


class Forgetful(tune.schedulers.FIFOScheduler):
    """Tune keeps about 40 kB for each ended trial, and walks through them all at every step."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        controller = tune_controller._tune_controller
        while len(controller._stopped_trials) > 1:  # Tune's closing analysis expects at least one
            ended = controller._stopped_trials.pop()
            controller._trials.remove(ended)
            controller._trials_to_cache.discard(ended)
        return super().choose_trial_to_run(tune_controller)


class Events(TrialProgressCallback):
    """Tells the sweep what Tune sees, and the workers when to stop. Tune's own reporter would keep every trial."""

    def __init__(self, sweep: Sweep, on_step: Callable[[], None]) -> None:
        self.sweep, self.on_step = sweep, on_step

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self._hear(trial, {"env_steps": 0})

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if result["done"]:
            self.sweep.finish(trial.config["trial"].path, result["outcome"])
        else:
            self._hear(trial, dict(result["row"]))

    def on_trial_complete(self, **_: Any) -> None:
        pass

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        self.sweep.progress.pop(trial.config["trial"].path, None)
        log.warning("%s lost its worker; resuming from its last checkpoint.", trial_name(trial.config["trial"].entry))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        reason = " ".join(str(trial.get_pickled_error()).split())
        error = f"its worker was lost {RETRIES + 1} times ({reason[-300:]})"
        self.sweep.finish(trial.config["trial"].path, Outcome("failed", error=error))

    def on_step_end(self, **_: Any) -> None:
        self.on_step()
        if self.sweep.stop.is_set() and not self.sweep.progress:
            raise Interrupted  # every running trial has saved itself; those that wait for a worker need none

    def _hear(self, trial: Any, row: Row) -> None:
        self.sweep.progress[trial.config["trial"].path] = row
        if self.sweep.stop.is_set():
            trial.temporary_state.ray_actor.ask_to_stop.remote()


def run_on_tune(
    sweep: Sweep, planned: Sequence[Planned], on_start: Callable[[], None], on_step: Callable[[], None]
) -> None:
    """`planned` are the sweep's settings, all of which the cluster must be able to hold."""
    start_ray(int(max(sum(bundle["CPU"] for bundle in bundles(setting)) for setting in planned)))
    nodes = cluster_nodes()
    for setting in planned:
        if not fits(wanted := bundles(setting, least_memory(nodes)), nodes):
            reserve(wanted).release()  # which waits for the cluster to grow, or refuses
            nodes = cluster_nodes()
    on_start()
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # These go through the object store, not into Tune's files: they may hold passwords.
    variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    actor = tune.with_parameters(TrialActor, worker=sweep.worker, cwd=Path.cwd(), variables=variables)
    waiting = {"TUNE_MAX_PENDING_TRIALS_PG": str(max(int(ray.cluster_resources().get("CPU", 0)), 2))}
    with (
        patch.dict(os.environ, TUNE_SETTINGS | waiting),
        tempfile.TemporaryDirectory(prefix="rl-service-") as scratch,
        suppress(Interrupted),
    ):
        tune.run(
            tune.with_resources(actor, lambda config: tune.PlacementGroupFactory(config["bundles"])),
            search_alg=Offers(sweep, nodes),
            scheduler=Forgetful(),
            callbacks=[Events(sweep, on_step)],
            num_samples=-1,
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
