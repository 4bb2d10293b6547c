"""An AlgorithmConfig that is a job, written in RLlib's style."""

from collections.abc import Mapping
from enum import Enum
from inspect import signature
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import force_list
from ray.tune.result import STDERR_FILE, STDOUT_FILE, TRIAL_INFO

from rl_service.helpers.errors import InputError, suggestion
from rl_service.jobs.files import merged, nested
from rl_service.jobs.resolve import make_plan
from rl_service.jobs.schema import SECTIONS, Evaluation, Job
from rl_service.policies import method_class
from rl_service.rllib.module import module_spec
from rl_service.rllib.refusals import HOOKS, WORKING, no_effect, refusing
from rl_service.rllib.workers import TeamLearner


class Unset(Enum):
    PRESET = "from the preset"


FIELDS = {  # every key of a job but `algorithm` and `training`
    **{key: field for key, field in Job.model_fields.items() if key not in ("algorithm", "training", *SECTIONS)},
    **{f"{name}.{key}": field for name, section in SECTIONS.items() for key, field in section.model_fields.items()},
}
RENAMED = {
    "evaluation.every": "evaluate_every",
    "evaluation.episodes": "evaluation_duration",
    "resources.env_runners": "num_env_runners",
    "resources.learners": "num_learners",
    "resources.gpus": "num_gpus_per_learner",
}
ATTRIBUTES = {key: RENAMED.get(key, key.rpartition(".")[2]) for key in FIELDS}  # that hold each key
# RLlib's defaults for these do not describe this library, so even they are refused.
UNSET = ("lr", "train_batch_size", "num_epochs", "rollout_fragment_length", "num_envs_per_env_runner")


@refusing("build_learner", "build_learner_group", "build_learner_connector")
@refusing("build_env_to_module_connector", "build_module_to_env_connector")
class MethodConfig(AlgorithmConfig):
    """Each of the method's settings is an attribute; the preset fills in those that are left unset."""

    algorithm: ClassVar[str]
    algorithm_class: ClassVar[type]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.algorithm_class)
        self.log_sys_usage = False
        for key, field in FIELDS.items():
            setattr(self, ATTRIBUTES[key], None if field.is_required() else field.get_default())
        for name in (*UNSET, *self.setting_names()):
            setattr(self, name, Unset.PRESET)

    @classmethod
    def setting_names(cls) -> list[str]:
        return list(method_class(cls.algorithm).Settings.model_fields)

    def training(self, **settings: Any) -> Self:
        """The method's settings: `rl-service list ALGORITHM` names them."""
        for name, value in settings.items():
            if name not in self.setting_names():
                if name in signature(super().training).parameters:
                    raise no_effect(name)
                raise InputError(f"unknown key 'training.{name}'; {suggestion(name, self.setting_names())}")
            setattr(self, name, value)
        return self

    def evaluation(self, **keys: Any) -> Self:
        """A job's `every`, `episodes` and `periodic_episodes`, and RLlib's own keys."""
        self.job(evaluation={key: keys.pop(key) for key in Evaluation.model_fields if key in keys})
        return super().evaluation(**keys)

    def job(self, **keys: Any) -> Self:
        """Set any keys of a job file: `job(steps=400_000, preset="paper", teams={...})`."""
        if keys.pop("algorithm", self.algorithm) != self.algorithm:
            raise InputError(f"algorithm: this is the config of {self.algorithm}")
        self.training(**keys.pop("training", {}))
        for section in SECTIONS:
            keys |= {f"{section}.{key}": value for key, value in keys.pop(section, {}).items()}
        for key, value in keys.items():
            if key not in ATTRIBUTES:
                raise InputError(f"unknown key '{key}'; {suggestion(key, ATTRIBUTES)}")
            setattr(self, ATTRIBUTES[key], value)
        return self

    def to_job(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self.setting_names()}
        job = {"algorithm": self.algorithm, "training": {k: v for k, v in settings.items() if v is not Unset.PRESET}}
        for key, attribute in ATTRIBUTES.items():
            job = merged(job, nested(key, getattr(self, attribute)))
        return job

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Stock RLlib accepts any key. A `job` entry holds keys of a job file."""
        stock = {key: value for key, value in config_dict.items() if key != "job"}
        for key in stock.keys() & {"model", "optimizer", "replay_buffer_config"}:  # RLlib would pass them to `training`
            setattr(self, key, stock.pop(key))
        for key in stock.keys() - {TRIAL_INFO, STDOUT_FILE, STDERR_FILE}:
            if not hasattr(self, self._translate_special_keys(key, warn_deprecated=False)):
                raise InputError(
                    f"unknown key '{key}'; {suggestion(key, [*self.setting_names(), *ATTRIBUTES.values()])}"
                )
        if stock.keys() == {"callbacks_class"} and "job" in config_dict:  # a checkpoint of format 1 may have any hooks
            self._validate_config = False
        return super().update_from_dict(stock).job(**config_dict.get("job", {}))

    def to_dict(self) -> dict[str, Any]:
        """Without what is unset, so that Tune's schedulers draw a first value for it."""
        return {key: value for key, value in super().to_dict().items() if value is not Unset.PRESET and key != "class"}

    def get_state(self) -> dict[str, Any]:
        """RLlib leaves out whatever is -1, its mark of a deprecated option."""
        return super().get_state() | {name: getattr(self, name) for name in self.setting_names()}

    def stock_options(self) -> dict[str, Any]:
        """Those that work, and that a job has no key for."""
        return {name: getattr(self, name) for name in WORKING}

    def validate(self) -> None:
        """Whatever else differs from RLlib's default is refused, including what a later RLlib adds."""
        Job.parse(self.to_job())
        untouched, working = type(self)().get_state(), {*WORKING, *ATTRIBUTES.values(), *self.setting_names()}
        idle = [
            name for name, value in self.get_state().items() if value != untouched.get(name) and name not in working
        ]
        for hook in vars(RLlibCallback).keys() - HOOKS:
            defined = (getattr(kind, hook, None) for kind in force_list(self.callbacks_class) if isinstance(kind, type))
            idle += [hook for method in defined if hook.startswith("on_") and method is not vars(RLlibCallback)[hook]]
        if idle and self._validate_config:
            raise no_effect(idle[0])

    def get_default_learner_class(self) -> type:
        return TeamLearner

    def get_default_rl_module_spec(self) -> Any:
        return module_spec(make_plan(self.to_job())).rl_module_specs[DEFAULT_MODULE_ID]
