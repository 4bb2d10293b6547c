"""An actor as plain data, and back."""

import sys
from typing import Any

from rl_service.contract.actions import MAX_JOINT
from rl_service.contract.entities import parse_entities
from rl_service.contract.spaces import AgentCodec, space_from_json, space_to_json
from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError
from rl_service.helpers.names import import_object
from rl_service.policies import METHODS, method_class
from rl_service.policies.actors import Actor
from rl_service.training.randomness import TorchRandomness


def describe_actor(actor: Actor) -> dict[str, Any]:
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


def spec_of(description: dict[str, Any]) -> TeamSpec:
    crop, joint = description.get("crop", True), description.get("joint", description["agents"])  # as in format 1
    codecs = {
        agent: AgentCodec(agent, space_from_json(seen), space_from_json(done), crop, MAX_JOINT * (agent in joint))
        for agent, (seen, done) in description["agents"].items()
    }
    entities = parse_entities(description.get("entities", []), "the policy's entities")
    return TeamSpec(codecs, description["state_size"], description.get("turns", False), entities=entities)


def build_actor(description: dict[str, Any], algorithm: str, imports: bool) -> Actor:
    """With fresh weights."""
    kind = _actor_class(description["actor"], description.get("home", ""), algorithm, imports)
    home, own, name = description["settings"].get("encoder", "").partition(":")
    if own and not imports and not (home in sys.modules and name in vars(sys.modules[home])):
        raise InputError(f"this policy's encoder is a {name}: import {home} first, or give a command its run")
    normalised = description.get("normalised", False)  # never in format 1
    return new_actor(kind, spec_of(description), kind.Settings(**description["settings"]), normalised)


def new_actor(kind: type[Actor], spec: TeamSpec, settings: Any, normalised: bool) -> Actor:
    with TorchRandomness(0).active():  # leaves the caller's random state alone
        actor = kind(spec, settings)
    if normalised:
        actor.normalise_inputs()
    return actor
