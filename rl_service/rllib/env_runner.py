"""Env runners: each hosts its share of the environment's copies."""

from typing import Any

from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rl_service.jobs.plan import Plan
from rl_service.policies.actors import Actor
from rl_service.rllib.module import module_ids, module_spec, team_spaces
from rl_service.training.randomness import Purpose, stream
from rl_service.training.rollout import Rollout, Sample
from rl_service.training.tape.substitutes import use_threads
from rl_service.training.weights import Arrays, to_tensors


class TeamEnvRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.plan: Plan = config.plan
        if self.worker_index:
            use_threads(1)
        self._rollout: Rollout | None = None
        self.use(module_spec(self.plan, inference_only=True).build())

    def use(self, module: Any) -> None:
        self.module = module
        self.actors: dict[str, Actor] = {team: module[key].actor for team, key in module_ids(self.plan).items()}

    def rollout(self, env_steps: int = 0) -> Rollout:
        """Made on first use, from the step count: a runner that replaces a lost one draws a fresh stream."""
        if self._rollout is None:
            plan, index = self.plan, max(self.worker_index - 1, 0)
            copies = len(range(index, plan.settings.num_envs, max(self.config.num_env_runners, 1)))
            actors = self.actors | plan.frozen | plan.scripted
            seed = stream(plan.job.seed, Purpose.ROLLOUT, index, env_steps)
            self._rollout = Rollout(
                plan.stage.make_env, plan.stage.teams, actors, plan.learning, copies, seed, plan.settings.stagger
            )
        return self._rollout

    def sample(self, *, weights: dict[str, Arrays] | None = None, env_steps: int = 0, **kwargs: Any) -> Sample:
        """Weights come with the request, because RLlib's `sync_weights` skips a busy runner."""
        self.set_weights(weights or {})
        return self.rollout(env_steps).sample(self.plan.settings.rollout_length)

    def set_weights(self, weights: dict[str, Arrays]) -> None:
        for team, arrays in weights.items():
            self.actors[team].load_state_dict(to_tensors(arrays))

    def get_spaces(self) -> dict[str, Any]:
        return {key: team_spaces(self.actors[team].spec) for team, key in module_ids(self.plan).items()}

    def assert_healthy(self) -> None:
        assert self.actors

    def get_metrics(self) -> dict[str, Any]:
        return {}  # episode scores travel with each sample

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"rollout": self._rollout and self._rollout.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stop()
        if state["rollout"]:
            self.rollout().set_state(state["rollout"])

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        return (), {"config": self.config, "worker_index": self.worker_index}

    def stop(self) -> None:
        if self._rollout:
            self._rollout.match.env.close()
        self._rollout = None
