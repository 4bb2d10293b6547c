"""Which saved weights fit a new method, though its algorithm, its task or its team may differ."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from rl_service.helpers.errors import InputError
from rl_service.policies.actors import Actor
from rl_service.policies.method import Method
from rl_service.policies.networks.encoders import Encoder
from rl_service.policies.networks.layers import MLP
from rl_service.policies.networks.recurrent import Network
from rl_service.training.weights import Arrays, to_arrays

# Each kind of actor wraps the same encoder, torso and head in its own way. HAPPO's has them once for each member.
WRAPPING = re.compile(r"(?:(?:network|cooperative|body)\.|members\.(\d+)\.)*")
CONTEXT = "first.weight_1"  # reads what is not the observation: the previous action, a latent, or the team's actions
OPTIONAL = ("log_scale", "posterior.", "normaliser.state.", "normaliser.reward.", "exploration")
WITH_NO_AGENT_AXIS = ("encoder.", "posterior.encoder.", "normaliser.state.")
SHARPNESS = 30  # logits for each unit of action value


@dataclass
class Source:
    """One team of a saved run."""

    actor: Arrays
    others: Arrays  # as `beside_the_actor` gave them
    agents: Sequence[str]
    context: str  # see `context_of`
    greedy: bool  # it took its best output, however small the lead


def context_of(actor_class: str, settings: Mapping[str, Any]) -> str:
    """Equal for two actors whose torsos' second inputs mean the same."""
    return "previous_action" if settings.get("previous_action") else actor_class


def beside_the_actor(method: Method) -> Arrays:
    """The critics, mixers and models, without the targets that only follow them."""
    left_out = [name for name, part in method.named_modules() if part is method.actor or part in method.targets()]
    weights = method.state_dict()
    return to_arrays({name: weights[name] for name in weights if not _within(name, left_out)})


def carried_over(source: Source, method: Method) -> tuple[Arrays, dict[str, list[str]]]:
    """A part of the method's `state_dict`, and an account of it. The actor must fit; other networks may, each whole."""
    actor, zeroed, used = ActorTransfer(source, method.actor).result()
    ours = beside_the_actor(method)
    fitting = {name for name in ours.keys() & source.others.keys() if ours[name].shape == source.others[name].shape}
    others = {name: source.others[name] for name in ours if "." not in name and name in fitting}
    for prefix, part in method.named_children():
        others |= {name: source.others[name] for name in _whole_networks(part, prefix, fitting)}

    def of_actor(names: Collection[str]) -> set[str]:
        return {f"actor.{name}" for name in names if name != "exploration"}

    here, there = of_actor(method.actor.state_dict()) | {*ours}, of_actor(source.actor) | {*source.others}
    loaded = of_actor(actor.keys() - zeroed) | {*others}
    account = {
        "loaded": _in_short(loaded, here),
        "not_loaded": _in_short(here - loaded, here),
        "not_used": _in_short(there - of_actor(used) - {*others} - here, there),
    }
    return {f"actor.{name}": values for name, values in actor.items()} | others, account


def account_of(origin: Mapping[str, Any]) -> str:
    """For people, what `init_from` did."""
    lines = [f"Starting from {origin['path']}: {origin['algorithm']} on {origin['env']}, step {origin['env_steps']:,}"]
    words = {"loaded": "Loaded", "not_loaded": "Not loaded, so new", "not_used": "Left in the source"}
    for team, account in origin["teams"].items():
        parts = [f"{word}: {', '.join(account[key])}." for key, word in words.items() if account.get(key)]
        lines.append(f"  {team}: {' '.join(parts) or 'Nothing was loaded, since ' + account['problem']}")
    return "\n".join(lines)


