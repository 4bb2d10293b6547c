"""Games whose solutions are published, including those where a method must fail."""

import math

import pytest
import torch
from support import build, train
from test_contract import quick

from rl_service.policies.actors import Mode
from rl_service.policies.maths.distributions import Gaussian

PENALTY_GAME = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]
RAW = {"normalise_observations": False}  # for tests that call a network itself
UNIFORM_PLAY = {"exploration_start": 1, "exploration_end": 1}


def actor_inputs(built):
    actor = built.get_module().actor
    spec = actor.spec
    mask = torch.ones(spec.size, 1, spec.action_size, dtype=torch.bool)
    return actor, torch.ones(spec.size, 1, spec.observation_size), mask, actor.initial_carry(1)


@pytest.mark.parametrize("algorithm", ["masac", "isac", "maddpg", "facmac"])
def test_actions_sum_to_one(algorithm):
    noise = {"alpha": 0.03, "learn_alpha": False, "exploration_start": 0.5, "exploration_end": 0.3}
    updates = {"window": 1, "batch_size": 64, "steps_per_update": 16, "actor_lr": 1e-3, "critic_lr": 0.01}
    settings = quick(algorithm, **noise, **updates, warmup_steps=1000, replay_size=1500, twin_critics=False)
    actor, *inputs = actor_inputs(
        train(algorithm, "toys:SumToOne", 20_000 if algorithm == "isac" else 12_000, training=settings)
    )
    assert actor(*inputs)[0].sum().item() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(("algorithm", "paid"), [("qmix", 8), ("vdn", 7), ("pqn", 7)])
def test_two_step_game(algorithm, paid):
    settings = quick(algorithm, **UNIFORM_PLAY, gamma=0.99, td_lambda=0, previous_action=False, steps_per_update=16)
    trained = train(algorithm, "matrix_game", 8000, env_config={"two_step": True}, training=settings)
    assert trained.evaluate()["return_mean"] == paid


@pytest.mark.parametrize(("algorithm", "paid"), [("qtran", 8), ("qmix", 0), ("vdn", 0)])
def test_penalty_game_under_uniform_play(algorithm, paid):
    settings = quick(
        algorithm,
        **UNIFORM_PLAY,
        steps_per_update=8,
        lr=0.01 if algorithm == "qtran" else 2e-3,
        window=1,
        batch_size=128,
    )
    trained = train(algorithm, "matrix_game", 5000, env_config={"payoff": PENALTY_GAME}, training=settings)
    assert trained.evaluate()["return_mean"] == paid


def test_qtran_solves_its_game_with_default_settings():
    built = build("qtran", "matrix_game", env_config={"payoff": PENALTY_GAME})
    while built.env_steps < built.plan.steps:
        built.training_step()
    assert built.evaluate()["return_mean"] == 8


def test_qtran_recovers_its_papers_table_of_joint_values():
    """Table 1 of Son et al.: the joint Q is the payoff, and the utilities with V touch it at the best action only."""
    settings = quick("qtran", **UNIFORM_PLAY, **RAW, steps_per_update=4, lr=0.01, window=1, batch_size=128)
    trained = train("qtran", "matrix_game", 4000, env_config={"payoff": PENALTY_GAME}, training=settings)
    method, rows = trained.get_module().method, trained.rounds.sample.fragments["team"]
    errors = []
    method.td_loss = lambda value, target, mask: errors.append(value[mask] - target[mask]) or 0
    assert method.loss(rows) < 0.05  # the constraints alone
    assert errors[0].abs().max() < 0.5 and trained.evaluate()["return_mean"] == 8


