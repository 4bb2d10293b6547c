"""Saved policies: one safetensors file, which loads with neither Ray, MLflow nor pickle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_service.contract.entities import parse_entities
from rl_service.contract.specs import TeamReward, TeamSpec
from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.files import BEST, FINAL
from rl_service.policies.actors import Actor, Mode
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.saved.actors import build_actor, describe_actor
from rl_service.saved.resizing import fitted_to_env, fitted_to_observations
from rl_service.saved.weights import read_weights, write_weights
from rl_service.training.weights import Arrays, load_weights, weights_of


@dataclass
class Policy:
    """Acts for every team that was trained or frozen in a run, on PettingZoo's dictionaries."""

    actors: dict[str, Actor]  # by team
    about: dict[str, Any]  # algorithm, env, team_reward, team_mean_over, all its agents, env_steps and evaluation

    def __post_init__(self) -> None:
        self._as_loaded, self._first_agents = self.actors, self.about.get("agents", [])
        self.reset()

    @property
    def agents(self) -> list[str]:
        return [agent for actor in self.actors.values() for agent in actor.spec.agents]

    def for_env(self, env: Any, entities: Sequence[Mapping[str, Any]] = ()) -> Policy:
        """The policy for the agents of this PettingZoo environment, whatever their number and names.

        It needs shared weights and the entity encoder, unless they are those that it was trained with.
        `entities` are as in a job, for an environment that declares none.
        """
        actors = fitted_to_env(self._as_loaded, self._first_agents, env, parse_entities(entities, "entities"))
        return Policy(actors, self.about | {"agents": [*map(str, env.possible_agents)]})

    def reset(self) -> None:
        """Forget the episode so far. Call it at the start of each."""
        self._carries = {team: actor.initial_carry(1) for team, actor in self.actors.items()}
        self._started = False

    @torch.inference_mode()
    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        rewards: Mapping[Any, float] | None = None,
        sample: bool = False,
        agents: Iterable[Any] | None = None,
    ) -> dict[str, Any]:
        """Greedy actions, unless `sample`, for those of the policy's agents that have an observation.

        A step also returns the last observations of agents that it ended, so give `agents=env.agents`.
        Action masks are read from observations or `infos`. Only a policy trained with `posterior_sees_reward`
        needs the last step's `rewards`.
        """
        ids = {str(agent): agent for agent in (observations if agents is None else agents)}  # they may be numbers
        observations, infos = _by_name(observations), _by_name(infos or {})
        self._follow_team({agent: observations[agent] for agent in ids if agent in observations})
        self._check_agents(ids, observations)
        observations = {agent: observations[agent] for agent in ids if agent in observations}
        if observations and not any(agent in observations for agent in self.agents):
            raise InputError(f"the policy acts for {', '.join(self.agents)}, but none of them has an observation")
        seen = {team: _finite(actor.spec, observations, infos) for team, actor in self.actors.items()}
        actions = {}
        for team, actor in self.actors.items():
            if actor.spec.turns and not any(agent in observations for agent in actor.spec.agents):
                continue  # its memory moves only on its own turns
            if PREVIOUS_REWARD in actor.carry_sizes and self._started:
                if rewards is None:
                    raise InputError("this policy reads the last step's reward: pass `rewards` to act()")
                paid = [reward for agent, reward in rewards.items() if str(agent) in actor.spec.codecs]
                rule = self.about["team_reward"], self.about.get("team_mean_over", "present")  # as in format 1
                reward = float(sum(paid) / TeamReward(*rule).divisor(len(paid), actor.spec.size))
                if not np.isfinite(reward):
                    raise InputError("a reward is NaN or infinite")
                self._carries[team][PREVIOUS_REWARD] = torch.full((actor.spec.size, 1, 1), reward)
            observation, mask = seen[team]
            inputs = torch.from_numpy(observation)[:, None], torch.from_numpy(mask)[:, None], self._carries[team]
            action, self._carries[team], _ = actor(*inputs, Mode.SAMPLE if sample else Mode.GREEDY)
            for (agent, codec), chosen in zip(actor.spec.codecs.items(), action[:, 0].numpy(), strict=True):
                if agent in observations:
                    actions[ids[agent]] = codec.actions.decode(chosen, actor.spec.actions.branches)
        self._started = True
        return actions

    def _follow_team(self, observations: Mapping[str, Any]) -> None:
        """A policy for any team, if it played its whole environment, takes up whichever agents it is shown."""
        (team, loaded), *others = self._as_loaded.items()
        if others or not observations or not loaded.anonymous or set(self.about.get("agents", ())) != {*self.agents}:
            return
        actor = fitted_to_observations(loaded, self.actors[team], observations, self._started)
        if actor is not self.actors[team]:
            carry = actor.initial_carry(1)
            for name, values in self._carries[team].items() if self._started else ():
                carry[name][: len(values)] = values  # those who join come last
            self.actors, self._carries = {team: actor}, {team: carry}
            self.about = self.about | {"agents": list(actor.spec.agents)}

    def _check_agents(self, living: Iterable[str], observations: Mapping[str, Any]) -> None:
        known = self.about.get("agents")  # scripted ones too; format 1 did not list them
        for agent in living:
            if known and agent not in known:
                raise InputError(f"the policy's environment has no agent '{agent}'; {suggestion(agent, known)}")
            if agent not in observations and agent in self.agents:
                raise InputError(f"agent '{agent}' is in `agents` but has no observation")

    def save(self, path: Path) -> None:
        teams = {team: describe_actor(actor) for team, actor in self.actors.items()}
        write_weights(path, weights_of(self.actors), about=self.about, teams=teams)


def load_policy(path: str | Path, best: bool = False, imports: bool = False) -> Policy:
    """A policy file, or a run directory's final policy; with `best`, the one that did best in periodic evaluation.

    With `imports`, a directory may name the modules of a user's actor and encoder, as its job names its environment's.
    """
    path = Path(path).expanduser()
    imports &= path.is_dir()
    header, weights = read_policy(path / (BEST if best else FINAL) if path.is_dir() else path)
    algorithm = header["about"]["algorithm"]
    actors = {team: build_actor(description, algorithm, imports) for team, description in header["teams"].items()}
    load_weights(actors, weights)
    return Policy(actors, header["about"])


def read_policy(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Its header and each team's weights, with nothing built."""
    if not path.is_file():
        raise InputError(f"there is no saved policy at {path}")
    header, weights = read_weights(path)
    if not {"about", "teams"} <= header.keys():
        raise InputError(f"{path} holds no policy; give its run's directory, or {FINAL}")
    return header, weights


def _by_name(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(agent): value for agent, value in values.items()}


def _finite(team: TeamSpec, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    observation, mask = team.encode(observations, infos)
    if not (finite := np.isfinite(observation).all(1)).all():
        raise InputError(f"the observation of agent '{team.agents[finite.argmin()]}' is NaN or infinite")
    return observation, mask
