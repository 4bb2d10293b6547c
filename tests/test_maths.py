"""Returns, distributions and layers, against closed forms and independent implementations."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn

from rl_service.contract.actions import Layout
from rl_service.policies.maths.distributions import Categorical, Gaussian, random_action
from rl_service.policies.maths.influence import kl_to_mixture
from rl_service.policies.maths.returns import expectile_loss, lambda_returns, masked_mean
from rl_service.policies.method import Phase
from rl_service.policies.networks.layers import MLP
from rl_service.policies.networks.recurrent import GRU
from rl_service.policies.settings import MethodSettings
from rl_service.training.optimiser import PhaseOptimiser

seeds = st.integers(0, 10_000)
close = torch.testing.assert_close


def column(*values):
    return torch.tensor(values)[:, None]


def test_gae_by_hand():
    value = column(1.0, 2.0, 3.0, 4.0)
    returns = lambda_returns(column(1.0, 0.0, 2.0), column(0.9, 0.9, 0.9), value[1:], column(True, True, True), 0.5)
    deltas = 1 + 0.9 * 2 - 1, 0 + 0.9 * 3 - 2, 2 + 0.9 * 4 - 3
    expected = column(deltas[0] + 0.45 * deltas[1] + 0.45**2 * deltas[2], deltas[1] + 0.45 * deltas[2], deltas[2])
    close(returns - value[:-1], expected)


@given(seeds, st.floats(0, 1), st.integers(1, 7))
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(seed, trace, steps):
    torch.manual_seed(seed)
    reward, next_value = torch.randn(2, steps, 1)
    discount, valid = 0.9 * (torch.rand(steps, 1) > 0.2), torch.rand(steps, 1) > 0.2
    returns = lambda_returns(reward, discount, next_value, valid, trace)
    for t in range(steps):
        last = next((k for k in range(t, steps - 1) if not valid[k + 1]), steps - 1)
        expected, paid, scale = 0, 0, 1
        for k in range(t, last + 1):
            paid, scale = paid + scale * reward[k], scale * discount[k]
            expected += trace ** (k - t) * (1 if k == last else 1 - trace) * (paid + scale * next_value[k])
        close(returns[t], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("expectile", [0.5, 0.9])
def test_optimism_finds_the_expectile(expectile):
    """The τ-expectile of a fair coin is τ."""
    guesses = torch.linspace(0, 1, 101)
    losses = expectile_loss(torch.tensor([[0.0], [1.0]]) - guesses, expectile).sum(0)
    assert guesses[losses.argmin()] == pytest.approx(expectile)


def test_masked_mean_broadcasts_and_survives_an_empty_mask():
    values = torch.tensor([[1.0, 100.0], [3.0, 100.0]])
    assert masked_mean(values, torch.tensor([True, False])) == 2
    assert masked_mean(values[:1], torch.tensor([[True, False], [True, False]])) == 1
    assert masked_mean(values, torch.tensor([False, False])) == 0


@given(seeds)
def test_categorical_matches_torch_under_a_mask(seed):
    torch.manual_seed(seed)
    logits, mask = 3 * torch.randn(2, 2, 5, 4), torch.rand(2, 5, 4) > 0.4
    mask[..., seed % 4] = True
    ours = [Categorical(own, mask) for own in logits]
    theirs = [distributions.Categorical(logits=own.masked_fill(~mask, -torch.inf)) for own in logits]
    action = ours[0].sample()
    close(ours[0].log_prob(action), theirs[0].log_prob(action))
    close(ours[0].entropy(), theirs[0].entropy())
    close(ours[0].kl(ours[1]), distributions.kl_divergence(*theirs), atol=1e-5, rtol=1e-4)
    for chosen in (
        action,
        ours[0].mode(),
        ours[0].straight_through().argmax(-1),
        random_action(Layout(1, mask.shape[-1], 0), mask),
    ):
        assert mask.gather(-1, chosen[..., None]).all()


def test_gumbel_softmax_is_one_hot_with_the_right_frequencies_and_a_gradient():
    logits = torch.tensor([0.2, 0.3, 0.5, 9.0]).log().requires_grad_()
    sample = Categorical(logits.expand(1, 20_000, 4), torch.tensor([True, True, True, False])).straight_through()
    close(sample.max(-1).values, torch.ones(1, 20_000))
    close(sample.mean((0, 1)), torch.tensor([0.2, 0.3, 0.5, 0.0]), atol=0.01, rtol=0)
    (gradient,) = torch.autograd.grad(sample[..., 0].mean(), logits)
    assert gradient[0] > 0 > gradient[1] and gradient[3] == 0


@given(seeds)
def test_gaussians_match_torch(seed):
    torch.manual_seed(seed)
    means, scales = 0.5 * torch.randn(2, 3, 4).double(), torch.rand(2, 3, 4).double() + 0.1
    ours = [Gaussian(*own, torch.arange(4) < 3) for own in zip(means, scales, strict=True)]
    theirs = [distributions.Normal(mean[:, :3], scale[:, :3]) for mean, scale in zip(means, scales, strict=True)]
    value = ours[0].sample()
    close(ours[0].log_prob(value), theirs[0].log_prob(value[:, :3]).sum(-1))
    close(ours[0].entropy(), theirs[0].entropy().sum(-1))
    close(ours[0].kl(ours[1]), distributions.kl_divergence(*theirs).sum(-1))
    action, log_prob = ours[0].squashed_sample()
    squashed = distributions.TransformedDistribution(theirs[0], distributions.TanhTransform())
    close(log_prob, squashed.log_prob(action[:, :3]).sum(-1))
    assert not action[:, 3].any() and not value[:, 3].any()


@pytest.mark.parametrize("dimensions", [1, 2, 3, 6])
def test_expected_kl_to_the_mixture_has_its_closed_form(dimensions):
    """With action mean k·z, z ~ N(0, s²) and scale σ, it is ½ ln(1 + k²s²/σ²) per dimension."""
    k, s, sigma = 0.8, 0.5, 0.7
    means = k * s * torch.randn(3000, dimensions), k * s * torch.randn(300, 3000, dimensions)
    kl = kl_to_mixture(*(Gaussian(mean, torch.full_like(mean, sigma)) for mean in means))
    assert kl.mean() == pytest.approx(dimensions / 2 * math.log(1 + (k * s / sigma) ** 2), rel=0.06)


@pytest.mark.parametrize(("dimensions", "tolerance"), [(2, 0.02), (5, 0.06), (12, 0.06)])
def test_kl_to_mixture_agrees_with_brute_force(dimensions, tolerance):
    spread = 0.8 / math.sqrt(dimensions)
    mean, scale = spread * torch.randn(33, 8, dimensions), (0.3 * spread * torch.randn(33, 8, dimensions)).exp()
    draws = distributions.Normal(mean[0], scale[0]).sample((8000,))
    log_densities = distributions.Normal(mean, scale).log_prob(draws[:, None]).sum(-1)
    exact = (log_densities[:, 0] - log_densities[:, 1:].logsumexp(1) + math.log(32)).mean(0)
    estimate = kl_to_mixture(Gaussian(mean[0], scale[0]), Gaussian(mean[1:], scale[1:]))
    assert (estimate - exact).abs().mean() < tolerance * exact.mean() + 0.005


def test_unused_action_dimensions_add_no_influence():
    mean, scale = torch.randn(9, 4, 2), torch.rand(9, 4, 2) + 0.5
    masked = kl_to_mixture(Gaussian(mean[0], scale[0], torch.tensor([[True, False]])), Gaussian(mean[1:], scale[1:]))
    close(masked, kl_to_mixture(Gaussian(mean[0, :, :1], scale[0, :, :1]), Gaussian(mean[1:, :, :1], scale[1:, :, :1])))


@pytest.mark.parametrize("shared", [False, True])
def test_stacked_mlp_is_a_loop_over_agents(shared):
    network, own, common = MLP([4, 2], 8, 3, agents=3, shared=shared), torch.randn(3, 5, 6, 4), torch.randn(1, 5, 6, 2)
    for agent, output in enumerate(network(own, common)):
        values = torch.cat([own[agent], common[0]], -1)
        for depth, layer in enumerate([network.first, *network.rest]):
            weight, bias = (
                torch.cat(layer.weights, -1)[0 if shared else agent],
                layer.bias[agent % len(layer.bias), :, 0],
            )
            values = nn.functional.linear(values.relu() if depth else values, weight, bias)
        close(output, values)


@pytest.mark.parametrize("weight_sets", [1, 3])
def test_gru_is_torchs_and_resets_where_episodes_start(weight_sets):
    ours, inputs, first = GRU(4, weight_sets), torch.randn(3, 6, 5, 4, requires_grad=True), torch.randn(3, 5, 4)
    starts, expected = torch.rand(6, 5) < 0.3, []
    for agent, state in enumerate(first):
        w_input, b_input, w_state, b_state = (values[agent % weight_sets] for values in ours.parameters())
        for step, start in zip(inputs[agent], starts, strict=True):
            state = torch.gru_cell(step, state * ~start[:, None], w_input.T, w_state.T, b_input[0], b_state[0])
            expected.append(state)
    outputs = ours(inputs, first, starts), torch.stack(expected).view(3, 6, 5, 4)
    close(*outputs)
    close(*(torch.autograd.grad(output.sin().sum(), [inputs, *ours.parameters()]) for output in outputs))


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_optimiser_follows_the_update_rule(name):
    layer = nn.Linear(3, 1)
    optimiser = PhaseOptimiser(Phase("test", None, [layer], 0.1, optimiser=name), MethodSettings(grad_clip=2), set())
    expected, mean, square = optimiser.flat.numpy().astype(float), 0, 0
    for step in range(1, 5):
        gradient = np.array([1.0, -2.0, 0.5, 1.0]) * step / 2
        loss = layer(torch.tensor([1.0, -2.0, 0.5])).sum() * step / 2
        optimiser.step(loss, optimiser.gradient(loss))
        gradient *= min(1, 2 / np.linalg.norm(gradient))
        if name == "adam":
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            expected -= 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        else:
            square = 0.99 * square + 0.01 * gradient**2
            expected -= 0.1 * gradient / (np.sqrt(square) + 1e-5)
    assert [*layer.weight[0].tolist(), layer.bias.item()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_muon_follows_torchs(shape):
    torch.manual_seed(0)
    layer, wanted = nn.Module(), torch.randn(shape)
    layer.bias, layer.weight = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(1, *shape))
    theirs = nn.Parameter(torch.zeros(shape))
    reference = torch.optim.Muon([theirs], 0.1, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    ours = PhaseOptimiser(
        Phase("test", None, [layer], 0.1), MethodSettings(optimiser="muon", grad_clip=100, muon_decay=0.5), set()
    )
    for _ in range(4):
        loss = (layer.weight - wanted).square().sum() + layer.bias.sum()
        ours.step(loss, ours.gradient(loss))
        reference.zero_grad()
        (theirs - wanted).square().sum().backward()
        reference.step()
    torch.testing.assert_close(layer.weight[0], theirs, atol=0.01, rtol=0)  # torch's iterates in bfloat16
    assert layer.bias.tolist() == pytest.approx([-0.4] * 2)  # Adam's steps
    before = ours.flat.clone()
    loss = layer.weight.sum() * torch.inf
    assert ours.step(loss, ours.gradient(loss)) and ours.flat.equal(before)


def test_a_module_in_two_phases_takes_the_steps_of_both():
    shared, owned = nn.Linear(1, 1, bias=False), set()
    first = shared.weight.item()
    phases = [PhaseOptimiser(Phase(name, None, [shared, shared], lr), MethodSettings(), owned) for name, lr in
              (("a", 0.1), ("b", 0.01))]  # fmt: skip
    for optimiser in phases * 3:
        optimiser.step(loss := shared.weight.sum(), optimiser.gradient(loss))
    assert shared.weight.item() == pytest.approx(first - 0.33)
