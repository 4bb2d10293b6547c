"""The two halves of a round. Each is built from the plan alone, in this process or on a worker."""

from collections.abc import Mapping
from typing import Any

import torch

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.actors import Actor
from rl_service.policies.method import Method
from rl_service.training.optimiser import Share
from rl_service.training.plan import Plan
from rl_service.training.randomness import CPU, Purpose, stream
from rl_service.training.replay import Part, Replay
from rl_service.training.rollout import Rollout, Sample
from rl_service.training.self_play import SelfPlayRollout
from rl_service.training.tape.lanes import use_threads
from rl_service.training.trainer import Trainer
from rl_service.training.transfer import beside_the_actor
from rl_service.training.weights import Arrays, load_weights, to_tensors, weights_of


class Runner:
    """Hosts its share of the environment's copies."""

    def __init__(self, plan: Plan, actors: dict[str, Actor], rank: int = 0) -> None:
        self.plan, self.actors, self.rank = plan, actors, rank
        self.rollout: Rollout | None = None

    def sample(
        self,
        *,
        weights: Mapping[str, Arrays] | None = None,
        earlier: Arrays | None = None,
        env_steps: int = 0,
        **_: Any,
    ) -> Sample:
        """Weights come with the request, so that no runner can miss them. `earlier` are self-play's opponent's."""
        load_weights(self.actors, weights or {})
        self.rollout = self.rollout or self._begin(env_steps)
        if earlier and isinstance(self.rollout, SelfPlayRollout):
            self.rollout.earlier.load_state_dict(to_tensors(earlier))
        return self.rollout.sample(self.plan.scored.settings.rollout_length)

    def _begin(self, env_steps: int) -> Rollout:
        """Seeded by the step count, so a runner that replaces a lost one draws a fresh stream."""
        plan, s = self.plan, self.plan.scored.settings
        copies = range(self.rank, s.num_envs, max(plan.resources.env_runners, 1))
        seed, actors = (
            stream(plan.seed, Purpose.ROLLOUT, self.rank, env_steps),
            self.actors | plan.frozen | plan.scripted,
        )
        if plan.stage.self_play:
            return SelfPlayRollout(plan.stage, actors, plan.learning, copies, seed, s.stagger)
        return Rollout(plan.stage, actors, plan.learning, len(copies), seed, s.stagger)

    def snapshot(self) -> dict[str, Any]:
        return {"rollout": self.rollout and self.rollout.get_state()}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self.stop()
        if snapshot["rollout"]:
            self.rollout = self._begin(0)
            self.rollout.set_state(snapshot["rollout"])

    def stop(self) -> None:
        if self.rollout:
            self.rollout.match.env.close()
        self.rollout = None


class Learner:
    """Trains every learning team. Several need no first broadcast: the seed gives them all the same weights."""

    def __init__(self, plan: Plan, methods: Mapping[str, Method], share: Share) -> None:
        plan.check_learner_machine()
        use_threads(plan.resources.threads)
        device = torch.device("cuda", torch.cuda.current_device()) if plan.resources.learner_gpus else CPU
        self.actors = {team: method.actor for team, method in methods.items()}
        self.trainers: dict[str, Trainer] = {}
        for team, method in methods.items():
            if team in plan.start.weights:
                method.start_from(to_tensors(plan.start.weights[team]))
            learning, compact = plan.learning[team], plan.stage.spec.compact
            seed = stream(plan.seed, Purpose.LEARNING, learning.team.slots[0])
            self.trainers[team] = Trainer(method, seed, compact, device, share, plan.resources.tapes, learning.columns)
        self.rank = share.rank

    def learn(self, fragments: Mapping[str, Trajectory], env_steps: int, send: bool) -> dict[str, Arrays]:
        """Every learner stores every fragment, and draws its own part of each batch. The first can `send` weights."""
        for team, fragment in fragments.items():
            self.trainers[team].learn(fragment, env_steps)
        return self.actor_weights() if send and not self.rank else {}

    def actor_weights(self) -> dict[str, Arrays]:
        return weights_of(self.actors)

    def critic_weights(self) -> dict[str, Arrays]:
        return {team: beside_the_actor(trainer.method) for team, trainer in self.trainers.items()}

    def report(self) -> dict[str, Any]:
        return {team: trainer.report() for team, trainer in self.trainers.items()}

    def snapshot(self, replay: bool = True) -> dict[str, Any]:
        """Without `replay`, its rows are left to the methods below."""
        return {team: trainer.get_state(replay) for team, trainer in self.trainers.items()}

    def resume(self, snapshot: dict[str, Any]) -> None:
        for team, trainer in self.trainers.items():
            trainer.set_state(snapshot[team])

    def replay_parts(self) -> list[Part]:
        return [part for team, replay in self._replays.items() for part in replay.parts(team)]

    def replay_rows(self, part: Part) -> Arrays:
        return self._replays[part["team"]].rows(part["first"], part["end"])

    def resume_replay(self, rows: Arrays, part: Part) -> None:
        self._replays[part["team"]].put(part["first"], rows)

    @property
    def _replays(self) -> dict[str, Replay]:
        return {team: trainer.replay for team, trainer in self.trainers.items() if trainer.replay}
