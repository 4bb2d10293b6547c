"""The keys of a job."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rl_service.helpers.settings import Settings, setting
from rl_service.training.resources import Resources

SWEEP_KEYS = ("seeds", "grid", "search", "per_algorithm")  # a sweep's job has these too


Count = Annotated[int, Field(ge=1)]


class Evaluation(Settings):
    every: int | None = setting(
        None, "Steps between evaluations and checkpoints; by default `steps` / 10, or 5,000 if more", ge=1
    )
    episodes: int | None = setting(
        None, "Episodes in the final test; by default 200, or 32 where copies are costly", ge=1, le=10**7
    )
    periodic_episodes: int | None = setting(
        None, "Episodes in each evaluation on the way; by default `episodes` if given, else at most 100", ge=1, le=10**7
    )
    opponents: list[str] = setting(
        ["random"], "With self_play, the fixed opponents: random, module:function, or saved policies", min_length=1
    )

    @field_validator("opponents", mode="before")
    @classmethod
    def _one_is_a_list(cls, opponents: Any) -> Any:
        return [opponents] if isinstance(opponents, str) else opponents


SECTIONS: dict[str, type[Settings]] = {"evaluation": Evaluation, "resources": Resources}


class TeamJob(Settings):
    agents: list[str] = setting(
        [], "Names, or patterns such as predator_*; by default the environment's team of this name"
    )
    algorithm: str | None = setting(None, "Learn with this algorithm; by default the job's")
    training: dict[str, Any] = setting({}, "This team's own settings")
    policy: str | None = setting(None, "Play a saved policy, frozen: a run directory or a policy file")
    script: str | None = setting(None, "Follow a script: random, or module:function")

    @field_validator("agents", mode="before")
    @classmethod
    def _one_is_a_list(cls, agents: Any) -> Any:
        return [agents] if isinstance(agents, str) else agents

    @model_validator(mode="after")
    def _has_one_role(self) -> Self:
        if sum(map(bool, (self.algorithm or self.training, self.policy, self.script))) > 1:
            raise ValueError("give a team only one of algorithm (with training), policy and script")
        return self


class Job(Settings):
    algorithm: str = setting(..., "A built-in algorithm, or module:Class")
    env: Any = setting(..., "A built-in task, a PettingZoo or Gymnasium id, or module:factory")
    env_config: dict[str, Any] = setting({}, "The environment's settings")
    preset: Literal["default", "paper"] = setting("default", "Tuned for time to result, or as published")
    training: dict[str, Any] = setting({}, "The algorithm's settings")
    steps: int | None = setting(None, "Environment steps, over all copies; by default the preset's", ge=1, le=10**15)
    seed: int = setting(0, "Decides every random draw", ge=0, lt=2**63)
    evaluation: Evaluation = setting(Evaluation(), "How often, and how much")
    resources: Resources = setting(Resources(), "Where it runs; may change when a run is resumed")
    teams: dict[str, TeamJob] = setting({}, "Who plays with which algorithm, saved policy or script")
    self_play: bool = setting(False, "Opposed teams with equal spaces share one learner")
    init_from: str | None = setting(
        None, "Start from the weights of a run or a policy file; of a sweep, from its run with this seed", min_length=1
    )
    team_reward: Literal["mean", "sum"] = setting("mean", "How an outside environment's rewards make the team's")
    team_mean_over: Literal["possible", "present"] = setting(
        "possible", "The mean counts all the team's agents, or only those paid on the step, which can pay for leaving"
    )
    adapter: Literal[1, 2] = setting(
        2, "1 is for runs of format 1: it crops large images' edges, and sums a Gymnasium scalar reward over the agents"
    )
    episode_limit: Count | Literal["auto"] | None = setting(
        "auto", "Truncate an outside environment's episodes after this many steps; auto is 1,000 if they never end"
    )
    joint_actions: int | None = setting(
        None, "An agent's choices are made as one, up to this many combinations; by default 32", ge=0, le=4096
    )

    @field_validator("init_from", mode="before")
    @classmethod
    def _path_is_text(cls, source: Any) -> Any:
        return str(source) if isinstance(source, PurePath) else source

    @classmethod
    def parse(cls, values: Any, section: str = "") -> Self:
        """Sections are parsed on their own, so that their messages name the whole key. An empty one is left out."""
        if isinstance(values, dict):
            optional = cls.model_fields.keys() - {"episode_limit"}
            values = {key: value for key, value in values.items() if value is not None or key not in optional}
            for key, kind in SECTIONS.items():
                values[key] = kind.parse(values.get(key, {}), key)
            if isinstance(teams := values.get("teams"), dict):
                values["teams"] = {name: TeamJob.parse(team or {}, f"teams.{name}") for name, team in teams.items()}
        return super().parse(values, section)

    def team(self, name: str) -> TeamJob:
        """A team that the job does not name has the defaults."""
        return self.teams.get(name) or TeamJob()

    def as_data(self) -> dict[str, Any]:
        """Plain data that `parse` reads back. A factory passed from Python is named, as well as it can be."""
        data = self.model_dump(mode="json", fallback=_reference)
        data["teams"] = {name: {k: v for k, v in team.items() if v} for name, team in data["teams"].items()}
        return data


def _reference(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
