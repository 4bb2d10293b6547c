"""Copies of a PettingZoo environment as one `BatchedEnv`, stepped side by side in worker processes."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_service.contract.observations import reader_for
from rl_service.contract.specs import EnvSpec, TeamReward, declared_entities
from rl_service.envs.batched import BatchedEnv, Seed, Step
from rl_service.envs.outside.host import Exchange, GlobalRandomness, Host
from rl_service.envs.outside.infos import say_full
from rl_service.envs.outside.processes import Child, Here, Lost, shared
from rl_service.helpers.errors import TrainingError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker

NAMES_SHOWN = 6
RESTARTS = 3  # of one process, with no episode finished in it in between
WORTH_A_PROCESS = 250e-6  # seconds of work in each step
MAX_PROCESSES = 64


class Adapter(BatchedEnv):
    """An agent's own reward is its individual reward; a team's is the mean or the sum of its agents'.

    Each copy has its own seeds, so nothing depends on which process it is in.
    """

    has_figures = True

    def __init__(self, maker: EnvMaker, copies: int, seed: Seed) -> None:
        rng, self.maker, self.module = np.random.default_rng(seed), maker, maker.survey.module
        self._seeds = [int(rng.integers(2**63)) for _ in range(2)]
        super().__init__(spec := _spec(maker), copies, int(rng.integers(2**63)))
        self.out = Step(*map(shared, self.out))
        rewards, actions = np.zeros(self.out.alive.shape), spec.everyone.actions.zeros(*self.out.alive.shape)
        self.arrays = Exchange(self.out, *map(shared, (actions, rewards, rewards, self.out.terminated)))
        self.membership = np.array([[a in team for team in spec.teams.values()] for a in spec.everyone.agents], float)
        self.evaluation_copies = 1 if maker.survey.own_process and maker.survey.one_process else 16
        count = max(process_count(maker, copies), 1)
        self.host_of = [copy * count // copies for copy in range(copies)]
        self.hosts: list[Any] = [None] * count  # each is started when it is first needed
        self.failures, self.seconds = [0] * count, np.zeros(2)  # that the copies took, and of those the CPU's
        self._resets: list[tuple[int, int]] = []

    def reseed(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.call(0, "reseed", seed)

    def _start_host(self, index: int) -> Here:
        copies, maker = [copy for copy, host in enumerate(self.host_of) if host == index], self.maker
        randomness = {copy: GlobalRandomness(*(seed + copy + self.restarts for seed in self._seeds)) for copy in copies}
        if maker.adapter == 1:
            randomness = dict.fromkeys(copies, randomness[copies[0]])
        host = Host(maker.make_copy, self.spec, maker.survey, self.arrays, randomness)
        return Here(host) if maker.processes == 0 else Child(host, maker.timeout, len(self.hosts) > 1)

    def start(self, copies: np.ndarray) -> None:
        """They begin beside the other copies' steps."""
        self._resets += zip(copies.tolist(), self.rng.integers(2**31, size=len(copies)).tolist(), strict=True)

    def reset(self) -> Step:
        self._restart(self._all)
        self._run([])
        return self.out

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        _, sent, rewards, paid, pays_as_one = self.arrays
        sent[...], rewards[...], paid[...] = actions, 0, 0
        self._run(copies.tolist())
        rule = self.maker.team_reward
        if rule.kind == "sum" and self.maker.adapter > 1 and pays_as_one.any():
            rule = TeamReward("mean")
        with np.errstate(invalid="ignore", over="ignore"):  # the guard names whose reward is not finite
            divisor = rule.divisor(paid @ self.membership, self.membership.sum(0))
            self.out.individual_reward[...], self.out.team_reward[...] = rewards, rewards @ self.membership / divisor

    def _run(self, steps: list[int]) -> None:
        work: dict[int, tuple[list[tuple[int, int]], list[int]]] = {}
        for reset in self._resets:
            work.setdefault(self.host_of[reset[0]], ([], []))[0].append(reset)
        for copy in steps:
            work.setdefault(self.host_of[copy], ([], []))[1].append(copy)
        self._resets = []
        for index, calls in work.items():
            self.hosts[index] = self.hosts[index] or self._start_host(index)
            self.hosts[index].ask("run", *calls)
        for index in work:
            try:
                self.seconds += self.hosts[index].answer()
            except Lost as loss:
                self._replace(index, loss)
        if self._resets:
            self._run([])

    def _replace(self, index: int, loss: Lost) -> None:
        """Its copies abandon their episodes."""
        self.hosts[index], self.restarts = None, self.restarts + 1
        self.failures[index] += 1
        if self.failures[index] > RESTARTS:
            raise TrainingError(f"the environment's process {loss}, {RESTARTS + 1} times with no episode finished")
        logging.getLogger("rl_service").warning("The environment's process %s; restarting its copies.", loss)
        copies = np.flatnonzero(np.array(self.host_of) == index)
        self.arrays.rewards[copies] = 0
        self._restart(copies)

    def step(self, actions: np.ndarray) -> Step:
        out = super().step(actions)
        if self.restarts:
            for copy in np.flatnonzero(out.terminated | out.truncated):
                self.failures[self.host_of[copy]] = 0
        return out

    def call(self, copy: int, method: str, *arguments: Any) -> Any:
        try:
            return self.hosts[self.host_of[copy]].call(method, *arguments)
        except Lost as loss:
            raise TrainingError(f"the environment's process {loss}") from None

    def figures(self, copy: int, slots: Sequence[int]) -> dict[str, float]:
        figures, is_full = self.call(copy, "figures", copy, slots)
        if is_full:
            say_full()
        return figures

    def render(self, copy: int = 0) -> np.ndarray:
        return self.call(copy, "render", copy)

    def close(self) -> None:
        hosts, self.hosts = [host for host in self.hosts if host], [None] * len(self.hosts)
        for host in hosts:
            host.ask("close")
        for host in hosts:
            with suppress(Lost, TrainingError):  # it may still owe the answer to a step that failed elsewhere
                while host.answer() is not None:
                    pass
            host.end()


