"""Turns an outside environment's faults into a sentence that names the agent and the step."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.envs.batched import BatchedEnv, Step
from rl_service.helpers.errors import InputError, TrainingError

ENDLESS = 10_000  # steps after which an episode with no stated limit is cut short


def described(error: Exception) -> str:
    """One line, with the place in the environment's code that raised."""
    text = " ".join(str(error).split())[:400]
    if isinstance(error, InputError | TrainingError):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {text} ({Path(frame.filename).name}, line {frame.lineno})"


def fault(step: int, problem: str) -> TrainingError:
    return TrainingError(f"the environment failed at step {step:,} of an episode: {problem}")


@contextmanager
def building() -> Iterator[None]:
    try:
        yield
    except InputError, TrainingError:
        raise
    except Exception as error:
        raise InputError(f"env, env_config: the environment could not be built: {described(error)}") from error


@cache
def _say_endless() -> None:
    logging.getLogger("rl_service").warning(
        f"An episode was cut short at {ENDLESS:,} steps; `episode_limit` sets that."
    )


class Guarded(BatchedEnv):
    """The same environment, which stops when it raises, or shows a value that is not finite."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.spec, self.copies, self.out = env, env.spec, env.copies, env.out
        self.evaluation_copies, self.has_figures = env.evaluation_copies, env.has_figures
        self.module = getattr(env, "module", type(env).__module__)  # where the environment's class is defined
        self._shapes = [values.shape for values in env.out]

    def start(self, copies: np.ndarray) -> None:
        self.env.start(copies)

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        self.env.advance(copies, actions)

    def reset(self) -> Step:
        return self._checked(self.env.reset)

    def step(self, actions: np.ndarray) -> Step:
        return self._checked(self.env.step, actions)

    def _checked(self, call: Callable[..., Step], *arguments: Any) -> Step:
        try:
            out = self.out = call(*arguments)
        except InputError, TrainingError:
            raise
        except Exception as error:
            raise fault(self.out.elapsed.max(), described(error)) from error
        agents = self.spec.everyone.agents
        for name, values, shape in zip(out._fields, out, self._shapes, strict=True):
            if values.shape != shape:
                raise fault(self.env.out.elapsed.max(), f"out.{name} has shape {values.shape}, not {shape}")
        for name in ("observation", "individual_reward", "team_reward", "state"):
            if getattr(out, name).dtype != np.uint8 and not (finite := np.isfinite(getattr(out, name))).all():
                copy, slot, *_ = np.argwhere(~finite)[0]
                owner = f" of agent '{agents[slot]}'" if name in ("observation", "individual_reward") else ""
                raise fault(out.elapsed[copy], f"the {name.replace('_', ' ')}{owner} is NaN or infinite")
        if not self.spec.episode_limit and out.elapsed.max() >= ENDLESS:
            out.truncated[(out.elapsed >= ENDLESS) & ~out.terminated] = True
            _say_endless()
        self.restarts = self.env.restarts
        return out

    def figures(self, copy: int, slots: Sequence[int]) -> dict[str, float]:
        return self.env.figures(copy, slots)

    def render(self, copy: int = 0) -> np.ndarray:
        try:
            frame = self.env.render(copy)
        except Exception as error:
            raise InputError(f"the environment could not draw itself: {described(error)}") from error
        if np.ndim(frame) != 3:
            raise InputError("the environment draws no pictures: render() should return an RGB array")
        return frame

    def get_state(self) -> dict[str, Any] | None:
        return self.env.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.env.set_state(state)

    def close(self) -> None:
        self.env.close()
