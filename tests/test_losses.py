"""Both papers' losses, worked out again one sample at a time, in plain Python."""

import itertools
import math
import statistics

import pytest
import torch
from support import train
from test_contract import quick, task
from test_replay import sample
from torch import distributions

from rl_service.policies.maths import distributions as ours
from rl_service.policies.mrrc import conversion_weights
from rl_service.policies.settings import Sampling

NOISE = 0.3  # every Gaussian draw, so that both calculations see the same ones


def trained_method(algorithm, kind, window, **settings):
    """Part-way through training, so that targets differ from their networks."""
    built = train(algorithm, steps=600, training=quick(algorithm, tau=0.05, gamma=0.9, **settings), **task(kind))
    (trainer,) = built.learner_group._learner.trainers.values()
    batch = sample(trainer.replay, Sampling(24, window))
    batch.terminated[0, ::5] = True
    assert not batch.now.valid.all()
    return trainer.method, batch


def one(network, agent, *inputs):
    """A stacked network's output for one agent and one sample."""
    return network(*(values[None, None] for values in inputs))[agent, 0]


def normal(output, floor):
    mean, scale = output.chunk(2)
    return distributions.Normal(mean, torch.log1p(scale.exp()) + floor)


class TestMASACLV:
    @pytest.fixture(autouse=True)
    def trained(self, monkeypatch):
        self.method, self.batch = trained_method(
            "masac_lv", "continuous", 1, lambda1=0.8, lambda2=30, twin_critics=True
        )
        self.samples = self.batch.valid[0].nonzero()[:, 0]
        self.alpha = self.method.temperature().flatten()
        monkeypatch.setattr(torch, "randn_like", lambda values, **_: torch.full_like(values, NOISE))

    def resampled(self, t, b):
        """Each agent's action, and its log-density."""
        for agent in range(3):
            seen = self.batch.observation[agent, t, b], self.batch.extras["latent"][agent, t, b]
            policy = normal(one(self.method.actor.network, agent, *seen), 1e-3)
            raw = policy.mean + NOISE * policy.stddev
            yield raw.tanh(), (policy.log_prob(raw) - torch.log(1 - raw.tanh() ** 2)).sum()

    def values(self, critic, agent, t, b, actions):
        seen = torch.cat([self.batch.observation[:, t, b], self.batch.extras["latent"][:, t, b]], -1)
        in_turn = [(agent + offset) % 3 for offset in range(3)]
        inputs = seen[in_turn].flatten(), torch.cat([actions[other] for other in in_turn])
        return [one(head, agent, *inputs)[0] for head in critic.heads]

    def test_critic_loss_is_equation_22(self):
        batch, errors = self.batch, []
        for b, agent in itertools.product(self.samples, range(3)):
            actions, log_probs = zip(*self.resampled(1, b), strict=True)
            soft = (
                min(self.values(self.method.target_critic, agent, 1, b, actions)) - self.alpha[agent] * log_probs[agent]
            )
            target = 0.8 * batch.team_reward[0, b] + 30 * batch.extras["intrinsic_reward"][agent, 0, b]
            target += 0 if batch.terminated[0, b] else 0.9 * soft
            errors += [
                0.5 * (q - target) ** 2 for q in self.values(self.method.critic, agent, 0, b, batch.action[:, 0, b])
            ]
        torch.testing.assert_close(self.method.critic_loss(batch), sum(errors) / len(errors), rtol=1e-4, atol=0)

    def test_actor_loss_and_its_gradient_are_equation_23(self):
        terms = []
        for b, agent in itertools.product(self.samples, range(3)):
            actions, log_probs = zip(*self.resampled(0, b), strict=True)
            actions = [action if other == agent else action.detach() for other, action in enumerate(actions)]
            terms.append(
                self.alpha[agent] * log_probs[agent] - min(self.values(self.method.critic, agent, 0, b, actions))
            )
        losses = self.method.actor_loss(self.batch), sum(terms) / len(terms)
        torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
        gradients = [torch.autograd.grad(loss, list(self.method.actor.network.parameters())) for loss in losses]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)

    def test_latent_loss_is_minus_equation_7(self):
        terms = []
        for b in self.samples:
            seen, latents, kl = self.batch.observation[:, 0, b].flatten(), [], 0
            for agent in range(3):
                previous = torch.cat(
                    [self.batch.carry[f"previous_{name}"][agent, 0, b] for name in ("latent", "action")]
                )
                posterior = normal(one(self.method.actor.posterior.network.body, agent, seen, previous), 1e-3)
                kl += distributions.kl_divergence(
                    posterior, normal(one(self.method.prior, agent, previous), 1e-3)
                ).sum()
                latents.append(posterior.mean + NOISE * posterior.stddev)
            terms.append(kl - normal(one(self.method.decoder, 0, torch.cat(latents)), 0.05).log_prob(seen).sum())
        torch.testing.assert_close(self.method.latent_loss(self.batch), sum(terms) / len(terms), rtol=1e-4, atol=0)

    def test_replay_chains_latents_and_actions(self):
        carry, valid = self.batch.carry, self.batch.valid[0]
        assert torch.equal(carry["previous_latent"][:, 1, valid], self.batch.extras["latent"][:, 0, valid])
        assert torch.equal(carry["previous_action"][:, 1, valid], self.batch.action[:, 0, valid])
        assert not carry["previous_latent"][:, 1, ~valid].any()


