"""The JaxMARL half of smax_agreement.py, which runs it as `smax_peer.py MAP EPISODES STEPS.npz RESULTS.npz`.

smax_transfer.py gives it a POLICY.onnx to play, in place of the steps.
"""

import sys
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario
from smax_scripts import SCRIPTS, Script, exported, play


def make(map_name: str) -> Any:
    scenario = map_name_to_scenario(map_name)
    return HeuristicEnemySMAX(scenario=scenario, see_enemy_actions=True, walls_cause_death=True, attack_mode="closest")


def by_agent(env: Any, values: dict[str, jax.Array]) -> jax.Array:
    return jnp.stack([values[agent] for agent in env.agents])


def start(env: Any, key: jax.Array) -> tuple[tuple[jax.Array, Any], dict[str, jax.Array]]:
    """The key and state that steps hand on, and the first observations."""
    key, reset_key = jax.random.split(key)
    observations, state = env.reset(reset_key)
    state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)  # weak types would compile a step twice
    return (key, state), observations


def replay(env: Any, steps: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Take each recorded step from its recorded state, with its `draw` in place of every random number."""
    template = jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(env.reset, jax.random.key(0))
    )[1]
    allies, units = env.num_allies, len(env.all_agents)

    def take(step: dict[str, jax.Array]) -> dict[str, jax.Array]:
        battle = template.state.replace(
            unit_positions=step["position"],
            unit_health=step["health"],
            unit_alive=step["health"] > 0,
            unit_weapon_cooldowns=step["cooldown"],
            unit_types=step["kind"].astype(jnp.uint8),
            unit_teams=(jnp.arange(units) >= allies).astype(float),
            step=step["elapsed"],
        )
        memory = template.enemy_policy_state.replace(
            default_target=jnp.where(step["elapsed"] > 0, step["goal"], 0),  # zero: work it out afresh
            last_attacked_enemy=step["target"],
        )
        before = template.replace(state=battle, enemy_policy_state=memory)
        actions = dict(zip(env.agents, step["actions"], strict=True))
        observations, after, rewards, dones, _ = env.step_env(step["draw"], before, actions)
        battle, memory = after.state, after.enemy_policy_state
        # Our state holds the same values as theirs, scaled as in observations.
        features, teams, kinds = jnp.split(observations["world_state"], [10 * units, 11 * units])
        features = features.reshape(units, 10).at[:, 1:3].divide(env.map_width)
        features = features.at[:, 3].set(jnp.clip(features[:, 3] / env.unit_type_weapon_cooldowns[step["kind"]], 0, 1))
        return {
            "observation": by_agent(env, observations),
            "mask": by_agent(env, env.get_avail_actions(after)),
            "alive": ~by_agent(env, dones),
            "state": jnp.concatenate([features.ravel(), teams, kinds / 5]),
            "reward": rewards[env.agents[0]],
            "terminated": dones["__all__"],
            "position": battle.unit_positions,
            "health": battle.unit_health,
            "cooldown": battle.unit_weapon_cooldowns * battle.unit_alive,
            "goal": memory.default_target,
            "target": jnp.where(battle.unit_alive[allies:], memory.last_attacked_enemy, -1),
        }

    def choice(draw: jax.Array, options: jax.Array, p: jax.Array) -> jax.Array:
        earlier = jnp.cumsum(p[::-1] > 0)  # enemies list the allies backwards
        return options[::-1][jnp.argmax(earlier > jnp.floor(draw * earlier[-1]))]

    # The draw travels as the key, so every split hands it on.
    with patch.multiple(
        jax.random,
        split=lambda draw, num=2: jnp.full(num, draw),
        uniform=lambda draw, minval, maxval: minval + draw * (maxval - minval),
        choice=choice,
    ):
        return jax.device_get(jax.jit(jax.vmap(take))(steps))


def scripted(env: Any, episodes: int, scripts: dict[str, Script]) -> dict[str, np.ndarray]:
    def seen(observations: dict[str, jax.Array], state: Any) -> tuple[jax.Array, jax.Array]:
        return by_agent(env, observations), by_agent(env, env.get_avail_actions(state)).astype(bool)

    @jax.jit
    @jax.vmap
    def reset(key: jax.Array) -> tuple[Any, ...]:
        carry, observations = start(env, key)
        return carry, *seen(observations, carry[1])

    @jax.jit
    @jax.vmap
    def advance(carry: tuple[jax.Array, Any], actions: jax.Array) -> tuple[Any, ...]:
        key, step_key = jax.random.split(carry[0])
        observations, state, rewards, dones, _ = env.step_env(
            step_key, carry[1], dict(zip(env.agents, actions, strict=True))
        )
        alive = state.state.unit_alive
        won = alive[: env.num_allies].any() & ~alive[env.num_allies :].any()
        return (key, state), *seen(observations, state), rewards[env.agents[0]], dones["__all__"], won

    def run(script: Script) -> dict[str, np.ndarray]:
        carry, *first = reset(jax.random.split(jax.random.key(0), episodes))

        def step(actions: np.ndarray) -> list[np.ndarray]:
            nonlocal carry
            carry, *shown = advance(carry, actions)
            return jax.device_get(shown)

        return play(script, *jax.device_get(first), step)

    return {f"{name}/{score}": values for name, script in scripts.items() for score, values in run(script).items()}


def starts(env: Any) -> dict[str, np.ndarray]:
    battles = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(1), 4096))[1].state
    return {"start/position": np.asarray(battles.unit_positions), "start/kind": np.asarray(battles.unit_types)}


if __name__ == "__main__":
    map_name, episodes, given, results_file = sys.argv[1:]
    if given.endswith(".onnx"):
        results = scripted(make(map_name), int(episodes), {"policy": exported(given)})
    else:  # `replay` gets its own environment: JAX keeps traces by instance, and it traces with the draws replaced
        env = make(map_name)
        results = scripted(env, int(episodes), SCRIPTS) | starts(env) | replay(make(map_name), dict(np.load(given)))
    np.savez(results_file, **results)
