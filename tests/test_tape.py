"""A tape must do what its procedure would have done."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import train
from test_contract import ANY_SCALE, every_algorithm, quick, task

from rl_service.policies.qmix import QMIX
from rl_service.training import trainer
from rl_service.training.tape import Tape, substitutes


def learner_state(algorithm, kind):
    moving = {"recurrent": True, "final_entropy": 0.1, "optimism": 0.8, "latent_every": 2, "target_every": 2}
    settings = quick(algorithm, num_envs=8, warmup_steps=96, **moving, **ANY_SCALE)
    return train(algorithm, steps=256, training=settings, **task(kind)).get_state()["learner"].popitem()[1]


@every_algorithm
def test_training_from_tapes_equals_training_without(algorithm, kind, monkeypatch):
    """Schedules, running statistics and targets all move between updates. NumPy's rounding is taken away."""
    with patch.dict(substitutes.SUBSTITUTES, clear=True):
        taped = learner_state(algorithm, kind)
    monkeypatch.setattr(Tape, "__call__", lambda self, procedure, *arguments: procedure(*arguments))
    assert taped["updates"] > 3
    np.testing.assert_equal(taped, learner_state(algorithm, kind))


def test_episodes_of_many_lengths_learn_the_same_however_few_tapes_are_kept(monkeypatch):
    def weights():
        settings = quick("qmix", whole_episodes=True, recurrent=True, batch_size=2, num_envs=8)
        job = task("discrete") | {"env_config": {"predators": 8, "prey": 1, "size": 4, "episode_limit": 12}}
        built = train("qmix", steps=900, training=settings, **job)
        (own,) = built.learner_group._learner.trainers.values()
        return own.get_state()["weights"], len(own._updates)

    with_many, tapes = weights()
    monkeypatch.setattr(trainer, "UPDATES_KEPT", 1)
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


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=14))
def test_any_chain_of_operations_repeats(program):
    def outputs(tape):
        torch.manual_seed(0)
        given, total = torch.empty(2, 4, 4), torch.zeros(2, 4, 4)

        def procedure():
            values = [given, given.tanh()]
            for name, *back in program:
                values.append(STEPS[name](*(values[-1 - steps % len(values)] for steps in back)))
            total.add_(values[-1] + values[len(values) // 2])

        for _ in range(3):
            given.uniform_(-1, 1)
            tape(procedure)
        return given, total

    torch.testing.assert_close(outputs(Tape()), outputs(Tape(enabled=False)), rtol=1e-4, atol=1e-4)


def test_python_runs_once_unless_it_reads_a_value():
    value, runs = torch.zeros(()), []
    for procedure, expected in ((lambda: value.add_(1), 1), (lambda: value.add_(1 if value < 4 else 10), 3)):
        runs.clear()
        tape = Tape()
        for _ in range(3):
            tape(lambda procedure=procedure: runs.append(procedure()))
        assert len(runs) == expected
    assert value == 24


@pytest.mark.parametrize(("declared", "calls"), [({}, 4), ({"repeatable": True}, 1)])
def test_a_method_from_outside_is_taped_only_if_it_says_so(declared, calls):
    seen = []

    def critic_loss(self, batch):
        seen.append(batch)
        return QMIX.critic_loss(self, batch)

    method = type("Mine", (QMIX,), {"critic_loss": critic_loss, "__module__": __name__, **declared})
    built = train("qmix", steps=128, training=quick("qmix"), **task("discrete"))
    own = trainer.Trainer(method(built.get_module().method.spec, built.plan.settings), seed=0)
    own.learn(*built.sample.fragments.values(), env_steps=128 + 4 * 32)
    assert (own.updates, len(seen)) == (4, calls)
