"""Any batched environment as a PettingZoo `ParallelEnv`."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rl_service.envs.batched import BatchedEnv
from rl_service.envs.task import vector_space


class BatchedParallelEnv(ParallelEnv):
    """Rewards are the team's. Infos hold `individual_reward`, `action_mask` and, at the end, the task's metrics."""

    def __init__(self, env: BatchedEnv, name: str, render_mode: str | None = None) -> None:
        self.env, self.render_mode = env, render_mode
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "is_parallelizable": True}
        self.metadata["entities"] = [things.model_dump() for things in env.spec.entities]
        self.possible_agents = list(env.spec.everyone.agents)
        self.agents: list[str] = []
        # A space carries a random generator, so each agent needs its own.
        self.observation_spaces = {agent: deepcopy(space) for agent, space in env.spec.observation_spaces.items()}
        self.action_spaces = {agent: deepcopy(space) for agent, space in env.spec.action_spaces.items()}
        self.state_space = vector_space(env.spec.everyone.global_state_size)
        self._slot = {agent: slot for slot, agent in enumerate(self.possible_agents)}
        self._team = {agent: index for index, agents in enumerate(env.spec.teams.values()) for agent in agents}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.env.rng = np.random.default_rng(seed)
        self.env.reset()
        self.agents = list(self.possible_agents)
        return self._observations(), self._infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            return {}, {}, {}, {}, {}
        everyone, out = self.env.spec.everyone, self.env.out
        # An absent agent takes its one legal action.
        joint = out.action_mask.argmax(-1) if everyone.discrete else np.zeros(out.action_mask.shape, np.float32)
        for agent in self.agents:
            joint[0, self._slot[agent]] = self._encode(agent, actions[agent])
        self.env.step(joint)
        rewards = {agent: float(out.team_reward[0, self._team[agent]]) for agent in self.agents}
        terminated = {agent: bool(out.terminated[0] or not out.alive[0, self._slot[agent]]) for agent in self.agents}
        cut_short = bool(out.truncated[0] or out.elapsed[0] == 0)  # or abandoned
        truncated = {agent: cut_short and not terminated[agent] for agent in self.agents}
        result = self._observations(), rewards, terminated, truncated, self._infos()
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return result

    def _encode(self, agent: str, action: Any) -> Any:
        space = self.action_spaces[agent]
        if isinstance(space, spaces.Box):
            return np.clip((action - (space.high + space.low) / 2) / ((space.high - space.low) / 2), -1, 1)
        if not space.contains(int(action)):  # kernels do not check their indices
            raise ValueError(f"action {action} of {agent} is outside {space}")
        return action

    def _observations(self) -> dict[str, np.ndarray]:
        codecs, observation = self.env.spec.everyone.codecs, self.env.out.observation[0]
        return {agent: observation[self._slot[agent], : codecs[agent].observation_size].copy() for agent in self.agents}

    def _infos(self) -> dict[str, dict[str, Any]]:
        spec, out = self.env.spec, self.env.out
        infos: dict[str, dict[str, Any]] = {}
        for agent in self.agents:
            slot = self._slot[agent]
            infos[agent] = {"individual_reward": float(out.individual_reward[0, slot])}
            if spec.everyone.discrete:
                infos[agent]["action_mask"] = out.action_mask[0, slot, spec.everyone.mask_columns[slot]].astype(np.int8)
            if out.terminated[0] or out.truncated[0]:
                metrics = zip(spec.metrics, out.metrics[0].tolist(), strict=True)
                infos[agent] |= {name: None if np.isnan(value) else value for name, value in metrics}
        return infos

    def state(self) -> np.ndarray:
        out = self.env.out
        return (out.state if self.env.spec.state_size else out.observation)[0].flatten()

    def render(self) -> np.ndarray:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
