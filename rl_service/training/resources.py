"""Where a run is made, and with how much."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rl_service.helpers.settings import Settings, setting


class Resources(Settings):
    env_runners: int = setting(0, "Ray workers that host environments; 0 samples in this process", ge=0)
    env_processes: Annotated[int, Field(ge=0, le=1024, strict=True)] | Literal["auto"] = setting(
        "auto", "Processes in which each runner steps an outside environment's copies; 0 steps them in its own"
    )
    env_timeout: float = setting(30.0, "Seconds, beyond 20 times its slowest step, before such a process is hung", gt=0)
    learners: int = setting(0, "Ray workers that learn, sharing each batch; 0 learns in this process", ge=0)
    gpus: float = setting(0.0, "GPUs for each learner; more than 0 puts it on CUDA", ge=0, le=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "The learner's device; cuda is the same as gpus: 1")
    threads: int = setting(1, "CPU threads of each learner", ge=1, le=1024)
    overlap: bool = setting(False, "Runners sample the next round while this one is learned, so they lag by one round")
    lean_checkpoints: bool = setting(False, "Checkpoint only every ten minutes and when stopped; keep none at the end")
    tapes: bool = setting(True, "Record the networks' work once and repeat it; false runs plain torch, slowly")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.device == "cpu" and self.gpus:
            raise ValueError("device is cpu but gpus is above 0; drop one of them")
        if self.overlap and not self.env_runners:
            raise ValueError("overlap needs env_runners of 1 or more")
        return self

    @property
    def learner_gpus(self) -> float:
        return self.gpus or float(self.device == "cuda")

    @property
    def all_in_one(self) -> bool:
        """Whether the runner can act with the learner's own actors."""
        return not (self.env_runners or self.learners or self.learner_gpus)

    @property
    def bundles(self) -> list[dict[str, float]]:
        """What each process reserves in Ray: the driver, the runners, then the learners."""
        learner = {"CPU": self.threads, "GPU": self.learner_gpus}
        driver = {"CPU": 1.0} if self.learners else learner
        return [driver, *[{"CPU": 1.0}] * self.env_runners, *[learner] * self.learners]
