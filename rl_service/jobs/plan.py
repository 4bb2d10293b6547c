"""From a job as the user wrote it to a plan with every setting decided. Whatever cannot run is refused here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from rl_service.errors import InputError
from rl_service.jobs.fingerprints import code_fingerprint, policy_fingerprint
from rl_service.jobs.identity import Fingerprint
from rl_service.jobs.memory import memory_limit
from rl_service.jobs.presets import preset_settings
from rl_service.jobs.schema import Evaluation, Job, TeamJob
from rl_service.jobs.stage import Stage, algorithm_of, saved_actor, scripted_actors, set_stage
from rl_service.policies import METHODS, method_class, method_name
from rl_service.policies.actors import Actor
from rl_service.policies.method import Method, OffPolicySettings
from rl_service.saved_policy import describe_team, load_policy, named_arrays
from rl_service.specs import TeamSpec
from rl_service.training.randomness import Purpose, TorchRandomness, stream
from rl_service.training.replay import bytes_per_step
from rl_service.training.rollout import example_fragment
from rl_service.training.teams import Team

DEFAULT_REPLAY_BYTES = 2 * 10**9
PERIODIC_EPISODES = 100
MIN_EVALUATION_INTERVAL = 5000  # by default; or a short run would do little but evaluate


@dataclass(frozen=True)
class Learning:
    """How one team learns."""

    team: Team
    algorithm: str
    method_class: type[Method]
    settings: Any

    def build(self, seed: int) -> Method:
        with TorchRandomness(stream(seed, Purpose.WEIGHTS, self.team.slots[0])).active():
            method = self.method_class(self.team.spec, self.settings)
        if self.settings.normalise_observations:
            method.actor.normalise_inputs()
        return method

    def replay_bytes(self, compact: bool) -> int:
        if not isinstance(self.settings, OffPolicySettings):
            return 0
        return self.settings.replay_size * bytes_per_step(example_fragment(self.build(0).actor), compact)


@dataclass(frozen=True)
class Plan:
    job: Job  # resolved: planning it again gives the same plan
    stage: Stage
    learning: dict[str, Learning]  # by team
    frozen: dict[str, Actor]
    scripted: dict[str, Actor]
    replay_bytes: int  # in each learner, once full
    steps: int
    evaluate_every: int
    episodes: int
    periodic_episodes: int

    @property
    def settings(self) -> Any:
        """The first team's."""
        return self.learning[self.stage.teams[0].name].settings

    @cached_property
    def fingerprint(self) -> Fingerprint:
        teams = self.stage.teams
        spaces = {team.name: describe_team(team.spec) for team in teams if team.name not in self.scripted}
        scored = {"team": teams[0].name} if len(teams) > 1 else {}
        own = policy_fingerprint(spaces, named_arrays(self.frozen), self.frozen)
        return scored | code_fingerprint(self.stage.modules) | own


