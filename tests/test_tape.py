"""A tape must do what its procedure would have done."""

import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import train
from test_contract import ANY_SCALE, every_algorithm, quick, task
from torch import nn

from rl_service.policies.networks.layers import MLP
from rl_service.policies.qmix import QMIX
from rl_service.training import trainer
from rl_service.training.optimiser import Share
from rl_service.training.randomness import CPU
from rl_service.training.tape import Tape
from rl_service.training.tape.lowering import LOWERINGS


def updates_of(built):
    return [update for each in built.learner_group._learner.trainers.values() for update in each._updates.values()]


def learner_state(algorithm, kind, tapes=True):
    moving = {"recurrent": True, "final_entropy": 0.1, "optimism": 0.8, "latent_every": 2, "target_every": 2}
    settings = quick(algorithm, num_envs=8, warmup_steps=96, **moving, **ANY_SCALE)
    trained = train(algorithm, steps=256, training=settings, resources={"tapes": tapes}, **task(kind))
    assert tapes or not any(update.tape.kernels for update in updates_of(trained))
    return trained.get_state()["learner"].popitem()[1]


@every_algorithm
def test_training_from_tapes_equals_training_without(algorithm, kind):
    """Schedules, running statistics and targets all move between updates. The machine's rounding is taken away."""
    with patch.dict(LOWERINGS, clear=True):
        taped = learner_state(algorithm, kind)
    assert taped["updates"] > 3
    np.testing.assert_equal(taped, learner_state(algorithm, kind, tapes=False))


@every_algorithm
def test_the_machine_gives_each_phase_the_gradient_of_plain_torch(algorithm, kind):
    settings = quick(algorithm, num_envs=8, warmup_steps=96, recurrent=True, **ANY_SCALE)
    built = train(algorithm, steps=128, training=settings, **task(kind))
    own = next(iter(built.learner_group._learner.trainers.values()))
    update = updates_of(built)[-1]
    batches = {sampling: own.batches.at(rows, sampling) for sampling, rows in update.indices.items()}
    for optimiser in update.optimisers:
        found = []

        def gradient(phase=optimiser.phase, parameters=optimiser.parameters, found=found):
            loss = phase.loss(replace(batches.get(phase.sampling) or batches[None]))
            parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
            found.append(torch.cat([part.flatten() for part in (loss, *parts)]))

        for enabled in (True, False):
            torch.manual_seed(0)
            Tape(own.method, enabled)(gradient)
        assert (found[0] - found[1]).norm() < 1e-3 * found[1].norm()


def test_episodes_of_many_lengths_learn_the_same_however_few_tapes_are_kept(monkeypatch):
    def weights():
        settings = quick("qmix", whole_episodes=True, recurrent=True, batch_size=2, num_envs=8)
        job = task("discrete") | {"env_config": {"predators": 8, "prey": 1, "size": 4, "episode_limit": 12}}
        built = train("qmix", steps=900, training=settings, **job)
        return built.get_weights(), len(updates_of(built))

    with_many, tapes = weights()
    monkeypatch.setattr(trainer, "UPDATES_KEPT", -1)  # with two for its one phase, that leaves one
    assert tapes > 1
    np.testing.assert_equal(weights(), (with_many, 1))


STEPS = {
    "add": lambda a, b: a + b,
    "scale": lambda a, b: 1 - 0.5 * a,
    "times one": lambda a, b: (a[1:] * 1).expand_as(b) + b * 1.0,
    "constant": lambda a, b: a * torch.tensor(2.0).add_(1).reciprocal() + torch.ones_like(b),
    "product": lambda a, b: a @ b / 4,
    "biased product": lambda a, b: torch.baddbmm(b[:, :, :1], a, b).tanh_(),
    "outer product": lambda a, b: a[..., :1] @ b[:, :1],
    "transpose": lambda a, b: a.mT,
    "overlap": lambda a, b: a + a.mT,
    "in place": lambda a, b: a.relu_(),
    "row in place": lambda a, b: (a[0].mul_(0.5), a)[1],
    "noise": lambda a, b: a + torch.randn_like(b),
    "rows": lambda a, b: a.index_select(0, torch.tensor([1, 1])),
    "reduce": lambda a, b: a.max(-1, keepdim=True).values - b.softmax(1),
}


class Declared(nn.Module):
    repeatable = True


class BuiltIn(nn.Module):
    __module__ = "rl_service.policies.qmix"


FAULTS = {  # each would go stale, or be wrong, if it were simply repeated
    "tolist": lambda a, b: a * b.tolist()[0][0][0],
    "numpy": lambda a, b: a * float(b.detach().numpy().sum()),
    "numpy branch": lambda a, b: a if np.asarray(b)[0, 0, 0] > 0.6 else b,
    "item": lambda a, b: a * b.sum().item(),
    "generator": lambda a, b: a + torch.randn(a.shape, generator=torch.Generator().manual_seed(1)),
    "numpy's draw": lambda a, b: a * (2 if np.random.random() < 0.1 else 1),
    "python's draw": lambda a, b: a * (2 if random.random() < 0.1 else 1),
    "sort": lambda a, b: a.sort(-1).values.cumsum(1) / 4,
    "dropout": lambda a, b: nn.functional.dropout(a, 0.3),
    "layer norm": lambda a, b: nn.functional.layer_norm(a, (4,)),
}


