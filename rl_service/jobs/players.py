"""Saved policies and scripts, as users name them, fitted to the teams that they are to play."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rl_service.contract.entities import Entities
from rl_service.helpers.errors import InputError
from rl_service.policies.actors import Actor
from rl_service.saved.policy import load_policy
from rl_service.saved.resizing import NEEDS, resized
from rl_service.storage.locations import absolute, safe_name
from rl_service.training.scripts import scripted_actor
from rl_service.training.teams import Team


def is_script(reference: str) -> bool:
    return reference == "random" or bool(re.fullmatch(r"[\w.]+:[\w.]+", reference))


def player_names(references: Sequence[str], key: str) -> dict[str, str]:
    """Each reference under a short name: a function's own, or as much of a path as tells it from the others."""
    paths = [Path(absolute(each)) for each in references if not is_script(each)]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    named: dict[str, str] = {}
    for each in references:
        short = each.rpartition(":")[2] if is_script(each) else os.path.relpath(absolute(each), root)
        name = "/".join(map(safe_name, short.removesuffix(".safetensors").split("/")))
        if name in named:
            raise InputError(f"{key}: {named[name]} and {each} would both be called {name}; keep one, or rename it")
        named[name] = each
    return named


def seat_actors(reference: str, seats: Sequence[Team], key: str) -> dict[str, Actor]:
    """A player in each seat. A policy that was trained in one plays any other with the same spaces."""
    if is_script(reference):
        return {seat.name: scripted_actor(seat.spec, reference, key) for seat in seats}
    saved = load_policy(reference, imports=True).actors
    trained = {actor.spec.agents for actor in saved.values()}
    actors = {}
    for seat in seats:
        known = (team for team in [seat, *seats] if team.is_like(seat) and team.spec.agents in trained)
        actors[seat.name] = saved_actor(saved, next(known, seat), reference)
    return actors


def saved_actor(actors: Mapping[str, Actor], team: Team, origin: str, lists: Sequence[Entities] = ()) -> Actor:
    """The saved actor that fits `team`. `lists` are its entities, where the task declares none."""
    namesake = next((actor for actor in actors.values() if actor.spec.agents == team.spec.agents), None)
    if namesake and not (misfit := _misfit(namesake, team)):
        return namesake
    if not namesake:
        saved_teams = "; ".join(", ".join(actor.spec.agents) for actor in actors.values())
        misfit = f"the policy acts for {saved_teams}, but the team is {', '.join(team.spec.agents)}; {NEEDS}"
    actor = namesake or actors.get(team.name) or (next(iter(actors.values())) if len(actors) == 1 else None)
    if not (actor and actor.anonymous):
        raise InputError(f"{origin}: {misfit}")
    try:
        return resized(actor, team.spec, lists)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _misfit(actor: Actor, team: Team) -> str:
    for agent, saved in actor.spec.codecs.items():
        wanted = team.spec.codecs[agent]
        if (saved.observation_size, saved.action_space) != (wanted.observation_size, wanted.action_space):
            return (
                f"agent '{agent}' was trained on {saved.observation_size} observed values and "
                f"{saved.action_space}, but here it has {wanted.observation_size} and {wanted.action_space}"
            )
        if saved.actions.counts != wanted.actions.counts:
            needed = saved.actions.counts[0] if saved.actions.is_joint else 0
            return f"agent '{agent}' was trained with joint_actions: {needed}; set that"
    return ""
