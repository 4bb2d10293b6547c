"""From a job as the user wrote it to a plan with every setting decided. Whatever cannot run is refused here."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_service.contract.specs import TeamSpec
from rl_service.envs.outside.description import LONG_EPISODE
from rl_service.helpers.errors import InputError
from rl_service.jobs.presets import preset_layers, preset_settings
from rl_service.jobs.schema import Evaluation, Job, TeamJob
from rl_service.jobs.stage import algorithm_of, saved_actor, scripted_actors, set_stage, task_fingerprint
from rl_service.policies import METHODS, method_class, method_name
from rl_service.policies.networks.choice import encoder_name
from rl_service.policies.settings import OffPolicySettings
from rl_service.saved.policy import load_policy
from rl_service.training.plan import Learning, Plan
from rl_service.training.stage import Stage
from rl_service.training.teams import Team

DEFAULT_REPLAY_BYTES, IMAGE_REPLAY_BYTES = 2 * 10**9, 5 * 10**8
PERIODIC_EPISODES, FEWEST_EPISODES = 100, 2
MIN_EVALUATION_INTERVAL = 5000  # by default; or a short run would do little but evaluate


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
            saved = load_policy(entry.policy, imports=True).actors
            frozen[team.name] = saved_actor(saved, team, f"teams.{team.name}.policy")
            entries[team.name] = TeamJob(agents=entry.agents, policy=str(Path(entry.policy).expanduser().resolve()))
        elif team.name in learning and team is not leader:
            other = learning[team.name]
            entries[team.name] = TeamJob(agents=entry.agents, algorithm=other.algorithm, training=_dump(other.settings))
        if stage.spec.reward_note:  # the teams were found by probing; recorded, they need no second probe
            entries[team.name] = entries.get(team.name, TeamJob()).model_copy(update={"agents": list(team.spec.agents)})
    every = job.evaluation.every or max(steps // 10, MIN_EVALUATION_INTERVAL)
    affordable = max(every // 2 // stage.make_env.survey.episode_steps, FEWEST_EPISODES)  # of long ones
    episodes = job.evaluation.episodes or min(200 if stage.evaluation_copies >= 200 else 32, 4 * affordable)
    periodic = (
        job.evaluation.periodic_episodes or job.evaluation.episodes or min(episodes, PERIODIC_EPISODES, affordable)
    )
    decided = {
        "algorithm": algorithm,
        "env": stage.make_env.env,
        "env_config": dict(stage.make_env.config),
        "episode_limit": stage.make_env.episode_limit,
        "joint_actions": stage.make_env.joint_actions,
        "training": _dump(learning[leader.name].settings),
        "steps": steps,
        "evaluation": Evaluation(every=every, episodes=episodes, periodic_episodes=periodic),
        "teams": entries,
    }
    replay_bytes = sum(each.replay_bytes(stage.spec.compact) for each in learning.values())
    scripted = scripted_actors(job, stage)
    record, fingerprint = job.model_copy(update=decided).as_data(), task_fingerprint(stage, frozen, scripted)
    counts = replay_bytes, steps, every, episodes, periodic
    return Plan(stage, learning, frozen, scripted, job.seed, job.resources, *counts, record, fingerprint)


def fitting_algorithms(spec: TeamSpec) -> list[str]:
    return [name for name in METHODS if spec.actions.kind in method_class(name).action_kinds]


def _dump(settings: Any) -> dict[str, Any]:
    return dict(sorted(settings.model_dump(mode="json").items()))


def _plan_learning(job: Job, stage: Stage, steps: int) -> dict[str, Learning]:
    algorithms = [(team, algorithm) for team in stage.teams if (algorithm := algorithm_of(job, team))]
    alone = [_learning(job, stage, team, algorithm, {"schedule_steps": steps}, {}) for team, algorithm in algorithms]
    if len(alone) == 1:
        return {alone[0].team.name: alone[0]}
    shared = {
        "num_envs": alone[0].settings.num_envs,
        "rollout_length": max(each.settings.rollout_length for each in alone),
    }
    return {
        team.name: _learning(job, stage, team, name, {"schedule_steps": steps}, shared) for team, name in algorithms
    }


def _learning(
    job: Job, stage: Stage, team: Team, algorithm: str, defaults: dict[str, Any], shared: dict[str, Any]
) -> Learning:
    kind = method_class(algorithm)
    if team.spec.actions.kind not in kind.action_kinds:
        raise InputError(
            f"algorithm: {algorithm} needs {kind.action_kinds[0]} actions, but agent '{team.spec.agents[0]}' has "
            f"{team.spec.actions.kind} ones; use one of {', '.join(fitting_algorithms(team.spec))}"
        )
    own_keys = job.team(team.name).training
    section = f"teams.{team.name}.training" if own_keys else "training"
    follows_job = team is stage.teams[0] or not job.team(team.name).algorithm
    given = (job.training if follows_job else {}) | own_keys
    for key in shared.keys() & given.keys():
        if given[key] != shared[key]:
            raise InputError(f"{section}.{key}: all teams play in the same rounds, so give them all {shared[key]}")
    about = stage.make_env.survey
    preset = preset_settings(
        algorithm, job.preset, stage.task, team.spec, about.episode_steps > LONG_EPISODE, stage.evaluation_copies >= 200
    )
    del preset["steps"]
    if about.own_process and about.one_process:
        if given.get("num_envs", 1) > 1:
            raise InputError(f"{section}.num_envs: only one copy of this environment can be open at a time")
        usual = kind.Settings.parse(preset, section)
        preset |= {"num_envs": 1, "rollout_length": usual.num_envs * usual.rollout_length}
    settings = kind.Settings.parse(preset | defaults | given | shared, section)
    if getattr(settings, "recurrent", False):
        preset |= preset_layers(algorithm, job.preset).get("recurrent", {})
        settings = kind.Settings.parse(preset | defaults | given | shared, section)
    learning = Learning(team, algorithm, kind, settings)
    if encoder_name(team.spec, learning.settings) != "flat":
        learning.build(0)  # which refuses an encoder that does not fit
    if job.preset == "default" and "replay_size" not in given:
        size = learning.replay_bytes(stage.spec.compact)
        if size > (most := IMAGE_REPLAY_BYTES if team.spec.in_bytes else DEFAULT_REPLAY_BYTES):
            capped = {"replay_size": learning.settings.replay_size * most // size}
            learning = replace(learning, settings=kind.Settings.parse(dict(learning.settings) | capped, section))
    if isinstance(s := learning.settings, OffPolicySettings):
        sampling = s.sampling
        rows = (
            (stage.spec.episode_limit or 0) + 2 if sampling.whole_episodes else sampling.burn_in + sampling.window + 1
        )
        if s.replay_size < rows * s.num_envs:
            raise InputError(f"{section}.replay_size: {s.num_envs} copies need at least {rows * s.num_envs:,} steps")
    return learning