class TestMRRC:
    AGENTS, STEPS, TRACE = range(4), 3, 0.3

    @pytest.fixture(autouse=True)
    def trained(self, monkeypatch):
        settings = {"td_lambda": self.TRACE, "schedule_steps": 4000, "conversion": True, "entropy_weight": 0.3}
        settings |= {"kl_weight": 1, "output_penalty": 0}
        self.method, self.batch = trained_method("mrrc", "discrete", self.STEPS, **settings, previous_action=True)
        self.batch.alive[0, 2:, ::3] = False
        self.steps = self.batch.now.valid.nonzero().tolist()
        monkeypatch.setattr(ours.Categorical, "_gumbel_noise", lambda self: 0)

    def table(self, network, agent, t, b):
        """An agent's output for each legal action."""
        seen = self.batch.observation[agent, t, b], self.batch.carry["previous_action"][agent, t, b]
        output = one(network.network.body, agent, *seen).tolist()
        return {action: output[action] for action in range(6) if self.batch.action_mask[agent, t, b, action]}

    def probs(self, policy, *at):
        weights = {action: math.exp(logit) for action, logit in self.table(policy.body, *at).items()}
        return {action: weight / sum(weights.values()) for action, weight in weights.items()}

    def greedy(self, policy, *at):
        return max((probs := self.probs(policy, *at)), key=probs.get)

    def weighted_utility(self, critic, agent, t, b):
        weight = abs(one(critic.mixer.weight, 0, self.batch.state[t, b])[agent].item())
        return {action: weight * value for action, value in self.table(critic.utilities, agent, t, b).items()}

    def total(self, critic, t, b, choice):
        """Eq. 9, where `choice(agent)` gives each action's probability."""
        parts = [p * self.weighted_utility(critic, i, t, b)[a] for i in self.AGENTS for a, p in choice(i).items()]
        return sum(parts) + one(critic.mixer.bias, 0, self.batch.state[t, b]).item()

    def td_lambda(self, t, b, reward, value, goes_on):
        follow = value(t + 1)
        if t + 1 < self.STEPS and self.batch.valid[t + 1, b]:
            follow = (1 - self.TRACE) * follow + self.TRACE * self.td_lambda(t + 1, b, reward, value, goes_on)
        return reward[t, b].item() + 0.9 * follow * (not self.batch.terminated[t, b] and bool(goes_on[t + 1, b]))

    def test_critic_loss_is_equation_10(self):
        m, batch, errors = self.method, self.batch, []
        for t, b in self.steps:

            def target_value(t, b=b):
                return self.total(m.target_critic, t, b, lambda i: {self.greedy(m.target_cooperative, i, t, b): 1})

            target = self.td_lambda(t, b, batch.team_reward, target_value, torch.ones_like(batch.valid))
            value = self.total(m.critic, t, b, lambda i, t=t, b=b: {batch.action[i, t, b].item(): 1})
            errors.append(0.5 * (target - value) ** 2)
        assert m.critic_loss(batch).item() == pytest.approx(statistics.mean(errors), rel=1e-4)

    def test_individual_returns_end_with_the_agent(self):
        m, batch, errors = self.method, self.batch, []
        for agent, t, b in batch.now.acting.nonzero().tolist():

            def target_value(t, agent=agent, b=b):
                return self.table(m.target_individual_critic, agent, t, b)[
                    self.greedy(m.target_individual, agent, t, b)
                ]

            target = self.td_lambda(t, b, batch.individual_reward[agent], target_value, batch.alive[agent])
            errors.append(
                0.5 * (target - self.table(m.individual_critic, agent, t, b)[batch.action[agent, t, b].item()]) ** 2
            )
        assert m.individual_critic_loss(batch).item() == pytest.approx(statistics.mean(errors), rel=1e-4)

    def test_conversion_weights_are_equation_8(self):
        weights = conversion_weights(torch.tensor([[3.0], [1.0], [-2.0]]), torch.ones(3, 1, dtype=torch.bool))
        individual, cooperative = torch.tensor([[3, 1, 3], [0, 2, 2]])[..., None] + 1e-3
        torch.testing.assert_close(weights, (individual / individual.mean(), cooperative / cooperative.mean()))

    def test_actor_loss_is_equations_6_to_8_and_11(self):
        m, batch = self.method, self.batch
        beta = m.progress.item() / 0.5
        alpha, limit = 1 - beta, 3 - 2.8 * beta

        def value(t, b):
            return self.total(m.critic, t, b, lambda i: self.probs(m.cooperative, i, t, b))

        def standardised(values):
            return {action: v / (statistics.pstdev(values.values()) + 0.01) for action, v in values.items()}

        def surrogate(policy, reference, values):
            baseline = sum(reference[a] * values[a] for a in values)
            gains = [(reference[a], policy[a] / reference[a], values[a] - baseline) for a in values]
            return sum(p * min(r * gain, min(max(r, 1 - limit), 1 + limit) * gain) for p, r, gain in gains)

        def kl(p, q):
            return sum(p[action] * math.log(p[action] / q[action]) for action in p)

        conversion, terms = torch.zeros(batch.now.valid.shape), []
        for t, b in self.steps:
            conversion[t, b] = batch.team_reward[t, b] + 0.9 * value(t + 1, b) * ~batch.terminated[t, b] - value(t, b)
        own_weight, team_weight = conversion_weights(conversion, batch.now.valid)
        for at in batch.now.acting.nonzero().tolist():
            individual, cooperative = self.probs(m.actor.network, *at), self.probs(m.cooperative, *at)
            own, team = (
                standardised(self.table(m.individual_critic, *at)),
                standardised(self.weighted_utility(m.critic, *at)),
            )
            entropies = -sum(p * math.log(p) for p in [*individual.values(), *cooperative.values()])
            equation_6 = own_weight[*at[1:]].item() * surrogate(individual, cooperative, own)
            equation_7 = team_weight[*at[1:]].item() * surrogate(cooperative, individual, team)
            divergences = beta * kl(cooperative, individual) + alpha * kl(individual, cooperative)
            equation_11 = team[self.greedy(m.cooperative, *at)]
            terms.append(equation_6 + equation_7 - divergences + equation_11 + 0.3 * entropies)
        assert 0 < beta < 1
        assert m.actor_loss(batch).item() == pytest.approx(-statistics.mean(terms), rel=1e-3)


