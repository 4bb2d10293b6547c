"""JaxMARL's environments, compiled and vectorised."""

from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from smax_peer import by_agent, make, start
from timing import time_steps
from workloads import Stepping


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
