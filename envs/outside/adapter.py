"""Copies of a PettingZoo environment, stepped one after another as a `BatchedEnv`."""

import random
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rl_service.contract.observations import Reader, reader_for
from rl_service.contract.specs import EnvSpec, TeamReward
from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.envs.outside.conversion import as_parallel
from rl_service.envs.outside.guard import described, fault
from rl_service.envs.outside.infos import InfoLedger
from rl_service.helpers.errors import InputError

NAMES_SHOWN = 6


class GlobalRandomness:
    """Lends `random` and `np.random` to an environment, so one that draws from them still repeats from a seed."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.numpy = np.random.MT19937(rng.integers(2**63))
        self.python = random.Random(int(rng.integers(2**63))).getstate()

    @contextmanager
    def active(self) -> Iterator[None]:
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self.numpy)
        random.setstate(self.python)
        try:
            yield
        finally:
            self.python = random.getstate()
            set_bit_generator(numpy)
            random.setstate(python)


class Adapter(BatchedEnv):
    """An agent's own reward is its individual reward; a team's is the mean or the sum of its agents'."""

    has_figures = True

    def __init__(
        self,
        make: Callable[[], Any],
        copies: int,
        seed: Seed,
        teams: Mapping[str, Sequence[str]] | None = None,
        team_reward: TeamReward = TeamReward(),  # noqa: B008  (a tuple)
        version: int = 2,  # a job's `adapter`
    ) -> None:
        rng = np.random.default_rng(seed)
        self.randomness = GlobalRandomness(rng)
        with self.randomness.active():
            made = [make() for _ in range(copies)]
            if len(set(map(id, made))) < copies:
                raise InputError("env: the factory returns the same object each time; build a new environment in it")
            self.envs = [as_parallel(env) for env in made]
            self.read_state = _state_reader(first := self.envs[0], crop=version == 1)
        self.metadata, self.version = getattr(first, "metadata", None) or {}, version
        self.module = type(getattr(first, "unwrapped", first)).__module__
        self.names = {agent: str(agent) for agent in first.possible_agents}  # PettingZoo's ids need not be text
        teams = teams or {"team": list(self.names.values())}
        spec = EnvSpec(
            {name: first.observation_space(agent) for agent, name in self.names.items()},
            {name: first.action_space(agent) for agent, name in self.names.items()},
            teams=teams,
            state_size=self.read_state.size if self.read_state else 0,
            reward_note=_reward_note(teams, team_reward.kind),
            crop=version == 1,
        )
        super().__init__(spec, copies, int(rng.integers(2**63)))
        self.team_reward, self.ledger = team_reward, InfoLedger(copies)
        self.membership = np.array([[name in team for team in teams.values()] for name in self.names.values()], float)
        self.slots = {agent: slot for slot, agent in enumerate(self.names)}
        self.decoders = {agent: spec.everyone.codecs[name].decode for agent, name in self.names.items()}
        self.live: list[list[Any]] = [[] for _ in range(copies)]
        self.shown: list[dict] = [{}] * copies

    def reseed(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.randomness = GlobalRandomness(self.rng)

    @property
    def pays_as_one(self) -> bool:
        """Whether each agent is shown one reward, which is already the team's."""
        return self.version > 1 and getattr(self.envs[0], "pays_as_one", False)

    def start(self, copies: np.ndarray) -> None:
        seeds = self.rng.integers(2**31, size=len(copies)).tolist()
        with self.randomness.active():
            for copy, seed in zip(copies.tolist(), seeds, strict=True):
                try:
                    self._reset(copy, seed)
                except Exception as error:
                    raise fault(0, described(error)) from error

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        rows: Any = actions.tolist() if self.spec.everyone.discrete else actions
        rewards, paid = np.zeros((2, *self.out.alive.shape))
        with self.randomness.active():
            for copy in copies.tolist():
                sent = {agent: self.decoders[agent](rows[copy][self.slots[agent]]) for agent in self.live[copy]}
                try:
                    for agent, reward in self._step(copy, sent).items():
                        slot = self._slot(agent)
                        rewards[copy, slot], paid[copy, slot] = _number(agent, reward), 1
                except Exception as error:
                    given = "" if isinstance(error, InputError) else f", on the actions {reprlib.repr(sent)}"
                    raise fault(self.out.elapsed[copy], described(error) + given) from error
        with np.errstate(invalid="ignore", over="ignore"):  # the guard names whose reward is not finite
            rule = TeamReward("mean") if self.team_reward.kind == "sum" and self.pays_as_one else self.team_reward
            divisor = rule.divisor(paid @ self.membership, self.membership.sum(0))
            self.out.individual_reward[...] = rewards
            self.out.team_reward[...] = rewards @ self.membership / divisor

    def _reset(self, copy: int, seed: int) -> None:
        env = self.envs[copy]
        result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("reset() should return (observations, infos)")
        self.live[copy] = list(env.agents)
        if not self.live[copy]:
            raise InputError("`agents` is empty after reset()")
        self._show(copy, self.live[copy], *result)
        self.ledger.episodes[copy].clear()
        self._note(copy, result[1], stepped=False)

    def _step(self, copy: int, actions: dict[Any, Any]) -> dict[Any, Any]:
        env, out = self.envs[copy], self.out
        result = env.step(actions)
        if len(result) != 5:
            raise InputError("step() should return (observations, rewards, terminations, truncations, infos)")
        observations, rewards, terminated, truncated, infos = result
        acted = self.live[copy]
        present = self.live[copy] = [a for a in env.agents if not (terminated.get(a) or truncated.get(a))]
        if not present:
            present = [agent for agent in acted if truncated.get(agent) and not terminated.get(agent)]
            (out.truncated if present else out.terminated)[copy] = True
            # Values bootstrap from the final observation; where there is none, from the one before.
            observations = {agent: observations.get(agent, self.shown[copy].get(agent)) for agent in present}
        self._show(copy, present, observations, infos)
        self._note(copy, infos, stepped=True)
        return rewards

    def _note(self, copy: int, infos: dict, stepped: bool) -> None:
        for agent, info in infos.items():
            if isinstance(info, dict) and info and agent in self.slots:
                self.ledger.note(copy, self.slots[agent], info, stepped)

    def figures(self, copy: int, slots: Sequence[int]) -> dict[str, float]:
        return self.ledger.figures(copy, slots)

    def _show(self, copy: int, present: list[Any], observations: dict, infos: dict) -> None:
        out, alive, seen, noted = self.out, [False] * len(self.slots), {}, {}
        for agent in present:
            alive[self._slot(agent)] = True
            if agent not in observations:
                raise InputError(f"agent '{agent}' is in `agents` but has no observation")
            seen[self.names[agent]], noted[self.names[agent]] = observations[agent], infos.get(agent)
        out.observation[copy], out.action_mask[copy] = self.spec.everyone.encode(seen, noted)
        out.alive[copy], self.shown[copy] = alive, dict(observations)
        if self.read_state and present:
            state = self.envs[copy].state()
            try:
                out.state[copy] = self.read_state(state)
            except ValueError as error:
                raise InputError(f"state() gave {error}") from None

    def _slot(self, agent: Any) -> int:
        if agent not in self.slots:
            raise InputError(f"agent '{agent}' is not in `possible_agents`")
        return self.slots[agent]

    def render(self, copy: int = 0) -> np.ndarray:
        with self.randomness.active():
            return self.envs[copy].render()

    def close(self) -> None:
        for env in self.envs:
            if hasattr(env, "close"):
                env.close()


def _number(agent: Any, reward: Any) -> float:
    try:
        return reward.item() if isinstance(reward, np.ndarray) else float(reward)
    except TypeError, ValueError:
        raise InputError(f"the reward of agent '{agent}' should be one number, not {reprlib.repr(reward)}") from None


def _state_reader(env: Any, crop: bool) -> Reader | None:
    """None if there is no working `state()`; the joint observation then stands in."""
    try:
        env.reset(seed=0)
        state = env.state()
    except Exception:  # a fault in reset() is reported when the first episode starts
        return None
    space = getattr(env, "state_space", None)
    if isinstance(space, spaces.Space) and space.shape in (None, getattr(state, "shape", ())):
        return reader_for(space, crop)
    if state is None or isinstance(state, dict):
        return None
    state = np.asarray(state)
    if state.dtype == np.uint8:
        return reader_for(spaces.Box(0, 255, state.shape, np.uint8), crop)
    return reader_for(spaces.Box(-np.inf, np.inf, state.shape), crop)


def _reward_note(teams: Mapping[str, Sequence[str]], team_reward: str) -> str:
    def listed(agents: Sequence[str]) -> str:
        more = f" and {len(agents) - NAMES_SHOWN} more" if len(agents) > NAMES_SHOWN else ""
        return ", ".join(agents[:NAMES_SHOWN]) + more

    if len(teams) == 1:
        (agents,) = teams.values()
        return f"One team ({listed(agents)}), paid the {team_reward} of its agents' rewards; set `teams` for opponents."
    sides = " and ".join(f"{name} ({listed(agents)})" for name, agents in teams.items())
    return f"Teams {sides}, each paid the {team_reward} of its own agents' rewards; `teams` changes them."
