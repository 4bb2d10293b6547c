"""The work that speed.py times. Peers read their sizes from these settings, so both sides do the same."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BY_HAND = tomllib.loads(Path(__file__).with_name("by_hand.toml").read_text())


@dataclass(frozen=True)
class Stepping:
    """Random legal actions in a built-in task. Observations, masks and restarts are timed; choosing is not."""

    title: str
    target: float  # ours over the fastest peer
    env: str
    copies: int
    env_config: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ("jaxmarl",)
    seconds: float = 2

    @property
    def warm_steps(self) -> int:
        return 2 * self.copies


@dataclass(frozen=True)
class Training:
    """A whole training loop, without evaluation or checkpoints. Peers in by_hand.toml are not listed here."""

    title: str
    target: float
    algorithm: str
    job: dict[str, Any]
    settings: dict[str, Any]
    peers: tuple[str, ...] = ()
    seconds: float = 6

    @property
    def round_steps(self) -> int:
        return self.settings["num_envs"] * self.settings["rollout_length"]

    @property
    def warm_steps(self) -> int:
        return self.settings.get("warmup_steps", 0) + self.round_steps

    @property
    def steps_per_update(self) -> float:
        s = self.settings
        return s.get("steps_per_update") or self.round_steps / (s["epochs"] * s["minibatches"])


COMMON = {"actor_width": 64, "share_weights": True, "gamma": 0.99, "shaping": 0, "final_lr": 1}
COMMON |= {"depth": 2, "encoder": "flat", "optimiser": "adam"}
COMMON |= dict.fromkeys(
    ["normalise_observations", "standardise_rewards", "stagger", "layer_norm", "orthogonal_init"], False
)
REPLAY = COMMON | {"optimism": 0.5, "optimism_fades": None}
MASAC = REPLAY | {
    "num_envs": 16, "rollout_length": 25, "steps_per_update": 16, "batch_size": 1024, "warmup_steps": 1200,
    "replay_size": 100_000, "critic_width": 180, "twin_critics": True, "learn_alpha": True,
    "actor_lr": 1e-3, "critic_lr": 1e-3, "tau": 0.005, "target_every": 1,
}  # fmt: skip
PPO = COMMON | {
    "critic_width": 64, "recurrent": False, "previous_action": False, "window": 1, "epochs": 4, "minibatches": 4,
    "actor_lr": 2.5e-4, "critic_lr": 2.5e-4, "entropy_weight": 0.01, "final_entropy": 1,
}  # fmt: skip
QMIX = REPLAY | {
    "recurrent": True, "previous_action": False, "mixer_width": 32, "hypernetwork_width": 64, "batch_size": 32,
    "burn_in": 0, "td_lambda": 0, "tau": 1, "exploration_start": 1, "exploration_end": 0.05,
}  # fmt: skip
QMIX_SMAX = QMIX | {
    "num_envs": 16, "rollout_length": 128, "steps_per_update": 256, "whole_episodes": False, "window": 128,
    "warmup_steps": 10_000, "replay_size": 640_000, "target_every": 80, "lr": 5e-5, "exploration_steps": 1_000_000,
}  # fmt: skip
# JaxMARL's sizes for SMAX, but for its width of 512, at which one round takes over a minute. Neither side normalises:
# we cannot do so just before the GRU, so the peer would have a LayerNorm more.
PQN_SMAX = COMMON | {
    "num_envs": 128, "rollout_length": 128, "window": 128, "epochs": 4, "minibatches": 16, "depth": 3,
    "recurrent": True, "previous_action": False, "lr": 2.5e-4, "td_lambda": 0.85, "grad_clip": 1,
    "exploration_start": 1, "exploration_end": 0.01, "exploration_steps": 1_000_000,
}  # fmt: skip
# Episodes last their full 50 steps early in training, which is when both sides are timed.
QMIX_FORAGING = QMIX | {
    "num_envs": 1, "rollout_length": 50, "steps_per_update": 50, "whole_episodes": True, "standardise_rewards": True,
    "warmup_steps": 1600, "replay_size": 250_000, "target_every": 200, "lr": 5e-4, "exploration_steps": 50_000,
    "reward_scale": "step",
}  # fmt: skip
SPREAD = {"env": "spread"}
CONTINUOUS_SPREAD = SPREAD | {"env_config": {"continuous": True}}
SMAX = {"env": "smax", "env_config": {"map": "2s3z"}}
FORAGING = {"env": "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", "episode_limit": 50, "team_reward": "sum"}
# Of the counts of copies that were tried, these suited JaxMARL best.
SMAX_COPIES = {"2s3z": 256, "5m_vs_6m": 256, "3s5z_vs_3s6z": 256, "27m_vs_30m": 4}

WORKLOADS: dict[str, Stepping | Training] = {
    "spread": Stepping("`spread`, random actions", 5, "spread", 4096),
    **{
        name: Stepping(f"`smax` {name}, random actions", 5, "smax", copies, {"map": name})
        for name, copies in SMAX_COPIES.items()
    },
    "masac_own": Training(
        "MASAC on `spread`, own networks", 4, "masac", CONTINUOUS_SPREAD,
        MASAC | {"share_weights": False, "team_critic": False}, ("benchmarl", "xuance"),
    ),
    "masac_shared": Training(
        "MASAC on `spread`, shared networks", 2, "masac", CONTINUOUS_SPREAD,
        MASAC | {"team_critic": True}, ("benchmarl", "xuance"),
    ),
    "mappo": Training(
        "MAPPO on `spread`", 3, "mappo", SPREAD, PPO | {"num_envs": 256, "rollout_length": 25}, ("benchmarl",)
    ),
    "ippo": Training(
        "IPPO on `spread`", 2, "ippo", SPREAD, PPO | {"num_envs": 16, "rollout_length": 128}, ("jaxmarl",)
    ),
    "qmix_smax": Training("QMIX on `smax` 2s3z", 2, "qmix", SMAX, QMIX_SMAX, ("jaxmarl",)),
    "pqn_smax": Training("PQN on `smax` 2s3z", 2, "pqn", SMAX, PQN_SMAX, ("jaxmarl",)),
    "qmix_foraging": Training("QMIX on level-based foraging", 2, "qmix", FORAGING, QMIX_FORAGING),
    "ppo_mpe2": Training(
        "PPO on mpe2's `simple_spread_v4`", 5, "ippo", {"env": "mpe/simple_spread_v4"},
        # 47 minibatches have RLlib's default size, 128 agents' rows.
        PPO | {"num_envs": 8, "rollout_length": 250, "epochs": 10, "minibatches": 47}, ("rllib",),
    ),
}  # fmt: skip
