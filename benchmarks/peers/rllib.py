"""Stock RLlib's PPO on mpe2's spread, in one process. The CPU time of Ray's daemons is not counted."""

from math import ceil

from mpe2 import simple_spread_v4
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from ray.tune import register_env
from timing import Meter
from workloads import Training

from rl_service import start_ray


def time_training(work: Training) -> dict[str, float]:
    start_ray()  # left to itself, RLlib would start a Ray that probes the network
    register_env("spread", lambda _: ParallelPettingZooEnv(simple_spread_v4.parallel_env()))
    s, agents = work.settings, simple_spread_v4.parallel_env().max_num_agents
    model = DefaultModelConfig(fcnet_hiddens=[s["actor_width"]] * 2, fcnet_activation="relu", vf_share_layers=False)
    algorithm = (
        PPOConfig()
        .environment("spread")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=s["num_envs"])
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=work.round_steps,
            minibatch_size=ceil(agents * work.round_steps / s["minibatches"]),  # it counts each agent's rows
            num_epochs=s["epochs"],
            lr=s["actor_lr"],
            entropy_coeff=s["entropy_weight"],
            use_kl_loss=False,
        )
        .build_algo()
    )
    meter, learners, steps = Meter(work), algorithm.learner_group, 0
    learners.update = meter.part()(learners.update)
    while meter.running(steps):
        steps = algorithm.train()[NUM_ENV_STEPS_SAMPLED_LIFETIME]
    algorithm.stop()
    return meter.training_figures()
