"""`init_from`: finds the saved weights, and the settings that they need. Nothing that a source names is imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.files import CRITICS, FINAL, RESULT, SWEEP, read_stamped, reading
from rl_service.helpers.uris import holds_password
from rl_service.jobs.files import flattened
from rl_service.jobs.schema import Job
from rl_service.policies import method_class, method_name
from rl_service.policies.actors import DeterministicActor
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.choice import encoder_name
from rl_service.policies.pqn import ValueNotingActor
from rl_service.saved.actors import spec_of
from rl_service.saved.policy import read_policy
from rl_service.saved.resizing import NEEDS
from rl_service.saved.weights import read_weights
from rl_service.storage.locations import absolute, inside, is_uri
from rl_service.storage.workspace import readable
from rl_service.training.plan import Learning, Start
from rl_service.training.teams import Team
from rl_service.training.transfer import Source, carried_over, context_of
from rl_service.training.weights import Arrays

SHAPE = ("depth", "layer_norm", "encoder", "entities", "entity_width", "actor_width", "share_weights", "recurrent")
LATENT_SHAPE = ("latent_size", "latent_width", "noise_latent", "posterior_view", "posterior_sees_reward")
SHAPE_IF_SAVED = ("previous_action", "recurrent_posterior", *LATENT_SHAPE)
SLOWER, FIRST_EXPLORATION = 3, 0.1


def gentler(cold: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults that keep what was learned. A cold start's noise and rates would wipe it out before it paid."""
    settings = {key: cold[key] / SLOWER for key in ("lr", "actor_lr") if key in cold}
    if "exploration_start" in cold:
        settings["exploration_start"] = max(min(cold["exploration_start"], FIRST_EXPLORATION), cold["exploration_end"])
    return settings


class SavedTeam:
    def __init__(self, description: dict[str, Any], actor: Arrays, others: Arrays) -> None:
        self.spec, saved = spec_of(description), description["settings"]
        greedy = description["actor"] in (DeterministicActor.__name__, ValueNotingActor.__name__)
        self.source = Source(actor, others, self.spec.agents, context_of(description["actor"], saved), greedy)
        shape = HistorySettings.parse({key: saved[key] for key in SHAPE if key in saved})
        self.settings = {key: getattr(shape, key) for key in SHAPE}
        self.settings |= {key: saved[key] for key in SHAPE_IF_SAVED if key in saved}
        self.settings["encoder"] = encoder_name(self.spec, shape)
        self.settings["pool_team"] = bool(saved.get("pool_team"))
        self.settings["normalise_observations"] = bool(description.get("normalised"))

    def settings_for(self, spec: TeamSpec) -> dict[str, Any]:
        """Those that give an actor for `spec` this one's shape."""
        settings = dict(self.settings)
        if spec.size != self.spec.size:  # the new team's size decides
            del settings["pool_team"]
        if spec.observation_size != self.spec.observation_size:
            del settings["entities"]
            if not (settings["encoder"] == "entities" and spec.entities):
                del settings["encoder"]
        elif settings["encoder"] == "entities" and not spec.entities:
            settings["entities"] = settings["entities"] or self.spec.entities
        if ":" in settings.get("encoder", ""):  # only the job may name code
            del settings["encoder"]
        return settings

    def check_fits(self, learning: Learning) -> None:
        """What the shapes of the weights would not show, or not plainly."""
        spec, given = learning.team.spec, dict(learning.settings)
        if spec.actions.kind != self.spec.actions.kind:
            raise InputError(f"its actions were {self.spec.actions.kind}, and here they are {spec.actions.kind}")
        if spec.observation_size != self.spec.observation_size and self.settings["encoder"] != "entities":
            sizes = self.spec.observation_size, spec.observation_size
            raise InputError("it observed {} values, and here there are {}; ".format(*sizes) + NEEDS)
        given["encoder"] = encoder_name(spec, learning.settings)
        for key in ("encoder", "depth", "actor_width", "recurrent", "layer_norm", "normalise_observations"):
            if given.get(key, False) != self.settings[key]:
                remedy = "set that" if key in given else f"{learning.algorithm} has no such setting"
                raise InputError(f"it was trained with training.{key}={self.settings[key]}; {remedy}")


