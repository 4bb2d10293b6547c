"""What every algorithm must do, with each kind of action that it takes. ALGORITHM names one, or a user's own."""

import os

import numpy as np
import pytest
import torch
from support import build, train

from rl_service import load_policy
from rl_service.envs import parallel_env
from rl_service.jobs.resolve import make_plan
from rl_service.policies import METHODS, method_class
from rl_service.policies.actors import Mode
from rl_service.training.evaluation import Evaluator
from rl_service.training.randomness import Purpose

NAMES = os.environ.get("ALGORITHM", "").split() or METHODS
CASES = [  # the kinds that each was made for; test_shapes.py has the rest
    (name, kind)
    for name in NAMES
    for kind in ("discrete", "continuous")
    if kind in (kinds := method_class(name).action_kinds) and (kind, kinds[0]) != ("discrete", "continuous")
]
every_algorithm = pytest.mark.parametrize(("algorithm", "kind"), CASES)

QUICK = {
    "num_envs": 32, "rollout_length": 4, "actor_width": 32, "critic_width": 32, "latent_width": 16, "latent_samples": 4,
    "influence_samples": 4, "latent_batch_size": 16, "warmup_steps": 128, "steps_per_update": 32,
    "batch_size": 32, "standardise_rewards": False,
    "window": 2, "burn_in": 0, "minibatches": 2, "epochs": 2, "actor_lr": 5e-3, "critic_lr": 5e-3, "lr": 5e-3,
    "tau": 0.5, "target_every": 1, "exploration_steps": 2000, "replay_size": 4000, "gamma": 0.5,
    "optimism": 0.5, "shaping": 0,
}  # fmt: skip
ANY_SCALE = dict.fromkeys(
    ["normalise_observations", "standardise_rewards", "stagger", "layer_norm", "orthogonal_init"], True
)  # which built-in tasks go without


def quick(algorithm, **changes):
    """Those of the small, fast settings that this algorithm has."""
    return {k: v for k, v in (QUICK | changes).items() if k in method_class(algorithm).Settings.model_fields}


def actions(kind):
    return {"actions": 2 if kind == "discrete" else None}


def task(kind):
    """Built-in tasks with short episodes; the grid has masks, deaths and terminations."""
    if kind == "discrete":
        return {"env": "grid_predator_prey", "env_config": {"predators": 4, "prey": 2, "size": 4, "episode_limit": 9}}
    return {"env": "predator_prey", "env_config": {"scenario": 2, "episode_limit": 9}}


@every_algorithm
def test_learns_a_small_task(algorithm, kind):
    trained = train(algorithm, "toys:Signal", 4000, env_config=actions(kind) | {"steps": 4}, training=quick(algorithm))
    assert trained.evaluate(episodes=100)["return_mean"] > 0.8 * 4  # a policy that ignores the sign gets half


@every_algorithm
@pytest.mark.parametrize("terminates", [False, True])
def test_bootstraps_through_truncation_only(algorithm, kind, terminates):
    """Reward 1 for ever is worth 10 at γ 0.9. Five steps of it are worth 4.1 at most."""
    no_bonus = {"alpha": 0, "lambda2": 0, "influence_weight": 0, "learn_alpha": False}
    fast = {"gamma": 0.9, "tau": 1, "critic_lr": 0.02, "lr": 0.02, "td_lambda": 0.9, "window": 4, "batch_size": 16}
    settings = quick(algorithm, **no_bonus, **fast, previous_action=False, recurrent=False, noise_latent=True)
    config = actions(kind) | {"steps": 5, "terminates": terminates}
    trained = train(algorithm, "toys:Constant", 2000 if terminates else 6000, env_config=config, training=settings)
    trained.rounds.learners.first("report")
    for _ in range(1 if terminates else 12):  # at these rates, a value of 10 wanders
        trained.training_step()
    value = trained.rounds.learners.first("report")["team"]["critic/value"]
    assert 2 < value < 4.2 if terminates else value == pytest.approx(10, abs=0.6)


