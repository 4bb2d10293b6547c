"""Saved policies: one safetensors file, which loads with neither Ray, MLflow nor pickle."""

import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from rl_service.contract.actions import MAX_JOINT
from rl_service.contract.entities import parse_entities
from rl_service.contract.spaces import AgentCodec, space_from_json, space_to_json
from rl_service.contract.specs import TeamReward, TeamSpec
from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.files import BEST, FINAL, FORMAT, atomic_write, check_format, strict_json
from rl_service.helpers.names import import_object
from rl_service.policies import METHODS, method_class
from rl_service.policies.actors import Actor, Mode
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.training.randomness import TorchRandomness
from rl_service.training.weights import checksum, named_arrays, to_tensors


@dataclass
class Policy:
    """Acts for every team that was trained or frozen in a run, on PettingZoo's dictionaries."""

    actors: dict[str, Actor]  # by team
    about: dict[str, Any]  # algorithm, env, team_reward, team_mean_over, all its agents, env_steps and evaluation

    def __post_init__(self) -> None:
        self.reset()

    @property
    def agents(self) -> list[str]:
        return [agent for actor in self.actors.values() for agent in actor.spec.agents]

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

    def _check_agents(self, living: Iterable[str], observations: Mapping[str, Any]) -> None:
        known = self.about.get("agents")  # scripted ones too; format 1 did not list them
        for agent in living:
            if known and agent not in known:
                raise InputError(f"the policy's environment has no agent '{agent}'; {suggestion(agent, known)}")
            if agent not in observations and agent in self.agents:
                raise InputError(f"agent '{agent}' is in `agents` but has no observation")

    def save(self, path: Path) -> None:
        arrays = named_arrays(self.actors)
        teams = {team: _describe(actor) for team, actor in self.actors.items()}
        header = {"format": FORMAT, "about": self.about, "teams": teams, "checksum": checksum(arrays)}
        with atomic_write(path) as file:
            file.write(safetensors.numpy.save(arrays, {"rl_service": strict_json(header)}))


def load_policy(path: str | Path, best: bool = False, imports: bool = False) -> Policy:
    """A policy file, or a run directory's final policy; with `best`, the one that did best in periodic evaluation.

    With `imports`, a directory may name the modules of a user's actor and encoder, as its job names its environment's.
    """
    path = Path(path).expanduser()
    imports &= path.is_dir()
    if path.is_dir():
        path /= BEST if best else FINAL
    if not path.is_file():
        raise InputError(f"there is no saved policy at {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = json.loads(file.metadata()["rl_service"]), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        check_format(header["format"], path)
        if header["checksum"] != checksum(arrays):
            raise safetensors.SafetensorError("its checksum differs")
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a policy of rl-service ({error})") from None
    actors = {
        team: _rebuild(description, header["about"]["algorithm"], imports)
        for team, description in header["teams"].items()
    }
    for team, actor in actors.items():
        actor.load_state_dict(to_tensors({name: arrays[f"{team}/{name}"] for name in actor.state_dict()}))
    return Policy(actors, header["about"])


def _by_name(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(agent): value for agent, value in values.items()}


def _finite(team: TeamSpec, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    observation, mask = team.encode(observations, infos)
    if not (finite := np.isfinite(observation).all(1)).all():
        raise InputError(f"the observation of agent '{team.agents[finite.argmin()]}' is NaN or infinite")
    return observation, mask


def _describe(actor: Actor) -> dict[str, Any]:
    return {
        "actor": type(actor).__name__,
        "home": actor.home,
        "settings": actor.settings.model_dump(mode="json", include=set(actor.Settings.model_fields)),
        "decentralised": actor.decentralised,
        "normalised": actor.normaliser is not None,
        "crop": any(codec.crop for codec in actor.spec.codecs.values()),
        "joint": [agent for agent, codec in actor.spec.codecs.items() if codec.actions.is_joint],
        "turns": actor.spec.turns,
        "entities": [things.model_dump() for things in actor.spec.entities],
        **describe_team(actor.spec),
    }


def describe_team(team: TeamSpec) -> dict[str, Any]:
    spaces = {agent: [codec.observation_space, codec.action_space] for agent, codec in team.codecs.items()}
    return {"state_size": team.state_size, "agents": {a: [*map(space_to_json, pair)] for a, pair in spaces.items()}}


def _actor_class(name: str, home: str, algorithm: str, imports: bool) -> type[Actor]:
    for built_in in METHODS:  # defines their actors
        method_class(built_in)
    if imports and (home or name not in Actor.kinds):
        import_object(home or algorithm, f"the policy's actor, {name}")  # format 1 recorded no home
    kinds = Actor.kinds.get(name, {})
    if home in kinds or (kinds and home in ("", "__main__")):
        return kinds.get(home) or next(iter(kinds.values()))
    raise InputError(f"this policy is a {name}: import {home or 'its module'} first, or give a command its run")


def _rebuild(description: dict[str, Any], algorithm: str, imports: bool) -> Actor:
    kind = _actor_class(description["actor"], description.get("home", ""), algorithm, imports)
    crop, joint = description.get("crop", True), description.get("joint", description["agents"])  # as in format 1
    codecs = {
        agent: AgentCodec(agent, space_from_json(seen), space_from_json(done), crop, MAX_JOINT * (agent in joint))
        for agent, (seen, done) in description["agents"].items()
    }
    entities = parse_entities(description.get("entities", []), "the policy's entities")
    spec = TeamSpec(codecs, description["state_size"], description.get("turns", False), entities=entities)
    home, own, name = description["settings"].get("encoder", "").partition(":")
    if own and not imports and not (home in sys.modules and name in vars(sys.modules[home])):
        raise InputError(f"this policy's encoder is a {name}: import {home} first, or give a command its run")
    with TorchRandomness(0).active():  # leaves the caller's random state alone
        actor = kind(spec, kind.Settings(**description["settings"]))
    if description.get("normalised"):  # never in format 1
        actor.normalise_inputs()
    return actor