def make_plan(requested: Mapping[str, Any]) -> Plan:
    job = Job.parse(requested)
    algorithm, stage = method_name(job.algorithm), set_stage(job)
    leader = stage.teams[0]
    steps = job.steps or preset_settings(algorithm, job.preset, stage.task, leader.spec)["steps"]
    learning = _plan_learning(job, stage, steps)
    frozen, entries = {}, dict(job.teams)
    for team in stage.teams:
        entry = job.team(team.name)
        if entry.policy:
            frozen[team.name] = saved_actor(load_policy(entry.policy).actors, team, f"teams.{team.name}.policy")
            entries[team.name] = TeamJob(agents=entry.agents, policy=str(Path(entry.policy).expanduser().resolve()))
        elif team.name in learning and team is not leader:
            own = learning[team.name]
            entries[team.name] = TeamJob(agents=entry.agents, algorithm=own.algorithm, training=_dump(own.settings))
        if stage.spec.reward_note:  # the teams were found by probing; recorded, they need no second probe
            entries[team.name] = entries.get(team.name, TeamJob()).model_copy(update={"agents": list(team.spec.agents)})
    every = job.evaluation.every or max(steps // 10, MIN_EVALUATION_INTERVAL)
    episodes = job.evaluation.episodes or (200 if stage.evaluation_copies >= 200 else 32)
    periodic = job.evaluation.periodic_episodes or job.evaluation.episodes or min(episodes, PERIODIC_EPISODES)
    decided = {
        "algorithm": algorithm,
        "env": stage.make_env.env,
        "env_config": dict(stage.make_env.config),
        "training": _dump(learning[leader.name].settings),
        "steps": steps,
        "evaluation": Evaluation(every=every, episodes=episodes, periodic_episodes=periodic),
        "teams": entries,
    }
    replay_bytes = sum(own.replay_bytes(stage.spec.compact) for own in learning.values())
    scripted = scripted_actors(job, stage)
    resolved = job.model_copy(update=decided)
    return Plan(resolved, stage, learning, frozen, scripted, replay_bytes, steps, every, episodes, periodic)


def check_resources(plan: Plan, here: bool = True) -> None:
    """Refuse a plan that these numbers of workers cannot carry; or, if it is to run `here`, this machine."""
    resources, s = plan.job.resources, plan.settings
    if resources.env_runners > s.num_envs:
        raise InputError(f"resources.env_runners: {s.num_envs} copies need no more runners; raise training.num_envs")
    for own in plan.learning.values():
        if resources.learners > own.settings.smallest_batch:
            raise InputError(f"resources.learners: a batch of {own.settings.smallest_batch} cannot be split so finely")
    if here and resources.learners == 0:
        check_learner_machine(plan)


def check_learner_machine(plan: Plan) -> None:
    memories: dict[str, float] = {"this machine": memory_limit()}  # checkpoints pass through it, whatever the device
    if share := plan.job.resources.learner_gpus:
        if not torch.cuda.is_available():
            raise InputError("resources.gpus, resources.device: PyTorch finds no CUDA device here")
        memories["the learner's share of its GPU"] = share * torch.cuda.get_device_properties().total_memory
    for holder, memory in memories.items():
        if plan.replay_bytes > memory:
            raise InputError(
                f"training.replay_size: replay would take {plan.replay_bytes / 1e9:,.1f} GB, and {holder} has "
                f"{memory / 1e9:,.1f} GB; lower it"
            )


def fitting_algorithms(spec: TeamSpec) -> list[str]:
    return [name for name in METHODS if spec.action_kind in method_class(name).action_kinds]


def _dump(settings: Any) -> dict[str, Any]:
    return dict(sorted(settings.model_dump(mode="json").items()))


def _plan_learning(job: Job, stage: Stage, steps: int) -> dict[str, Learning]:
    algorithms = [(team, algorithm) for team in stage.teams if (algorithm := algorithm_of(job, team))]
    alone = [_learning(job, stage, team, algorithm, {"schedule_steps": steps}, {}) for team, algorithm in algorithms]
    if len(alone) == 1:
        return {alone[0].team.name: alone[0]}
    shared = {
        "num_envs": alone[0].settings.num_envs,
        "rollout_length": max(own.settings.rollout_length for own in alone),
    }
    return {
        team.name: _learning(job, stage, team, name, {"schedule_steps": steps}, shared) for team, name in algorithms
    }


def _learning(
    job: Job, stage: Stage, team: Team, algorithm: str, defaults: dict[str, Any], shared: dict[str, Any]
) -> Learning:
    kind = method_class(algorithm)
    if team.spec.action_kind not in kind.action_kinds:
        raise InputError(
            f"algorithm: {algorithm} needs {kind.action_kinds[0]} actions, but agent '{team.spec.agents[0]}' has "
            f"{team.spec.action_kind} ones; use one of {', '.join(fitting_algorithms(team.spec))}"
        )
    own_keys = job.team(team.name).training
    section = f"teams.{team.name}.training" if own_keys else "training"
    follows_job = team is stage.teams[0] or not job.team(team.name).algorithm
    given = (job.training if follows_job else {}) | own_keys
    for key in shared.keys() & given.keys():
        if given[key] != shared[key]:
            raise InputError(f"{section}.{key}: all teams play in the same rounds, so give them all {shared[key]}")
    long = "gamma" not in given and stage.task == "outside" and stage.has_long_episodes  # only playing can tell
    preset = preset_settings(algorithm, job.preset, stage.task, team.spec, long)
    del preset["steps"]
    own = Learning(team, algorithm, kind, kind.Settings.parse(preset | defaults | given | shared, section))
    if job.preset == "default" and "replay_size" not in given:
        size = own.replay_bytes(stage.spec.compact)
        if size > DEFAULT_REPLAY_BYTES:
            capped = {"replay_size": own.settings.replay_size * DEFAULT_REPLAY_BYTES // size}
            own = replace(own, settings=kind.Settings.parse(dict(own.settings) | capped, section))
    if isinstance(s := own.settings, OffPolicySettings):
        sampling = s.sampling
        rows = (
            (stage.spec.episode_limit or 0) + 2 if sampling.whole_episodes else sampling.burn_in + sampling.window + 1
        )
        if s.replay_size < rows * s.num_envs:
            raise InputError(f"{section}.replay_size: {s.num_envs} copies need at least {rows * s.num_envs:,} steps")
    return own
