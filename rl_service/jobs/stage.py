"""A job's environment and the teams in it: all that playing needs, without learning."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf

from rl_service.envs import TASKS, EnvMaker
from rl_service.envs.outside.sides import random_play
from rl_service.errors import InputError, TrainingError
from rl_service.jobs.schema import Job
from rl_service.policies import method_name
from rl_service.policies.actors import Actor
from rl_service.specs import EnvSpec, TeamReward
from rl_service.training.evaluation import Evaluator
from rl_service.training.scripts import scripted_actor
from rl_service.training.teams import Team, arrange_teams

LONG_EPISODE = 200


@dataclass(frozen=True)
class Stage:
    """The environment of a job, and the teams in it. The first team is the one that results speak of."""

    make_env: EnvMaker
    spec: EnvSpec
    teams: list[Team]
    evaluation_copies: int
    modules: list[str]  # that define an outside environment, and the teams' scripts

    @property
    def task(self) -> str:
        """The built-in task's name, or `outside`."""
        return self.make_env.env if isinstance(self.make_env.env, str) and self.make_env.env in TASKS else "outside"

    @cached_property
    def has_long_episodes(self) -> bool:
        """Whether an episode of random play outlasts `LONG_EPISODE` steps."""
        with suppress(TrainingError), closing(self.make_env(1, 0)) as env:  # the run reports a fault when it gets there
            return not any(out.terminated[0] or out.truncated[0] for out in random_play(env, LONG_EPISODE, inf))
        return False

    def evaluator(self, seed: int) -> Evaluator:
        return Evaluator(self.make_env, self.teams, self.evaluation_copies, seed)


def set_stage(job: Job) -> Stage:
    wanted = {name: team.agents for name, team in job.teams.items()}
    reward = TeamReward(job.team_reward, job.team_mean_over)
    make_env = EnvMaker(job.env, job.env_config, wanted, reward, job.episode_limit, job.adapter).resolved()
    with closing(make_env(1, 0)) as env:
        teams = arrange_teams(env.spec, wanted)
    leading = [team for team in teams if algorithm_of(job, team) == method_name(job.algorithm)]
    if not leading:
        raise InputError(f"teams: no team is left to learn with the job's algorithm, {job.algorithm}")
    # A team that names its algorithm is an opponent, even when a sweep makes that algorithm the job's too.
    scored = min(leading, key=lambda team: bool(job.team(team.name).algorithm))
    references = [job.env, *(team.script for team in job.teams.values())]
    modules = [own.rpartition(":")[0] for own in references if isinstance(own, str) and ":" in own]
    modules += [getattr(make_env.factory, "__module__", ""), getattr(env, "module", "")]
    return Stage(make_env, env.spec, sorted(teams, key=lambda team: team is not scored), env.evaluation_copies, modules)


def scripted_actors(job: Job, stage: Stage) -> dict[str, Actor]:
    scripts = {team.name: (team.spec, job.team(team.name).script) for team in stage.teams}
    return {name: scripted_actor(spec, s, f"teams.{name}.script") for name, (spec, s) in scripts.items() if s}


def saved_actor(actors: Mapping[str, Actor], team: Team, origin: str) -> Actor:
    """The saved actor that fits `team`."""
    for actor in actors.values():
        if actor.spec.agents == team.spec.agents:
            for agent, saved in actor.spec.codecs.items():
                wanted = team.spec.codecs[agent]
                if (saved.observation_size, saved.action_space) != (wanted.observation_size, wanted.action_space):
                    raise InputError(
                        f"{origin}: agent '{agent}' was trained on {saved.observation_size} observed values and "
                        f"{saved.action_space}, but here it has {wanted.observation_size} and {wanted.action_space}"
                    )
            return actor
    saved_teams = "; ".join(", ".join(actor.spec.agents) for actor in actors.values())
    raise InputError(f"{origin}: the policy acts for {saved_teams}, but the team is {', '.join(team.spec.agents)}")


def algorithm_of(job: Job, team: Team) -> str | None:
    entry = job.team(team.name)
    if entry.policy or entry.script:
        return None
    return (
        method_name(entry.algorithm, f"teams.{team.name}.algorithm") if entry.algorithm else method_name(job.algorithm)
    )