class ActorTransfer:
    """Matches each of an actor's weights with the source's for the same part."""

    def __init__(self, source: Source, actor: Actor) -> None:
        self.source, self.actor, self.wanted = source, actor, to_arrays(actor.state_dict())
        known = list(source.agents)  # an agent gets its own weights, or else those of the agent in its place
        self.rows = [known.index(a) if a in known else slot % len(known) for slot, a in enumerate(actor.spec.agents)]
        s = dict(actor.settings)
        self.same_context = source.context == context_of(type(actor).__name__, s)
        self.last_layer = "head." if s.get("recurrent") else f"rest.{s.get('depth', 2) - 1}."
        self.by_part: dict[str, list[str]] = {}
        for name in sorted(source.actor, key=lambda name: _unwrapped(name)[1] or 0):
            if not name.startswith("cooperative."):  # it does not act
                self.by_part.setdefault(_unwrapped(name)[0], []).append(name)

    def result(self) -> tuple[Arrays, set[str], set[str]]:
        """The weights; those that are only zeros, so that a new input changes nothing; and the source's in use."""
        found = {name: self._find(name) for name in self.wanted}
        fitted = {name: own for name, names in found.items() if names and (own := self._fit(name, names)) is not None}
        posterior = [name for name in self.wanted if name.startswith("posterior.")]
        keeps_context = self.same_context and all(name in fitted for name in posterior)
        zeroed = {n for n in self.wanted if _unwrapped(n)[0] == CONTEXT and not (keeps_context and n in fitted)}
        fitted = {n: own for n, own in fitted.items() if n not in zeroed and (keeps_context or n not in posterior)}
        used = {each for name in fitted for each in found[name]}
        for name in self.wanted:
            if name not in fitted and _is_needed(name):
                theirs = f"is {list(self.source.actor[found[name][0]].shape)}" if found[name] else "has no such part"
                raise InputError(f"the actor's {name} is {list(self.wanted[name].shape)}, and the saved one {theirs}")
        for name in self.source.actor:
            if not used & {*self.by_part.get(_unwrapped(name)[0], [name])} and _is_needed(name):
                raise InputError(f"the saved actor needs its {name}, and this one has no such part")
        return fitted | {name: np.zeros_like(self.wanted[name]) for name in zeroed}, zeroed, used

    def _find(self, name: str) -> list[str]:
        """The source's weights for this part: one array, or one for each of HAPPO's members."""
        part, member = _unwrapped(name)
        if member is None and name in self.source.actor:
            return [name]
        names = self.by_part.get(part, [])
        return [names[self.rows[member]]] if member is not None and len(names) > 1 else names

    def _fit(self, name: str, names: Sequence[str]) -> np.ndarray | None:
        (part, member), wanted = _unwrapped(name), self.wanted[name]
        parts = [self.source.actor[each] for each in names]
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if values.ndim == wanted.ndim > 1 and not part.startswith(WITH_NO_AGENT_AXIS):
            axis, rows = int(part.endswith("moments")), self.rows if member is None else [self.rows[member]]
            if wanted.shape[axis] == len(rows) and values.shape[axis] in (1, len(self.source.agents)):
                values = values.take(rows, axis, mode="clip")
        if part.startswith(self.last_layer) and values.shape[::2] == wanted.shape[::2]:
            values = self._as_own_outputs(values, wanted)
        return values if values.shape == wanted.shape else None

    def _as_own_outputs(self, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        actor = self.actor
        if self.source.greedy and actor.stochastic and actor.spec.discrete:  # as logits, values would be near uniform
            has_queries = any(things.options for things in actor.entities)
            return SHARPNESS * (values if has_queries else values - values.mean(1, keepdims=True))
        if abs(values.shape[1] - wanted.shape[1]) == actor.spec.actions.dials and not self.same_context:
            # Soft actor-critic also gives a scale for each dial, after the outputs that all actors have.
            return np.concatenate([values, wanted[:, values.shape[1] :]], 1)[:, : wanted.shape[1]]
        return values


def _unwrapped(name: str) -> tuple[str, int | None]:
    """A part's name as every kind of actor has it, and the member that it belongs to."""
    found = WRAPPING.match(name)
    assert found
    return name[found.end() :], int(found[1]) if found[1] else None


def _is_needed(name: str) -> bool:
    return not _unwrapped(name)[0].startswith((CONTEXT, *OPTIONAL))


def _whole_networks(module: nn.Module, prefix: str, fitting: Collection[str]) -> Iterator[str]:
    """A layer is worth nothing without those around it."""
    names = [f"{prefix}.{name}" for name in module.state_dict()]
    if all(name in fitting for name in names):
        yield from names
    elif not isinstance(module, MLP | Network | Encoder):
        for name, part in module.named_children():
            yield from _whole_networks(part, f"{prefix}.{name}", fitting)


def _within(name: str, prefixes: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def _in_short(names: Collection[str], among: Collection[str]) -> list[str]:
    """Each under the name of the largest module that holds no others."""
    others = [name for name in among if name not in names]

    def largest(name: str) -> str:
        parts = name.split(".")
        prefixes = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
        return next(prefix for prefix in prefixes if not any(_within(other, [prefix]) for other in others))

    return sorted(set(map(largest, names)))