def test_a_team_critic_gives_each_actor_the_gradient_that_its_own_copy_of_the_critic_would(monkeypatch):
    method, batch = trained_method("masac", "continuous", 1, team_critic=True, learn_alpha=False)
    monkeypatch.setattr(torch, "randn_like", lambda values, **_: torch.full_like(values, NOISE))
    actions, log_probs = method.actor.policy(batch.now).squashed_sample()
    terms = []
    for b, agent in itertools.product(batch.valid[0].nonzero()[:, 0], range(3)):
        played = torch.cat([own if other == agent else own.detach() for other, own in enumerate(actions[:, 0, b])])
        value = min(one(head, 0, batch.observation[:, 0, b].flatten(), played)[0] for head in method.critic.heads)
        terms.append(method.settings.alpha * log_probs[agent, 0, b] - value)
    losses = method.actor_loss(batch), sum(terms) / len(terms)
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(loss, list(method.actor.network.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_maac_pays_the_entropy_of_every_step_that_a_return_runs_through():
    """With no reward and Q = 0, the Monte Carlo return is the discounted sum of α H over the steps that follow."""
    method, batch = trained_method("maac", "discrete", 3, td_lambda=1, alpha=0.5)
    batch.team_reward.zero_(), batch.terminated.zero_(), batch.valid.fill_(True)
    method.target_critic.forward = lambda rows, action: torch.zeros_like(action)
    method.td_loss = lambda value, target, mask: target
    entropy = method.target_policy.policy(batch).entropy()
    expected = 0.5 * sum(0.9**step * entropy[:, step] for step in (1, 2, 3))
    torch.testing.assert_close(method.critic_loss(batch)[:, 0], expected)


def test_a_relative_intrinsic_reward_is_lambda2_times_the_size_of_the_environments():
    method, batch = trained_method("masac_lv", "continuous", 1, relative_intrinsic=True, lambda2=0.4)
    rows = batch.now
    added = (method.reward(batch) - rows.team_reward)[rows.acting].mean().item()
    assert added == pytest.approx(0.4 * rows.team_reward[rows.valid].abs().mean().item(), rel=1e-3)
    assert method.take_records()["latent/intrinsic_share"].mean() == pytest.approx(0.4)


def test_targets_follow_buffers_too():
    method, _ = trained_method("vdn", "discrete", 1)
    source = torch.nn.BatchNorm1d(1)
    target = method.target_of(source)
    source.running_mean += 1
    source.num_batches_tracked += 7
    method.move_targets()
    assert (target.running_mean.item(), target.num_batches_tracked.item()) == pytest.approx((0.05, 7))


def test_pqn_targets_are_lambda_returns_on_the_living_agents_best_values():
    settings = quick("pqn", gamma=0.9, td_lambda=0.7, rollout_length=12, num_envs=8, lr=1e-12)
    built = train("pqn", steps=100, training=settings, **task("discrete"))
    (rollout,), method = built.rounds.sample.fragments.values(), built.get_module().method
    rollout.terminated[3, ::2] = True
    values = method.actor.network.unroll(rollout).masked_fill(~rollout.action_mask, -1e9).amax(-1)

    def target(t, b):
        follow = sum(values[agent, t + 1, b].item() for agent in range(4) if rollout.alive[agent, t + 1, b])
        if t + 1 < 12 and rollout.valid[t + 1, b]:
            follow = 0.3 * follow + 0.7 * target(t + 1, b)
        return rollout.team_reward[t, b].item() + 0.9 * follow * (not rollout.terminated[t, b])

    valid = rollout.now.valid
    with torch.no_grad():
        ours = method.prepare(rollout).extras["target"][0][valid]
    assert not valid.all()
    assert ours.tolist() == pytest.approx([target(t, b) for t, b in valid.nonzero().tolist()], abs=1e-4)