@pytest.mark.parametrize(("algorithm", "paid"), [("happo", 2), ("mappo", -1)])
def test_improving_one_agent_at_a_time_avoids_the_joint_loss(algorithm, paid):
    """While both mostly play 0, each does best to play 1; if both then do, the return falls from 0.75 to −1."""
    one_round = {"num_envs": 512, "rollout_length": 8, "epochs": 60, "minibatches": 1, "clip": 100, "actor_lr": 0.02}
    settings = quick(algorithm, **one_round, entropy_weight=0, share_weights=False, final_lr=1)
    built = build(algorithm, "matrix_game", env_config={"payoff": [[0, 2], [2, -1]]}, training=settings)
    for name, weights in built.get_module().actor.named_parameters():
        if "rest.1" in name:
            weights.data[...] = torch.tensor([[0.7], [0.3]]).log() if "bias" in name else 0
    built.training_step()
    assert built.evaluate()["return_mean"] == paid


def test_happo_lets_agents_that_see_the_same_act_differently():
    trained = train("happo", "matrix_game", 2000, env_config={"payoff": [[0, 1], [1, 0]]}, training=quick("happo"))
    assert trained.evaluate()["return_mean"] == 1


def test_optimism_frees_vdn_from_the_penalty_game():
    settings = quick("vdn", **UNIFORM_PLAY, optimism=0.97)
    trained = train("vdn", "matrix_game", 8000, env_config={"payoff": PENALTY_GAME}, training=settings)
    assert trained.evaluate()["return_mean"] == 8


def test_facmac_reaches_eight():
    assert train("facmac", "matrix_game", 2000, training=quick("facmac")).evaluate()["return_mean"] == 8


def test_maac_converges_to_the_softmax_of_reward_over_alpha():
    settings = quick("maac", alpha=0.5, critic_lr=2e-3, actor_lr=2e-3, **RAW)
    actor, observation, mask, carry = actor_inputs(
        train("maac", "toys:Bandit", 6000, env_config={"actions": 3}, training=settings)
    )
    probs = actor.network.distribution(actor.network(observation, carry)[0], mask).probs
    assert probs[0, 0].tolist() == pytest.approx((torch.tensor([0, 0.5, 1]) / 0.5).softmax(0).tolist(), abs=0.03)


def test_an_output_penalty_keeps_a_greedy_softmax_from_saturating():
    """With rewards 0 and 0.5, logits ±x earn 0.5 σ(2x) − 0.05 x², which is largest at x = 1.02."""
    settings = quick("maac", alpha=0, output_penalty=0.05, critic_lr=2e-3, actor_lr=2e-3, **RAW)
    trained = train("maac", "toys:Bandit", 6000, env_config={"actions": 2}, training=settings)
    actor, observation, _, carry = actor_inputs(trained)
    assert actor.network(observation, carry)[0][0, 0].tolist() == pytest.approx([-1.02, 1.02], abs=0.1)


@pytest.mark.parametrize("algorithm", ["mappo", "ippo"])
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("recurrent", [False, True])
def test_first_minibatch_has_ratio_one(algorithm, continuous, recurrent):
    settings = quick(algorithm, epochs=1, minibatches=1, rollout_length=12, window=4, recurrent=recurrent)
    built = build(algorithm, "spread", env_config={"continuous": continuous, "episode_limit": 5}, training=settings)
    for _ in range(2):
        built.training_step()
        (update,) = built.learner_group._learner.trainers["team"]._updates.values()
        ratio = update.records["actor/ratio"].values
        torch.testing.assert_close(ratio, torch.ones_like(ratio), atol=1e-4, rtol=0)
    assert not continuous or built.rounds.sample.fragments["team"].action.abs().max() > 1  # stored unclipped


@pytest.mark.parametrize(("algorithm", "actions"), [("irat", 2), ("irat", None), ("mrrc", 2), ("mrrc_no_mnr", 2)])
def test_with_conflicting_rewards_the_team_policy_ends_on_the_team_optimum(algorithm, actions):
    """IRAT's team policy leads by one clip range at most, so against a total conflict its KL must outweigh 1 / clip."""
    settings = quick(algorithm, **({"kl_weight": 10, "entropy_weight": 0.1} if algorithm == "irat" else {}), final_lr=1)
    trained = train(algorithm, "toys:Conflict", 8000, env_config={"actions": actions}, training=settings)
    actor, observation, mask, carry = actor_inputs(trained)
    chosen = actor.cooperative.distribution(actor.cooperative(observation, carry)[0], mask).mode()
    assert chosen.flatten().tolist() == pytest.approx([1 if actions else 0.5] * 2, abs=0.25)