def programs(steps):
    return st.lists(
        st.tuples(st.sampled_from(list(steps)), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=14
    )


def outputs(program, tape, calls=8):
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    given, total = torch.empty(2, 4, 4), torch.zeros(2, 4, 4)

    def procedure():
        values = [given, given.tanh()]
        for name, *back in program:
            values.append((STEPS | FAULTS)[name](*(values[-1 - steps % len(values)] for steps in back)))
        total.add_(values[-1] + values[len(values) // 2])

    for _ in range(calls):
        given.uniform_(-1, 1)
        tape(procedure)
    return given, total


@given(programs(STEPS))
def test_any_chain_of_operations_repeats(program):
    """Built-in classes run on the machine, which rounds differently."""
    taped = outputs(program, tape := Tape(BuiltIn()), 3)
    assert tape.kernels
    torch.testing.assert_close(taped, outputs(program, Tape(BuiltIn(), enabled=False), 3), rtol=1e-4, atol=1e-4)


@settings(max_examples=150)
@given(programs(STEPS) | programs(STEPS | FAULTS))
def test_a_users_program_gives_the_bits_of_plain_torch(program):
    taped, plain = (outputs(program, Tape(Declared(), enabled)) for enabled in (True, False))
    torch.testing.assert_close(taped, plain, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_alone_gives_them_too(fault):
    taped, plain = (outputs([(fault, 0, 1)], Tape(Declared(), enabled), 30) for enabled in (True, False))
    assert taped[1].equal(plain[1])


def test_an_index_out_of_range_raises():
    values, index, out, tape = torch.arange(4.0), torch.tensor([1]), torch.zeros(1), Tape(Declared())
    for _ in range(4):
        tape(lambda: out.copy_(values.index_select(0, index)))
    assert tape.kernels
    index.fill_(4)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        tape(None)


class Mine(QMIX):
    """Subclasses weigh the loss in ways that a tape cannot see."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.register_buffer("weight", torch.ones(()))
        self.calls, self.share, self.seen, self.rng = 0, 1.0, [], np.random.default_rng(0)
        self.generator, self.lstm, self.norm = torch.Generator().manual_seed(0), nn.LSTM(1, 2), nn.BatchNorm1d(1)

    def phases(self):
        return [replace(phase, trains=[*phase.trains, self.lstm]) for phase in super().phases()]

    def critic_loss(self, batch):
        return super().critic_loss(batch) * self.weigh(batch)


def rebinding(self, batch):
    self.weight = self.weight * 0.9
    return self.weight


def counting(self, batch):
    self.calls += 1
    return 1.0 if self.calls < 6 else 0.1


def appending(self, batch):
    self.seen.append(None)
    return 1.0 if len(self.seen) < 6 else 0.1


def late_clock(self, env_steps):
    QMIX.set_clock(self, env_steps)
    if env_steps > 400:
        self.share = 0.1


@pytest.mark.parametrize(
    ("members", "taped"),
    [
        ({"weigh": lambda self, batch: self.weight.mul_(0.9).clone()}, True),
        ({"weigh": lambda self, batch: self.weight, "repeatable": False}, False),
        ({"weigh": lambda self, batch: 1 + batch.valid.float().mean().tolist()}, False),
        ({"weigh": lambda self, batch: 1 + float(batch.valid.numpy().mean())}, False),
        ({"weigh": lambda self, batch: torch.rand((), generator=self.generator)}, False),
        ({"weigh": lambda self, batch: 1 + (self.rng.random() < 0.2)}, False),
        ({"weigh": lambda self, batch: self.lstm(batch.team_reward[..., None])[0].mean().exp()}, None),
        ({"weigh": lambda self, batch: self.norm(batch.team_reward.view(-1, 1)).mean().exp()}, False),
        ({"weigh": rebinding}, False),
        ({"weigh": counting}, False),
        ({"weigh": appending}, False),
        ({"weigh": lambda self, batch: self.share, "set_clock": late_clock}, False),
        ({"weigh": rebinding, "repeatable": False, "__module__": "rl_service.policies.brand_new"}, False),
    ],
)
def test_a_users_method_learns_as_in_plain_torch(members, taped):
    built = train("qmix", steps=128, training=quick("qmix"), **task("discrete"))
    kind = type("Faulty", (Mine,), {"repeatable": True, "__module__": __name__} | members)

    def trained(tapes):
        method = replace(built.plan.scored, method_class=kind).build(seed=0)
        made = trainer.Trainer(method, np.random.SeedSequence(0), False, CPU, Share(), tapes)
        for env_steps in (256, 384, 512):
            made.learn(*built.rounds.sample.fragments.values(), env_steps)
        return made.get_state(), any(update.tape.kernels for update in made._updates.values())

    (state, has_kernels), (plain, _) = trained(True), trained(False)
    assert state["updates"] == 12 and taped in (None, has_kernels)
    np.testing.assert_equal(state, plain)


def test_networks_take_other_weights_in_a_functional_call():
    network, inputs = MLP([3], 4, 2), torch.randn(1, 5, 3)
    other = MLP([3], 4, 2)
    assert torch.func.functional_call(network, dict(other.named_parameters()), (inputs,)).equal(other(inputs))
