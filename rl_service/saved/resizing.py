"""An actor whose weights belong to no agent and to no slot, fitted to another team."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.actions import MAX_JOINT
from rl_service.contract.entities import Entities
from rl_service.contract.spaces import AgentCodec
from rl_service.contract.specs import TeamSpec, declared_entities, role_of
from rl_service.helpers.errors import InputError
from rl_service.policies.actors import Actor
from rl_service.saved.actors import new_actor

NEEDS = "to play any team, train with training.encoder=entities and training.share_weights=true"
MAX_GUESSED_LISTS = 8


def resized(actor: Actor, spec: TeamSpec, lists: Sequence[Entities] = ()) -> Actor:
    """The same weights for `spec`. `lists` replace those that it declares."""
    if spec.observation_size == actor.spec.observation_size:
        lists = lists or actor.settings.entities or spec.entities or actor.entities
    if not (lists := lists or spec.entities):
        raise InputError(
            f"it was trained on {actor.spec.observation_size} observed values, and here there are "
            f"{spec.observation_size}, with no entities declared; list them in training.entities, or in `for_env`"
        )
    settings = actor.settings.model_copy(update={"encoder": "entities", "entities": ()})
    fitted = new_actor(type(actor), replace(spec, entities=tuple(lists)), settings, actor.normaliser is not None)
    weights, wanted = _acting_weights(actor), _acting_weights(fitted)
    same_shapes = weights.keys() == wanted.keys() and all(weights[name].shape == wanted[name].shape for name in wanted)
    if not same_shapes or spec.actions.kind != actor.spec.actions.kind:
        raise InputError("its agents' own features, their kinds of entity or their actions differ from those here")
    fitted.load_state_dict(weights, strict=False)
    return fitted


def _acting_weights(actor: Actor) -> dict[str, Any]:
    """Only critics read the state."""
    return {name: values for name, values in actor.state_dict().items() if not name.startswith("normaliser.state.")}


def for_one_agent(actor: Actor) -> Actor:
    (name, first), *others = actor.spec.codecs.items()
    if not actor.anonymous or any(codec.action_space != first.action_space for _, codec in others):
        raise InputError(f"this policy's agents are not interchangeable; {NEEDS}")
    return resized(actor, replace(actor.spec, codecs={name: first}), actor.entities)


def fitted_to_env(
    actors: Mapping[str, Actor], known: Sequence[str], env: Any, lists: Sequence[Entities]
) -> dict[str, Actor]:
    """An agent joins the team that had its name, or else its namesakes'. `known` were the first environment's."""
    ids, team_of = {str(agent): agent for agent in env.possible_agents}, dict[str, str]()
    for team, actor in actors.items():
        team_of |= {role_of(agent): team for agent in actor.spec.agents}
    for agent in known:  # those of no team followed a script
        team_of[agent] = next((team for team, actor in actors.items() if agent in actor.spec.codecs), "")
    alone = next(iter(actors)) if len({*team_of.values()}) == 1 else ""
    fitted = {}
    for team, actor in actors.items():
        members = [agent for agent in ids if team_of.get(agent, team_of.get(role_of(agent), alone)) == team]
        if not members:
            raise InputError(f"the environment has no agent of team {team}, such as {actor.spec.agents[0]}")
        spec = _team_like(actor, {a: (env.observation_space(ids[a]), env.action_space(ids[a])) for a in members})
        if (spec.agents, spec.observation_size) == (actor.spec.agents, actor.spec.observation_size):
            fitted[team] = actor
        elif actor.anonymous:
            declared = declared_entities(getattr(env, "metadata", {}), spec)
            fitted[team] = resized(actor, replace(spec, entities=declared), lists)
        else:
            raise InputError(f"the policy acts only for {', '.join(actor.spec.agents)} as they were; {NEEDS}")
    return fitted


def fitted_to_observations(trained: Actor, current: Actor, observations: Mapping[str, Any], started: bool) -> Actor:
    """`current` if it fits these agents. Once an episode has `started`, others can only join it."""
    first = next(iter(observations.values()))
    is_vector = isinstance(first, np.ndarray) and first.ndim == 1
    size = len(first) if is_vector and not started else current.spec.observation_size
    if size not in {codec.observation_size for codec in current.spec.codecs.values()}:
        return _grown(trained, list(observations), size)
    if observations.keys() <= current.spec.codecs.keys():
        return current
    model, agents = next(iter(current.spec.codecs.values())), [*current.spec.agents * started, *observations]
    pairs = {agent: current.spec.codecs.get(agent, model) for agent in agents}
    spec = _team_like(current, {agent: (like.observation_space, like.action_space) for agent, like in pairs.items()})
    return resized(trained, spec, current.entities)


def _grown(actor: Actor, agents: Sequence[str], size: int) -> Actor:
    """With no environment to ask, only this is taken as plain: one choice of lists that grew as the team did."""
    lists, more = sorted(actor.entities, key=lambda things: things.start), len(agents) - actor.spec.size
    choices = product({0, more}, repeat=len(lists)) if len(lists) <= MAX_GUESSED_LISTS else ()
    fitting = [
        added
        for added in choices
        if np.dot(added, [things.size for things in lists]) == size - actor.spec.observation_size
        and all(things.count + n > 0 for things, n in zip(lists, added, strict=True))
    ]
    if len(fitting) != 1:
        raise InputError(
            f"the policy was trained on {actor.spec.observation_size} observed values, and these {len(agents)} agents "
            f"have {size}; use policy.for_env(env), which reads the entities that the environment declares"
        )
    growth = list(zip(lists, fitting[0], strict=True))
    grown = {}
    for things, added in growth:
        start = things.start + sum(n * other.size for other, n in growth if other.start < things.start)
        moved = {"start": start, "count": things.count + added}
        if things.options:
            earlier = [n for other, n in growth if other.options and other.options < things.options]
            moved["first_action"] = things.options[0] + sum(earlier)
        grown[things] = things.model_copy(update=moved)
    does = next(iter(actor.spec.codecs.values())).action_space
    if isinstance(does, spaces.Discrete):
        does = spaces.Discrete(
            actor.spec.actions.options + sum(n for things, n in growth if things.options), start=int(does.start)
        )
    spec = _team_like(actor, dict.fromkeys(agents, (spaces.Box(-np.inf, np.inf, (size,)), does)))
    return resized(actor, spec, [grown[things] for things in actor.entities])


def _team_like(actor: Actor, spaces_by_agent: Mapping[str, tuple[spaces.Space, spaces.Space]]) -> TeamSpec:
    """Whose spaces are read as this actor's were."""
    model = next(iter(actor.spec.codecs.values()))
    joint = MAX_JOINT * model.actions.is_joint
    codecs = {agent: AgentCodec(agent, *pair, model.crop, joint) for agent, pair in spaces_by_agent.items()}
    return TeamSpec(codecs, turns=actor.spec.turns)
