"""BenchMARL on VMAS's spread, its fastest. That has 14 observations and 2 thrusts, where ours has 18 and 5."""

from contextlib import ExitStack, suppress
from typing import Any

from benchmarl.algorithms import MappoConfig, MasacConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig
from timing import Meter
from torch import nn
from workloads import Training


class Finished(Exception):
    pass


class Timer(Callback):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self.meter, self.learning = meter, ExitStack()

    def on_batch_collected(self, batch: Any) -> None:
        self.learning.enter_context(self.meter.part())

    def on_train_end(self, losses: Any, group: str) -> None:
        self.learning.close()
        if not self.meter.running(self.experiment.total_frames):
            raise Finished


def time_training(work: Training) -> dict[str, float]:
    s, config = work.settings, ExperimentConfig.get_from_yaml()
    config.evaluation, config.loggers, config.create_json = False, [], False
    config.share_policy_params, config.lr = s["share_weights"], s["actor_lr"]
    if work.algorithm == "masac":
        algorithm = MasacConfig.get_from_yaml()
        config.off_policy_n_envs_per_worker = s["num_envs"]
        config.off_policy_collected_frames_per_batch = work.round_steps
        config.off_policy_n_optimizer_steps = work.round_steps // s["steps_per_update"]
        config.off_policy_train_batch_size, config.off_policy_memory_size = s["batch_size"], s["replay_size"]
    else:
        algorithm = MappoConfig.get_from_yaml()
        algorithm.entropy_coef, config.prefer_continuous_actions = s["entropy_weight"], False
        config.on_policy_n_envs_per_worker = s["num_envs"]
        config.on_policy_collected_frames_per_batch = work.round_steps
        config.on_policy_n_minibatch_iters = s["epochs"]
        config.on_policy_minibatch_size = work.round_steps // s["minibatches"]
    algorithm.share_param_critic = s["share_weights"]
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = 25
    actor, critic = (MlpConfig([s[width]] * 2, nn.Linear, nn.ReLU) for width in ("actor_width", "critic_width"))
    meter = Meter(work)
    with suppress(Finished):
        Experiment(task, algorithm, actor, 0, config, critic, [Timer(meter)]).run()
    return meter.training_figures()
