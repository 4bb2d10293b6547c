"""Stored jobs and checkpoints of format 1, in today's keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_service.envs import TASKS
from rl_service.jobs.files import layered

# What format 1 did where it had no key. Today's presets must not fill these in.
IMPLIED_TRAINING = {
    "normalise_observations": False,
    "standardise_rewards": False,
    "stagger": False,
    "depth": 2,
    "layer_norm": False,
    "orthogonal_init": False,
    "optimiser": "adam",
    "muon_decay": 0.05,
    "entities": [],
    "entity_width": 16,
    "pool_team": False,
    "precision": "float32",
}
IMPLIED_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "qtran": {"shared_features": False},
    "masac_lv": {"relative_intrinsic": False},
    "facmac": {"value_per_action": False, "recurrent_critic": False},
    **{name: {"recurrent_critic": False} for name in ("maddpg", "maac")},
    **{name: {"final_entropy": 1.0} for name in ("mappo", "ippo", "irat")},
    **{
        name: {"final_entropy": 1.0, "advantage_floor": 0.01, "output_penalty": 0.0}
        for name in ("mrrc", "mrrc_no_irr", "mrrc_no_mnr")
    },
}


def upgraded_job(job: dict[str, Any]) -> dict[str, Any]:
    """A resolved job with the keys that say how it really ran. Those that it has stay as they are."""
    if "training" not in job:
        return job
    built_in = isinstance(job["env"], str) and job["env"] in TASKS
    teams = {
        name: _with_implied(team, built_in) for name, team in job.get("teams", {}).items() if team.get("algorithm")
    }
    implied = {"team_mean_over": "possible", "adapter": 2} if built_in else {"team_mean_over": "present", "adapter": 1}
    lacking = {} if "team_mean_over" in job else {"joint_actions": 4096, **implied}  # every job since format 2 has it
    later = {"self_play": False, "init_from": None, "evaluation": {"opponents": ["random"]}}
    return layered(job, later, _with_implied(job, built_in), {"teams": teams, **lacking})


def _with_implied(learner: Mapping[str, Any], built_in: bool) -> dict[str, Any]:
    training = learner.get("training", {})
    implied = IMPLIED_TRAINING | {"reward_scale": "step" if training.get("standardise_rewards") else "return"}
    implied |= {"encoder": "flat" if built_in else "auto", "flat_critics": not built_in}  # only actors read images
    implied |= IMPLIED_BY_ALGORITHM.get(learner["algorithm"], {})
    return {**learner, "training": dict(sorted((implied | training).items()))}


def is_format_1(state: Mapping[str, Any]) -> bool:
    """Of an Algorithm's state."""
    return any("reward_squares" in trainer for trainer in state["learner"].values())


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    if not is_format_1(state):
        return state
    trainers = {}
    for team, trainer in state["learner"].items():
        steps, *squares = trainer["reward_squares"]
        trainers[team] = trainer | {"rewards": {"sums": np.array([[steps, 0, total, 0, 0] for total in squares])}}
    ahead = state["sampled_ahead"]
    return state | {"learner": trainers, "sampled_ahead": ahead and ahead | {"infos": []}}
