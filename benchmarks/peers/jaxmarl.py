"""JaxMARL's environments, compiled and vectorised, and its own training scripts."""

from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from smax_peer import by_agent, make, start
from smax_peer_trainer import run_baseline
from timing import Meter, time_steps
from workloads import Stepping, Training


def time_stepping(work: Stepping) -> dict[str, float]:
    env = make(work.env_config["map"]) if work.env == "smax" else jaxmarl.make("MPE_simple_spread_v3")

    def legal(state: Any) -> jax.Array:
        if work.env == "smax":
            return by_agent(env, env.get_avail_actions(state))
        return jnp.ones((env.num_agents, env.action_space(env.agents[0]).n), bool)

    @jax.jit
    @jax.vmap
    def reset(key: jax.Array) -> tuple[Any, ...]:
        carry, _ = start(env, key)
        return carry, legal(carry[1])

    @jax.jit
    @jax.vmap
    def advance(carry: tuple[jax.Array, Any], actions: jax.Array) -> tuple[Any, ...]:
        key, step_key = jax.random.split(carry[0])
        observations, state, rewards, dones, _ = env.step(
            step_key, carry[1], dict(zip(env.agents, actions, strict=True))
        )
        return (key, state), legal(state), observations, rewards, dones  # or XLA would not compute them

    carry, mask = reset(jax.random.split(jax.random.key(0), work.copies))

    def step(actions: np.ndarray) -> tuple[np.ndarray, int]:
        nonlocal carry
        carry, mask, *_ = jax.block_until_ready(advance(carry, actions))
        return np.asarray(mask), work.copies

    return time_steps(work, np.asarray(mask), step)


def time_training(work: Training, checkout: str) -> dict[str, float]:
    """Collecting and learning are one compiled call, so an update has no time of its own."""
    meter, steps = Meter(work), count(work.round_steps, work.round_steps)

    def going_on(metrics: dict[str, Any]) -> bool:
        so_far = next(steps)
        # Whatever its warm-up, QMIX makes no update until each copy has stored a batch of rollouts.
        return metrics.get("grad_steps") == 0 or meter.running(so_far)

    run_baseline(checkout, *command(work), going_on)
    return {"speed": meter.speed}


def command(work: Training) -> tuple[str, list[str]]:
    """The script, and the arguments that give it our sizes."""
    s = work.settings
    config = {"NUM_ENVS": s["num_envs"], "NUM_STEPS": s["rollout_length"], "GAMMA": s["gamma"]}
    if work.algorithm == "ippo":  # its two layers of 64 are not settings
        config |= {
            "UPDATE_EPOCHS": s["epochs"],
            "NUM_MINIBATCHES": s["minibatches"],
            "LR": s["actor_lr"],
            "ANNEAL_LR": False,
            "ENT_COEF": s["entropy_weight"],
            "ACTIVATION": "relu",
            "NUM_SEEDS": 1,
        }
        return "IPPO/ippo_ff_mpe.py", [f"{key}={value}" for key, value in config.items()]
    config |= {
        "MAP_NAME": work.job["env_config"]["map"],
        "HIDDEN_SIZE": s["actor_width"],
        "LR": s["lr"],
        "LR_LINEAR_DECAY": False,
        "EPS_FINISH": s["exploration_end"],
        "TEST_DURING_TRAINING": False,
    }
    if work.algorithm == "qmix":
        script, shipped = "qmix_rnn", "ql_rnn_smax"
        updates = work.round_steps // s["steps_per_update"]
        config |= {
            "NUM_EPOCHS": updates,
            "BUFFER_SIZE": s["replay_size"] // s["rollout_length"],  # it stores and samples whole rollouts
            "BUFFER_BATCH_SIZE": s["batch_size"],
            "LEARNING_STARTS": s["warmup_steps"],
            "TARGET_UPDATE_INTERVAL": s["target_every"] // updates,
            "MIXER_EMBEDDING_DIM": s["mixer_width"],
            "MIXER_HYPERNET_HIDDEN_DIM": s["hypernetwork_width"],
        }
    else:
        script, shipped = "pqn_vdn_rnn", "pqn_vdn_rnn_smax"
        config |= {
            "NUM_EPOCHS": s["epochs"],
            "NUM_MINIBATCHES": s["minibatches"],
            "NUM_LAYERS": s["depth"] - 1,  # our depth counts the GRU
            "NORM_TYPE": "layer_norm" if s["layer_norm"] else "none",
            "NORM_INPUT": s["normalise_observations"],
            "MEMORY_WINDOW": 0,  # we train on no steps of the rollout before
            "LAMBDA": s["td_lambda"],
        }
    # These scripts log only if wandb is on.
    arguments = [f"+alg={shipped}", "WANDB_MODE=offline", *(f"alg.{key}={value}" for key, value in config.items())]
    return f"QLearning/{script}.py", arguments
