"""`pool_team`, and the defaults of large teams."""

import pytest
import torch
from support import train
from test_contract import actions, quick
from torch.utils.flop_counter import FlopCounterMode

from rl_service.jobs.resolve import make_plan
from rl_service.policies.actors import Mode
from rl_service.policies.networks.layers import MLP
from rl_service.training.rollout import example_fragment

POOLING = [(name, "continuous") for name in ("masac", "masac_lv", "bsi", "maddpg")] + [("mrrc", "discrete")]
every_pooling = pytest.mark.parametrize(("algorithm", "kind"), POOLING)


def method_for(algorithm, agents, kind="continuous", **training):
    config = {"agents": agents, "continuous": kind == "continuous"}
    return make_plan(
        {"algorithm": algorithm, "env": "spread", "env_config": config, "training": training}
    ).scored.build(0)


@pytest.mark.parametrize(("algorithm", "kind"), [*POOLING, ("masac", "discrete"), ("qmix", "discrete")])
def test_a_pooled_team_learns(algorithm, kind):
    config, settings = actions(kind) | {"steps": 4}, quick(algorithm, pool_team=True, team_critic=algorithm == "masac")
    trained = train(algorithm, "toys:Signal", 4000, env_config=config, training=settings)
    assert trained.evaluate(episodes=100)["return_mean"] > 0.8 * 4


@every_pooling
def test_by_default_work_grows_no_faster_than_what_is_observed(algorithm, kind):
    def products(agents):
        method = method_for(algorithm, agents, kind)
        rows = example_fragment(method.actor).map(lambda values, time: torch.cat([values] * 2, time))
        method.set_clock(0)
        with FlopCounterMode(display=False) as counter:
            example_fragment(method.actor)
            for phase in method.phases():
                phase.loss(rows)
        return counter.get_total_flops()

    assert 2 <= products(100) / products(50) <= 4  # each of twice the agents observes twice as much


def test_in_a_pooled_critic_only_an_agents_own_action_is_replaced():
    critic = method_for("maddpg", 4, pool_team=True).critic
    seen, given, own = torch.randn(4, 1, 5, 24), torch.randn(4, 1, 5, 5), torch.randn(4, 1, 5, 5)
    values = critic(seen, given, own_action=own)
    for agent in range(4):
        played = torch.cat([given[:agent], own[agent, None], given[agent + 1 :]])
        torch.testing.assert_close(values[agent], critic(seen, played)[agent])


@pytest.mark.parametrize("pooled", [False, True])
def test_influence_is_what_one_changed_action_does_to_the_others(pooled, monkeypatch):
    """With one draw and no noise, the counterfactual is a plain Gaussian."""
    monkeypatch.setattr(torch, "randn_like", lambda values, **_: torch.zeros_like(values))
    actor = method_for("bsi", 3, pool_team=pooled, influence_samples=1, r_max=1e9).actor
    seen, mask = torch.randn(3, 6, 18), torch.ones(3, 6, 5, dtype=torch.bool)
    carry = {name: 30 * torch.rand_like(values) for name, values in actor.initial_carry(6).items()}
    influence = actor(seen, mask, carry, Mode.EXPLORE)[2]["influence"]

    def policy(previous):
        return actor.distribution(actor.encoder(seen), mask, actor.heard(previous))

    for speaker in range(3):
        changed = carry["previous_action"].clone()
        changed[speaker] = carry["previous_mean"][speaker].tanh()
        shift = policy(carry["previous_action"]).kl(policy(changed))
        torch.testing.assert_close(influence[speaker], shift.sum(0) - shift[speaker], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_an_input_with_fewer_samples_acts_as_if_repeated(shared):
    network, once, draws = MLP([3, 2], 8, 4, 5, shared), torch.randn(5, 7, 3), torch.randn(5, 6, 7, 2)
    torch.testing.assert_close(network(once, draws), network(once[:, None].expand(-1, 6, -1, -1), draws))
