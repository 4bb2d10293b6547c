"""BenchMARL's MAPPO on a PettingZoo id, with our batch sizes and widths. Prints its steps a second, by the clock."""

import json
import sys
import time
from contextlib import suppress

import mpe2  # noqa: F401  (registers its environments)
import pettingzoo
from benchmarl.algorithms import MappoConfig
from benchmarl.environments.pettingzoo.common import PettingZooClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import CnnConfig, MlpConfig
from torch import nn
from torchrl.envs import PettingZooWrapper, ToTensorImage
from torchrl.envs.transforms import FlattenObservation, PermuteTransform

NAME, SETTINGS = sys.argv[1], json.loads(sys.argv[2])
IMAGES, GRID = "pistonball" in NAME, "pursuit" in NAME
SECONDS = 10


class Outside(PettingZooClass):
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return lambda: PettingZooWrapper(pettingzoo.make("parallel", NAME), seed=seed, done_on_any=True)

    def supports_continuous_actions(self):
        return IMAGES or "walker" in NAME

    def supports_discrete_actions(self):
        return not self.supports_continuous_actions()

    def has_state(self):
        return False

    def max_steps(self, env):
        return 500

    def get_env_transforms(self, env):
        keys = [(group, "observation") for group in env.group_map]
        if IMAGES:
            return [ToTensorImage(in_keys=keys), PermuteTransform([-2, -1, -3], in_keys=keys)]
        return [FlattenObservation(-3, -1, in_keys=keys)] if GRID else []


class Timer(Callback):
    began = None

    def on_train_end(self, losses, group):
        now, frames = time.perf_counter(), self.experiment.total_frames
        self.began = self.began or (now, frames)
        if now - self.began[0] > SECONDS:
            print("rate", (frames - self.began[1]) / (now - self.began[0]))
            raise StopIteration


config = ExperimentConfig.get_from_yaml()
config.evaluation, config.loggers, config.create_json = False, [], False
config.share_policy_params = SETTINGS["share_weights"]
# It keeps images whole and as floats, so it gets a smaller round than ours.
config.on_policy_n_envs_per_worker = 2 if IMAGES else SETTINGS["num_envs"]
config.on_policy_collected_frames_per_batch = config.on_policy_n_envs_per_worker * SETTINGS["rollout_length"]
config.on_policy_n_minibatch_iters = SETTINGS["epochs"]
config.on_policy_minibatch_size = config.on_policy_collected_frames_per_batch // SETTINGS["minibatches"]
model = MlpConfig([SETTINGS["actor_width"]] * 2, nn.Linear, nn.ReLU)
if IMAGES:
    model = CnnConfig([8, 16], [8, 3], [8, 2], [0, 1], nn.ReLU, model.num_cells, nn.Linear, nn.ReLU)
with suppress(StopIteration):
    Experiment(
        Outside("outside", {"task": NAME}), MappoConfig.get_from_yaml(), model, 0, config, model, [Timer()]
    ).run()
