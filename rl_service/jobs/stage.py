"""From a job to its stage, and to the actors of the teams that do not learn."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from rl_service.contract.actions import MAX_JOINT
from rl_service.contract.specs import TeamReward
from rl_service.envs import EnvMaker
from rl_service.helpers.errors import InputError
from rl_service.jobs.fingerprints import code_fingerprint, policy_fingerprint
from rl_service.jobs.identity import Fingerprint
from rl_service.jobs.players import is_script, player_names, seat_actors
from rl_service.jobs.schema import Job
from rl_service.policies import method_class, method_name
from rl_service.policies.actors import Actor
from rl_service.saved.actors import describe_team
from rl_service.saved.policy import load_policy
from rl_service.training.evaluation import Opponents
from rl_service.training.scripts import scripted_actor
from rl_service.training.stage import Stage
from rl_service.training.teams import Team, arrange_teams
from rl_service.training.weights import named_arrays

JOINT_ACTIONS = 32  # see docs/environments.md


def set_stage(job: Job) -> Stage:
    wanted = {name: team.agents for name, team in job.teams.items()}
    reward = TeamReward(job.team_reward, job.team_mean_over)
    hosting = job.resources.env_processes, job.resources.env_timeout
    joining = _joint_actions(job), job.joint_actions is None
    make_env = EnvMaker(job.env, job.env_config, wanted, reward, job.episode_limit, job.adapter, *hosting, *joining)
    make_env = make_env.resolved()
    with closing(make_env(1, 0)) as env:
        # A state is the same for both sides, so self-play's critics could not tell whose value they give.
        teams = arrange_teams(replace(env.spec, state_size=0) if job.self_play else env.spec, wanted)
    leading = [team for team in teams if algorithm_of(job, team) == method_name(job.algorithm)]
    if not leading:
        raise InputError(f"teams: no team is left to learn with the job's algorithm, {job.algorithm}")
    # A team that names its algorithm is an opponent, even when a sweep makes that algorithm the job's too.
    scored = min(leading, key=lambda team: bool(job.team(team.name).algorithm))
    twins = [team for team in leading if job.self_play and team is not scored and team.is_like(scored)]
    seats = [scored, *(team for team in twins if not (job.team(team.name).algorithm or job.team(team.name).training))]
    references = [job.env, *_scripts(job)]
    modules = [name.rpartition(":")[0] for name in references if isinstance(name, str) and ":" in name]
    modules += [getattr(make_env.factory, "__module__", ""), getattr(env, "module", "")]
    teams.sort(key=lambda team: team is not scored)
    return Stage(make_env, env.spec, teams, env.evaluation_copies, modules, job.resources.tapes, seats)


def _scripts(job: Job) -> list[str]:
    return [*(team.script for team in job.teams.values() if team.script), *filter(is_script, job.evaluation.opponents)]


def _saved_policies(job: Job) -> list[str]:
    opponents = [each for each in job.evaluation.opponents if job.self_play and not is_script(each)]
    return [*(team.policy for team in job.teams.values() if team.policy), *opponents]


def _joint_actions(job: Job) -> int:
    """Users' algorithms and scripts may know only single choices, and saved policies have made theirs already."""
    if job.joint_actions is not None:
        return job.joint_actions
    algorithms = [job.algorithm, *(team.algorithm for team in job.teams.values() if team.algorithm)]
    if any("factored" not in method_class(name).action_kinds for name in algorithms):
        return MAX_JOINT
    if any(script != "random" for script in _scripts(job)):
        return MAX_JOINT
    saved = (load_policy(policy, imports=True).actors for policy in _saved_policies(job))
    codecs = [codec.actions for actors in saved for actor in actors.values() for codec in actor.spec.codecs.values()]
    return max([JOINT_ACTIONS, *(codec.counts[0] for codec in codecs if codec.is_joint)])


def scripted_actors(job: Job, stage: Stage) -> dict[str, Actor]:
    scripts = {team.name: (team.spec, job.team(team.name).script) for team in stage.teams}
    return {name: scripted_actor(spec, s, f"teams.{name}.script") for name, (spec, s) in scripts.items() if s}


def task_fingerprint(stage: Stage, frozen: Mapping[str, Actor], scripted: Mapping[str, Actor]) -> Fingerprint:
    spaces = {team.name: describe_team(team.spec) for team in stage.teams if team.name not in scripted}
    scored = {"team": stage.teams[0].name} if len(stage.teams) > 1 else {}
    return scored | code_fingerprint(stage.modules) | policy_fingerprint(spaces, named_arrays(frozen), frozen)


def opponents_of(job: Job, stage: Stage) -> Opponents:
    """Those that self-play is scored against."""
    if not stage.self_play:
        return {}
    references, key = job.evaluation.opponents, "evaluation.opponents"
    return {name: seat_actors(each, stage.seats, key) for name, each in player_names(references, key).items()}


def algorithm_of(job: Job, team: Team) -> str | None:
    entry = job.team(team.name)
    if entry.policy or entry.script:
        return None
    return (
        method_name(entry.algorithm, f"teams.{team.name}.algorithm") if entry.algorithm else method_name(job.algorithm)
    )