def process_count(maker: EnvMaker, copies: int) -> int:
    """At least one unless told otherwise, so that a simulator cannot take the run down with it."""
    about = maker.survey
    if maker.processes == 0 or about.own_process:
        return copies if about.own_process else 0
    if about.one_process or maker.adapter == 1:
        return 1
    if isinstance(maker.processes, int):
        return min(maker.processes, copies)
    cores = 1 if "RAY_RAYLET_PID" in os.environ else os.process_cpu_count() or 1  # a Ray worker has reserved one
    waits = about.step_seconds - about.step_cpu_seconds > 4 * WORTH_A_PROCESS
    busy = math.ceil(cores * about.step_seconds / max(about.step_cpu_seconds, 1e-6)) if waits else cores
    return max(min(busy, int(copies * about.step_seconds / WORTH_A_PROCESS), copies, MAX_PROCESSES), 1)


def _spec(maker: EnvMaker) -> EnvSpec:
    about, crop = maker.survey, maker.adapter == 1
    teams = maker.teams or {"team": list(about.observation_spaces)}
    state = None if about.state_space is None else reader_for(about.state_space, crop)
    note = _reward_note(teams, maker.team_reward.kind)
    spec = EnvSpec(about.observation_spaces, about.action_spaces, None, teams, state.size if state else 0, crop=crop)
    images: dict[str, list[Any]] = {
        "observation": [codec.read for codec in spec.everyone.codecs.values()],
        "state": [state],
    }
    in_bytes = frozenset(name for name, readers in images.items() if all(r and r.has_bytes for r in readers))
    spec = replace(spec, entities=declared_entities(about.metadata, spec.everyone))
    return replace(spec, reward_note=note, joint_up_to=maker.joint_actions, turns=about.turns, in_bytes=in_bytes)


def _reward_note(teams: Mapping[str, Sequence[str]], team_reward: str) -> str:
    def listed(agents: Sequence[str]) -> str:
        more = f" and {len(agents) - NAMES_SHOWN} more" if len(agents) > NAMES_SHOWN else ""
        return ", ".join(agents[:NAMES_SHOWN]) + more

    if len(teams) == 1:
        (agents,) = teams.values()
        return f"One team ({listed(agents)}), paid the {team_reward} of its agents' rewards; set `teams` for opponents."
    sides = " and ".join(f"{name} ({listed(agents)})" for name, agents in teams.items())
    return f"Teams {sides}, each paid the {team_reward} of its own agents' rewards; `teams` changes them."
