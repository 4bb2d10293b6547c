"""From a job as the user wrote it to a plan with every setting decided. Whatever cannot run is refused here."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_service.contract.specs import TeamSpec
from rl_service.envs.outside.description import LONG_EPISODE
from rl_service.helpers.errors import InputError
from rl_service.jobs.players import is_script, saved_actor
from rl_service.jobs.presets import preset_layers, preset_settings
from rl_service.jobs.schema import Evaluation, Job, TeamJob
from rl_service.jobs.stage import algorithm_of, opponents_of, scripted_actors, set_stage, task_fingerprint
from rl_service.jobs.warm_start import WarmStart, gentler
from rl_service.policies import METHODS, method_class, method_name
from rl_service.policies.networks.choice import encoder_name
from rl_service.policies.settings import OffPolicySettings
from rl_service.saved.policy import load_policy
from rl_service.storage.locations import absolute
from rl_service.training.plan import Learning, Plan
from rl_service.training.precision import chosen_precision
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
    _check_self_play(job, stage)
    warm = WarmStart(job)
    learning = _plan_learning(job, stage, steps, warm)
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
    opponents = [each if is_script(each) else absolute(each) for each in job.evaluation.opponents]
    decided = {
        "algorithm": algorithm,
        "env": stage.make_env.env,
        "env_config": dict(stage.make_env.config),
        "episode_limit": stage.make_env.episode_limit,
        "joint_actions": stage.make_env.joint_actions,
        "training": _dump(learning[leader.name].settings),
        "steps": steps,
        "evaluation": Evaluation(every=every, episodes=episodes, periodic_episodes=periodic, opponents=opponents),
        "init_from": warm.location,
        "teams": entries,
    }
    replay_bytes = sum(each.replay_bytes(stage.spec.compact) for each in learning.values())
    scripted = scripted_actors(job, stage)
    record, fingerprint = job.model_copy(update=decided).as_data(), task_fingerprint(stage, frozen, scripted)
    counts = replay_bytes, steps, every, episodes, periodic
    players = learning, frozen, scripted, opponents_of(job, stage), warm.start(learning)
    return Plan(stage, *players, job.seed, job.resources, *counts, record, fingerprint)


def _check_self_play(job: Job, stage: Stage) -> None:
    if job.self_play and not stage.self_play:
        raise InputError(
            f"self_play: no other team has the spaces of {stage.teams[0].name} and is left to learn as it does; "
            f"the teams are {', '.join(team.name for team in stage.teams)}, and `teams` changes them"
        )
    if not job.self_play and job.evaluation.opponents != Evaluation().opponents:
        raise InputError("evaluation.opponents is for self_play; otherwise set teams.NAME.script or teams.NAME.policy")


def fitting_algorithms(spec: TeamSpec) -> list[str]:
    return [name for name in METHODS if spec.actions.kind in method_class(name).action_kinds]


def _dump(settings: Any) -> dict[str, Any]:
    return dict(sorted(settings.model_dump(mode="json").items()))


def _plan_learning(job: Job, stage: Stage, steps: int, warm: WarmStart) -> dict[str, Learning]:
    own = [team for team in stage.teams if team not in stage.seats[1:]]
    algorithms = [(team, algorithm) for team in own if (algorithm := algorithm_of(job, team))]

    def planned(shared: dict[str, Any]) -> dict[str, Learning]:
        return {
            team.name: _learning(job, stage, team, name, warm.settings(team, name) | {"schedule_steps": steps}, shared)
            for team, name in algorithms
        }

    alone = planned({})
    if len(alone) == 1:
        return alone
    settings = [each.settings for each in alone.values()]
    return planned({"num_envs": settings[0].num_envs, "rollout_length": max(s.rollout_length for s in settings)})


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
    layers, seats = preset_layers(algorithm, job.preset), len(stage.seats) if team is stage.teams[0] else 1
    preset |= layers.get("self_play", {}) if seats > 1 else {}
    preset |= gentler(dict(kind.Settings.parse(preset, section))) if job.init_from else {}
    if about.own_process and about.one_process:
        if given.get("num_envs", 1) > 1:
            raise InputError(f"{section}.num_envs: only one copy of this environment can be open at a time")
        usual = kind.Settings.parse(preset, section)
        preset |= {"num_envs": 1, "rollout_length": usual.num_envs * usual.rollout_length}
    settings = kind.Settings.parse(preset | defaults | given | shared, section)
    if getattr(settings, "recurrent", False):
        preset |= layers.get("recurrent", {})
        settings = kind.Settings.parse(preset | defaults | given | shared, section)
    precision = chosen_precision(settings, on_gpu=bool(job.resources.learner_gpus))
    learning = Learning(team, algorithm, kind, settings.model_copy(update={"precision": precision}), seats)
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
        if s.replay_size < (least := rows * learning.columns):
            raise InputError(f"{section}.replay_size: {s.num_envs} copies need at least {least:,} steps")
    return learning
