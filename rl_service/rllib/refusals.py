"""What stock RLlib offers that would do nothing here, and what to use instead."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from rl_service.helpers.errors import InputError

HOOKS = ("on_algorithm_init", "on_train_result", "on_evaluate_start", "on_evaluate_end", "on_checkpoint_loaded")
WORKING = {"log_level", "log_sys_usage", "_validate_config", "callbacks_class", *(f"callbacks_{at}" for at in HOOKS)}
INSTEAD = {  # by the first pattern that is found in the name
    "^(callbacks_)?on_": f"use {', '.join(HOOKS)}, or put figures in the environment's `info`",
    "offline|^input|^output|prelearner": "it learns only from an environment",
    "train_batch_size": "set training.batch_size",
    "minibatch": "set training.minibatches",
    "num_epochs": "set training.epochs",
    "^lr$|_lr_|optimizer": "set training.actor_lr and training.critic_lr, or training.final_lr",
    "fragment_length|batch_mode": "set training.rollout_length",
    "num_envs_per": "set training.num_envs",
    "custom_eval": "add to `evaluation_metrics` in the callback on_evaluate_end",
    "evaluation|per_iteration": "set evaluation.every and evaluation.episodes; evaluation runs in the driver",
    "connector|filter|preprocessor|observation_fn": "set training.normalise_observations, or wrap the environment",
    "clip_rewards": "set training.standardise_rewards, or wrap the environment",
    "_space$|_actions$": "spaces come from the environment, and actions are always scaled and clipped to them",
    "^compute_|get_policy$": "use team_policy().act(...), or get_module()",
    "^export_": "use save_to_path, and `rl-service export`",
    "polic|(add|remove|per)_module": "set teams, as in job(teams=...)",
    "model|module|_class$|_cls$|^build": "set training.actor_width and critic_width, or write a Method of your own",
    "replay|buffer": "set training.replay_size",
    "explor": "set the algorithm's own exploration or entropy under training",
    "gpus|cpus|resources": "set resources.gpus, resources.threads and the numbers of runners and learners",
    "compile": "its work is taped instead, unless resources.tapes is false",
    "state|component|filesystem": "use save_to_path and from_checkpoint on a local directory, or set_weights",
    "": "`rl-service list job` has the keys that do",
}


def no_effect(name: str) -> InputError:
    instead = next(text for pattern, text in INSTEAD.items() if re.search(pattern, name))
    return InputError(f"{name.lstrip('_')} has no effect on this algorithm; {instead}")


def refusing[Class: type](*methods: str) -> Callable[[Class], Class]:
    def refuse(name: str) -> NoReturn:
        raise no_effect(name)

    def decorate(cls: Class) -> Class:
        for name in methods:
            setattr(cls, name, lambda *_, name=name, **__: refuse(name))
        return cls

    return decorate


def refuse_given(**arguments: Any) -> None:
    for name in (name for name, value in arguments.items() if value):
        raise no_effect(name)
