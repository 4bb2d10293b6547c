"""An AlgorithmConfig that is a job, written in RLlib's style."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.tune.result import STDERR_FILE, STDOUT_FILE, TRIAL_INFO

from rl_service.errors import InputError, suggestion
from rl_service.jobs.files import merged, nested
from rl_service.jobs.plan import Plan, make_plan
from rl_service.jobs.schema import SECTIONS, Evaluation, Job
from rl_service.policies import method_class
from rl_service.rllib.env_runner import TeamEnvRunner
from rl_service.rllib.learner import TeamLearner
from rl_service.rllib.module import module_spec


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
REPLACED = {  # stock RLlib settings that would do nothing here, and what to set instead
    "train_batch_size": "training(batch_size=...)",
    "_train_batch_size_per_learner": "training(batch_size=...)",
    "minibatch_size": "training(minibatches=...)",
    "num_epochs": "training(epochs=...)",
    "lr": "training(actor_lr=..., critic_lr=...)",
    "rollout_fragment_length": "training(rollout_length=...)",
    "num_envs_per_env_runner": "training(num_envs=...)",
    "evaluation_interval": "evaluation(every=...)",
    "evaluation_num_env_runners": "nothing: evaluation runs in the driver",
    "_model_config": "training(actor_width=..., critic_width=...)",
    "model": "training(actor_width=..., critic_width=...)",
    "replay_buffer_config": "training(replay_size=...)",
    "policies_to_train": "job(teams=...)",
}


class MethodConfig(AlgorithmConfig):
    """Each of the method's settings is an attribute; the preset fills in those that are left unset."""

    algorithm: ClassVar[str]
    algorithm_class: ClassVar[type]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.algorithm_class)
        self.env_runner_cls = TeamEnvRunner
        self._dont_auto_sync_env_runner_states = True
        self.broadcast_env_runner_states = self.merge_env_runner_states = False
        self.validate_env_runners_after_construction = False
        self.delay_between_env_runner_restarts_s = 0
        self.log_sys_usage = False
        for key, field in FIELDS.items():
            setattr(self, ATTRIBUTES[key], None if field.is_required() else field.get_default())
        self.plan: Plan | None = None  # only on the copy that a built algorithm gives its workers
        for name in self.setting_names():
            setattr(self, name, Unset.PRESET)

    @classmethod
    def setting_names(cls) -> list[str]:
        return list(method_class(cls.algorithm).Settings.model_fields)

    def training(self, **settings: Any) -> Self:
        """The method's settings: `rl-service list ALGORITHM` names them."""
        for name, value in settings.items():
            if name not in self.setting_names():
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
        return super().update_from_dict(stock).job(**config_dict.get("job", {}))

    def validate(self) -> None:
        Job.parse(self.to_job())
        untouched = type(self)()
        for name, instead in REPLACED.items():
            if name not in self.setting_names() and getattr(self, name, None) != getattr(untouched, name, None):
                raise InputError(f"{name.lstrip('_')} has no effect on this algorithm; set {instead}")

    def get_default_learner_class(self) -> type:
        return TeamLearner

    def get_default_rl_module_spec(self) -> Any:
        return module_spec(self.plan or make_plan(self.to_job())).rl_module_specs[DEFAULT_MODULE_ID]