def test_shaping_adds_the_individual_rewards_in_training_only():
    for shaping, paid in ((0, 1), (1, 0)):
        trained = train("vdn", "toys:Conflict", 1500, env_config={"actions": 2}, training=quick("vdn", shaping=shaping))
        assert trained.evaluate()["return_mean"] == paid


@pytest.mark.parametrize(
    ("algorithm", "replay"),
    [
        ("mrrc", {"whole_episodes": True}),
        ("qmix", {"window": 4, "burn_in": 2}),
        ("qmix", {"whole_episodes": True}),
        ("mappo", {"window": None}),
        ("pqn", {"window": None}),
        ("facmac", {"window": 8, "value_per_action": True}),
        ("maac", {"window": 8}),
    ],
)
def test_recurrent_networks_remember(algorithm, replay):
    def learned(recurrent, steps):
        settings = quick(algorithm, recurrent=recurrent, gamma=0.9, critic_lr=0.01, **replay)
        settings = {key: value for key, value in settings.items() if value is not None}  # None asks for the default
        trained = train(algorithm, "toys:Recall", steps, env_config={"actions": 2, "steps": 3}, training=settings)
        return trained.evaluate(episodes=200)["return_mean"]

    assert learned(True, 4000) == 1
    assert learned(False, 200) < 0.6


class TestSocialInfluence:
    def influence(self, copying):
        """Agent 0 last acted on a fair bit. Agent 1 copies it, or ignores it."""
        actor, observation, mask, carry = actor_inputs(
            build("bsi", "toys:Constant", training={"influence_samples": 4000, "r_max": 9})
        )

        def gaussian(features, mask, heard):
            mean = torch.stack([0 * heard[0, ..., :1], copying * heard[-1, ..., :1]])
            return Gaussian(mean, torch.full_like(mean, 0.05))

        actor.distribution = gaussian
        carry["previous_action"][0], carry["previous_scale"][0] = 1, 1e4  # tanh makes that ±1
        return actor(observation, mask, carry, Mode.EXPLORE)[2]["influence"][:, 0].tolist()

    def test_a_listener_that_ignores_the_action_gives_zero(self):
        assert self.influence(0) == pytest.approx([0, 0], abs=1e-5)

    def test_a_copier_of_a_fair_bit_gives_ln_2(self):
        assert self.influence(1) == pytest.approx([math.log(2), 0], abs=0.04)


def test_intrinsic_reward_has_its_closed_form_and_its_cap():
    """With action mean k·z, z ~ N(0, s²) and scale σ, its mean is ½ ln(1 + k²s²/σ²) per dimension."""
    k, s, sigma = 1.5, 0.4, 0.6

    def rewards(r_max):
        settings = {"latent_size": 2, "latent_samples": 200, "r_max": r_max}
        actor = build("masac_lv", "box_pushing", training=settings).get_module().actor
        zeros = torch.zeros(2, 2000, 2)
        actor.posterior.forward = lambda observation, carry: (Gaussian(zeros, zeros + s), {})
        actor.distribution = lambda features, mask, z: Gaussian(k * z, torch.full_like(z, sigma), mask)
        return actor(torch.zeros(2, 2000, 23), zeros == 0, {}, Mode.EXPLORE)[2]["intrinsic_reward"]

    assert rewards(100).mean() == pytest.approx(math.log(1 + (k * s / sigma) ** 2), rel=0.04)
    assert rewards(0.5).max() == 0.5