@every_algorithm
def test_resumes_exactly(algorithm, kind, tmp_path):
    """The ring has wrapped, and episodes, memories and schedules are part-way."""
    memories = {"recurrent": True, "recurrent_posterior": True, "posterior_sees_reward": True}
    settings = quick(algorithm, **memories, **ANY_SCALE, num_envs=8, replay_size=160, warmup_steps=32, target_every=3)
    unbroken = train(algorithm, steps=200, training=settings | {"schedule_steps": 400}, **task(kind))
    resumed = type(unbroken).from_checkpoint(unbroken.save_to_path("checkpoint"))
    for _ in range(5):
        unbroken.training_step()
        resumed.training_step()
    assert unbroken.get_state()["learner"].popitem()[1]["updates"] > 5
    np.testing.assert_equal(resumed.get_state(), unbroken.get_state())


@every_algorithm
def test_saved_policy_acts_as_it_did_in_training(algorithm, kind):
    memories = {"recurrent": True, "recurrent_posterior": True, "posterior_sees_reward": True}
    settings = quick(algorithm, **memories, **ANY_SCALE, actor_lr=0.02)
    trained = train(algorithm, steps=400, training=settings, **task(kind))
    policy = load_policy(trained.save_to_path("checkpoint"))
    env, sent = parallel_env(task(kind)["env"], **task(kind)["env_config"]), []
    evaluator = Evaluator(trained.plan.stage, seed=3)
    evaluator.play(
        trained.env_runner.actors, 1, Purpose.TEST, Mode.GREEDY, lambda match: sent.append(match.joint_action[0].copy())
    )
    env.env.rng = np.random.default_rng(np.random.SeedSequence(3, spawn_key=(Purpose.TEST, 0)))
    (observations, infos), rewards = env.reset(), None
    for in_training in sent[1:]:
        chosen = policy.act({agent: observations[agent] for agent in env.agents}, infos, rewards)
        for agent, action in chosen.items():
            assert env.action_space(agent).contains(action)
            assert action == pytest.approx(in_training[env.possible_agents.index(agent)], abs=1e-6)
        observations, rewards, _, _, infos = env.step(chosen)
    assert len(sent) > 2 and not env.agents


@every_algorithm
def test_each_phase_moves_its_own_parameters_and_together_they_move_all(algorithm, kind):
    built = build(algorithm, training=quick(algorithm, learn_alpha=True, actor_lr=1e-3), **task(kind))
    method = built.get_module().method
    owners = [{id(p) for module in phase.trains for p in module.parameters()} for phase in method.phases()]
    before = {name: p.clone() for name, p in method.named_parameters()}
    assert sum(map(len, owners)) == len(set.union(*owners)) == sum(p.requires_grad for p in method.parameters())
    for _ in range(4):
        built.training_step()
    assert [name for name, p in method.named_parameters() if torch.equal(p, before[name])] == []


@every_algorithm
def test_paper_preset_runs(algorithm, kind):
    small = {"replay_size": 2000, "warmup_steps": 0, "batch_size": 4, "num_envs": 2, "rollout_length": 20}
    settings = {key: value for key, value in small.items() if key in method_class(algorithm).Settings.model_fields}
    trained = train(algorithm, steps=20, preset="paper", training=settings | one_update(algorithm), **task(kind))
    assert trained.rounds.learners.first("report").popitem()[1]["updates"] > 0


def one_update(algorithm):
    return {"steps_per_update": 20} if "steps_per_update" in method_class(algorithm).Settings.model_fields else {}


@every_algorithm
def test_losses_run_on_another_device(algorithm, kind):
    """On the meta device, as on CUDA, meeting a tensor that was made on the CPU is an error."""
    settings = quick(algorithm, recurrent=True, recurrent_posterior=True)
    built = build(algorithm, training=settings, **task(kind))
    built.training_step()
    (fragment,), (learning,) = built.rounds.sample.fragments.values(), built.plan.learning.values()
    with torch.device("meta"):
        method = learning.method_class(learning.team.spec, learning.settings)
    method.set_clock(10)
    batch = fragment.map(lambda values, _: values.to("meta"))
    with torch.no_grad():
        batch = method.prepare(batch) if "epochs" in settings else batch
        carry = method.actor.initial_carry(batch.valid.shape[1])
        assert method.actor(batch.observation[:, 0], batch.action_mask[:, 0], carry, Mode.GREEDY)[0].is_meta
    assert all(phase.loss(batch).is_meta for phase in method.phases())


@every_algorithm
def test_a_resolved_job_resolves_to_itself(algorithm, kind):
    for preset in ("default", "paper"):
        job = make_plan({"algorithm": algorithm, "preset": preset, **task(kind)}).record
        assert make_plan(job).record == job