class WarmStart:
    """A source that cannot be used becomes the `problem` of the plan's start, which a resumed run never looks at."""

    def __init__(self, job: Job) -> None:
        self.location, self.problem = job.init_from and absolute(job.init_from), ""
        self.teams: dict[str, SavedTeam] = {}
        if self.location and holds_password(self.location):
            raise InputError("init_from holds a password, and a job is stored with its results; leave it out")
        try:
            if self.location:
                sources = Sources(self.location)
                # A sweep plans its settings on seed 0, which the source may lack: any seed has the same settings.
                self._read(sources.of(job, job.seed if job.seed in sources.seeds else min(sources.seeds, default=0)))
                sources.of(job, job.seed)
        except (InputError, TrainingError, OSError) as error:
            self.problem = f"init_from: {error}"

    def _read(self, location: str) -> None:
        base, mark, query = location.partition("?") if is_uri(location) else (location, "", "")
        folder, _, file = base.rpartition("/")
        is_file = file.endswith(".safetensors") if is_uri(location) else Path(location).is_file()
        names = (file,) if is_file else (FINAL, CRITICS)
        with readable(folder + mark + query if is_file else location, names.__contains__) as root:
            if not (root / names[0]).is_file():
                raise InputError(f"there is no run, sweep or policy file at {location}")
            header, actors = read_policy(root / names[0])
            others = read_weights(root / CRITICS)[1] if not is_file and (root / CRITICS).exists() else {}
            with reading(root / names[0]):
                about = header["about"]
                self.origin: dict[str, Any] = {
                    "path": location,
                    "algorithm": str(about["algorithm"]),
                    "env": str(about["env"]),
                }
                self.origin |= {"env_steps": int(about["env_steps"]), "checksum": header["checksum"]}
                teams = header["teams"].items()
                self.teams = {name: SavedTeam(team, actors[name], others.get(name, {})) for name, team in teams}

    def _saved_for(self, team: Team) -> SavedTeam:
        def likeness(name: str) -> tuple[Any, ...]:
            spec = self.teams[name].spec
            same_spaces = (spec.observation_size, spec.actions) == (team.spec.observation_size, team.spec.actions)
            return len({*spec.agents} & {*team.spec.agents}), name == team.name, same_spaces

        return self.teams[max(self.teams, key=likeness)]

    def settings(self, team: Team, algorithm: str) -> dict[str, Any]:
        """They lie over the preset, and under the job."""
        if not self.teams:
            return {}
        fields = method_class(algorithm).Settings.model_fields

        def allows(key: str, value: Any) -> bool:
            return key in fields and (
                get_origin(kind := fields[key].annotation) is not Literal or value in get_args(kind)
            )

        return {
            key: value for key, value in self._saved_for(team).settings_for(team.spec).items() if allows(key, value)
        }

    def start(self, learning: Mapping[str, Learning]) -> Start:
        if self.problem or not self.teams:
            return Start(problem=self.problem)
        weights: dict[str, Arrays] = {}
        accounts: dict[str, Any] = {}
        for name, own in learning.items():
            saved = self._saved_for(own.team)
            try:
                saved.check_fits(own)
                weights[name], accounts[name] = carried_over(saved.source, own.build(0))
            except InputError as misfit:
                accounts[name] = {"problem": str(misfit)}
        if not weights:
            first, *_ = accounts.values()
            return Start(problem=f"init_from: no actor of {self.origin['path']} fits: {first['problem']}")
        return Start(weights, self.origin | {"teams": accounts})


class Sources:
    """What `init_from` names: one source for every job, or a sweep's runs."""

    def __init__(self, location: str) -> None:
        self.location, self.is_sweep = location, False
        self._settings: dict[int, dict[str, dict[str, Any]]] = {}  # by seed, then by the run's path
        self._finished: set[str] = set()
        if location.partition("?")[0].endswith(".safetensors"):
            return
        with readable(location, lambda name: name == SWEEP or name.endswith(f"/{RESULT}")) as root:
            if root.is_dir() and (sweep := read_stamped(root / SWEEP)):
                self.is_sweep = True
                with reading(root / SWEEP):
                    self._note(sweep["trials"], root)

    def _note(self, trials: list[dict[str, Any]], root: Path) -> None:
        for trial in trials:
            if trial["role"] != "search" and not trial.get("baseline"):
                self._settings.setdefault(int(trial["seed"]), {})[trial["path"]] = dict(trial["setting"])
                if (root / trial["path"] / RESULT).exists():
                    self._finished.add(trial["path"])

    @property
    def seeds(self) -> list[int]:
        return sorted(self._settings)

    def of(self, job: Job, seed: int) -> str:
        """Of a sweep, the finished run with this seed, and the setting most like the job."""
        if not self.is_sweep:
            return self.location
        sweep, ours = f"the sweep in {self.location}", flattened(job.as_data())
        if seed not in self._settings:
            raise InputError(f"{sweep} has no run with seed {seed}; its seeds are {self.seeds}")
        ours["algorithm"] = method_name(job.algorithm)
        likeness = {
            path: sum(ours.get(key) == value for key, value in setting.items())
            for path, setting in self._settings[seed].items()
        }
        path, *others = (path for path, count in likeness.items() if count == max(likeness.values()))
        if others:
            raise InputError(f"{path} and {others[0]} of {sweep} are equally like this job; name one")
        if path not in self._finished:
            raise InputError(f"{path} of {sweep} is not finished; run that sweep again first")
        return inside(self.location, path)
