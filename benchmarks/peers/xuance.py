"""XuanCe's MASAC on mpe2's spread. With shared weights it still runs the critics once for each agent."""

import sys
from argparse import Namespace

import xuance
from mpe2 import simple_spread_v4
from timing import Meter
from workloads import Training
from xuance.torch.agents import MASAC_Agents


def time_training(work: Training) -> dict[str, float]:
    sys.modules["pettingzoo.mpe.simple_spread_v3"] = simple_spread_v4  # XuanCe looks where the task used to be
    s = work.settings
    overrides = Namespace(
        parallels=s["num_envs"],
        training_frequency=s["steps_per_update"],
        batch_size=s["batch_size"],
        buffer_size=s["replay_size"],
        start_training=s["warmup_steps"],
        use_parameter_sharing=s["share_weights"],
        actor_hidden_size=[s["actor_width"]] * 2,
        critic_hidden_size=[s["critic_width"]] * 2,
        learning_rate_actor=s["actor_lr"],
        activation="relu",
        render=False,
    )
    config = xuance.get_arguments("masac", "mpe", "simple_spread_v3", parser_args=overrides)
    del config.normalize  # the others have no LayerNorm
    agent, meter = MASAC_Agents(config, xuance.make_envs(config)), Meter(work)
    agent.train_epochs = meter.part()(agent.train_epochs)
    while meter.running(agent.current_step):
        agent.train(s["rollout_length"])
    return meter.training_figures()
