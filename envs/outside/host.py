"""Some of an outside environment's copies, stepped one after another in one process."""

import random
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rl_service.contract.observations import reader_for
from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.outside.conversion import as_parallel
from rl_service.envs.outside.description import Description, completed, describe
from rl_service.envs.outside.guard import building, described, fault
from rl_service.envs.outside.infos import InfoLedger
from rl_service.helpers.errors import InputError


class GlobalRandomness:
    """Lends `random` and `np.random` to an environment, so one that draws from them still repeats from a seed."""

    def __init__(self, numpy_seed: int, python_seed: int) -> None:
        self.numpy, self.python = np.random.MT19937(numpy_seed), random.Random(python_seed).getstate()

    def position(self) -> tuple[Any, ...]:
        return self.numpy.state["state"]["key"].tobytes(), self.numpy.state["state"]["pos"], self.python

    def run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Leaves the global generators as they are after it: see `callers_randomness_kept`."""
        set_bit_generator(self.numpy)
        random.setstate(self.python)
        result = work(*arguments)
        self.python = random.getstate()
        return result


@contextmanager
def callers_randomness_kept() -> Iterator[None]:
    numpy, python = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(numpy)
        random.setstate(python)


class Exchange(NamedTuple):
    """The arrays that an adapter and its hosts share, each with a row for every copy."""

    out: Step
    actions: np.ndarray
    rewards: np.ndarray  # [copies, agents] float64
    paid: np.ndarray  # 1 where the last step named the agent's reward
    pays_as_one: np.ndarray  # [copies] bool: each agent was shown one reward, which is already the team's


class Host:
    """Builds its copies when they are first reset."""

    def __init__(
        self,
        make: Callable[[], Any],
        spec: EnvSpec,
        about: Description,
        arrays: Exchange,
        randomness: dict[int, GlobalRandomness],  # by copy
    ) -> None:
        self.make, self.spec, self.about, self.arrays, self.randomness = make, spec, about, arrays, randomness
        self.out, self.ledger = arrays.out, InfoLedger()
        self.read_state = None if about.state_space is None else reader_for(about.state_space, spec.crop)
        self.envs: dict[int, Any] = {}
        self.live: dict[int, list[Any]] = {}
        self.shown: dict[int, dict] = {}
        self._positions: list[Any] = []

    def run(self, resets: Sequence[tuple[int, int]], steps: Sequence[int]) -> tuple[float, float]:
        """Begin episodes from (copy, seed), and step other copies. Returns the seconds, and the CPU's."""
        with callers_randomness_kept():
            if not self.envs:
                self._build()
            started, cpu_started = time.perf_counter(), time.thread_time()
            if self.about.draws_globally:
                for copy, seed in resets:
                    self.randomness[copy].run(self._play, [(copy, seed)], [])
                for copy in steps:
                    self.randomness[copy].run(self._play, [], [copy])
            else:  # lending them to each copy would cost as much as a quick environment's step
                next(iter(self.randomness.values())).run(self._play, resets, steps)
            return time.perf_counter() - started, time.thread_time() - cpu_started

    def _play(self, resets: Sequence[tuple[int, int]], steps: Sequence[int]) -> None:
        for copy, seed in resets:
            try:
                self._reset(copy, seed)
            except Exception as error:
                raise fault(0, described(error)) from error
        for copy in steps:
            self._advance(copy)

    def _build(self) -> None:
        with building():
            made: list[Any] = []
            for copy, randomness in self.randomness.items():
                made.append(env := randomness.run(self.make))
                if any(env is earlier for earlier in made[:-1]):
                    raise InputError("env: the factory returns the same object each time; build a new one in it")
                self.envs[copy] = as_parallel(env)
        self.names = {agent: str(agent) for agent in self.envs[copy].possible_agents}
        self.slots = {agent: slot for slot, agent in enumerate(self.names)}
        self.decoders = {agent: self.spec.everyone.codecs[name].actions.decode for agent, name in self.names.items()}
        if self.spec.crop and 0 in self.envs:  # format 1 looked for a state in its first copy
            self.randomness[0].run(describe, self.envs[0], set(), 1)
        self._positions = [randomness.position() for randomness in self.randomness.values()]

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

    def _advance(self, copy: int) -> None:
        arrays, branches = self.arrays, self.spec.everyone.actions.branches
        row = arrays.actions[copy].tolist() if arrays.actions.ndim == 2 else arrays.actions[copy]
        sent = {agent: self.decoders[agent](row[self.slots[agent]], branches) for agent in self.live[copy]}
        try:
            for agent, reward in self._step(copy, sent).items():
                slot = self._slot(agent)
                arrays.rewards[copy, slot], arrays.paid[copy, slot] = _number(agent, reward), 1
        except Exception as error:
            given = "" if isinstance(error, InputError) else f", on the actions {reprlib.repr(sent)}"
            raise fault(self.out.elapsed[copy], described(error) + given) from error

    def _step(self, copy: int, actions: dict[Any, Any]) -> dict[Any, Any]:
        env, out = self.envs[copy], self.out
        result = env.step(actions)
        if len(result) != 5:
            raise InputError("step() should return (observations, rewards, terminations, truncations, infos)")
        observations, rewards, terminated, truncated, infos = result
        ending = truncated if self.about.turns else self.live[copy]
        present = self.live[copy] = [a for a in env.agents if not (terminated.get(a) or truncated.get(a))]
        if not present:
            present = [agent for agent in ending if truncated.get(agent) and not terminated.get(agent)]
            (out.truncated if present else out.terminated)[copy] = True
            # Values bootstrap from the final observation; where there is none, from the one before.
            last = self.shown[copy] | observations
            observations = {agent: last[agent] for agent in present if agent in last}
            present = list(observations)
        self._show(copy, present, observations, infos)
        self._note(copy, infos, stepped=True)
        self.arrays.pays_as_one[copy] = getattr(env, "pays_as_one", False)
        return rewards

    def _note(self, copy: int, infos: dict, stepped: bool) -> None:
        for agent, info in infos.items():
            if isinstance(info, dict) and info and agent in self.slots:
                self.ledger.note(copy, self.slots[agent], info, stepped)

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
            read = self.read_state.as_bytes if "state" in self.spec.in_bytes else self.read_state
            state = self.envs[copy].state()
            try:
                out.state[copy] = read(completed(state, self.about.state_space) if isinstance(state, dict) else state)
            except ValueError as error:
                raise InputError(f"state() gave {error}") from None

    def _slot(self, agent: Any) -> int:
        if agent not in self.slots:
            raise InputError(f"agent '{agent}' is not in `possible_agents`")
        return self.slots[agent]

    def figures(self, copy: int, slots: Iterable[int]) -> tuple[dict[str, float], bool]:
        return self.ledger.figures(copy, slots), self.ledger.is_full

    def reseed(self, seed: int) -> None:
        self.randomness = {copy: GlobalRandomness(seed, seed) for copy in self.randomness}

    def habits(self) -> tuple[bool, bool]:
        """Whether it has been seen to mask combinations of choices, and to draw from the global generators."""
        drew = self._positions != [randomness.position() for randomness in self.randomness.values()]
        return any(codec.actions.masks_combinations for codec in self.spec.everyone.codecs.values()), drew

    def render(self, copy: int) -> np.ndarray:
        return self.envs[copy].render()

    def close(self) -> None:
        while self.envs:
            getattr(self.envs.popitem()[1], "close", lambda: None)()


def _number(agent: Any, reward: Any) -> float:
    try:
        return reward.item() if isinstance(reward, np.ndarray) else float(reward)
    except TypeError, ValueError:
        raise InputError(f"the reward of agent '{agent}' should be one number, not {reprlib.repr(reward)}") from None
