"""How networks read observations: as sets of entities, or through a user's own module."""

import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from gymnasium import spaces
from quizzes import Quiz
from support import build, train
from test_contract import CASES, quick
from test_export import Exported

from rl_service import InputError, load_policy
from rl_service.envs import EnvMaker
from rl_service.jobs.resolve import make_plan
from rl_service.policies.networks.entities import EntityEncoder
from rl_service.policies.networks.normaliser import EntityNormaliser
from rl_service.saved.export import export_onnx
from rl_service.specs import Entities, EnvSpec
from rl_service.training.tape.lowering import LOWERINGS

LISTS = (
    Entities(start=9, count=2, size=2, first_action=5),
    Entities(start=1, count=2, size=3, present=0, offset=(1, 2), first_action=1),
    Entities(start=13, count=3, size=1),
)


def test_the_entity_encoder_is_its_formula_one_thing_at_a_time():
    torch.manual_seed(0)
    spec = EnvSpec({"a": spaces.Box(-1, 1, (17,))}, {"a": spaces.Discrete(8)}).everyone
    encoder, observation = EntityEncoder(spec, LISTS, 4), torch.randn(1, 2, 17)
    observation[0, 1, 4] = 0  # absent
    torso, action = torch.randn(1, 2, encoder.head_size(8)), torch.rand(1, 2, 8)
    encoded = encoder(observation)
    ours = encoded.features, encoder.head(torso, encoded), encoder.action(action, encoded)

    def embedded(things, weight, row):
        for place, thing in zip(
            torch.linspace(-0.5, 0.5, things.count), row[things.start : things.stop].split(things.size), strict=True
        ):
            distance = [thing[1:].norm()] if things.offset else []
            there = things.present is None or thing[0] != 0
            yield (weight[0] @ torch.tensor([1, place, *distance, *thing])).relu() * there

    def one_row(row, given, done):
        lists = [torch.stack([*embedded(*pair, row)]) for pair in zip(encoder.lists, encoder.weights, strict=True)]
        pooled = [part for each in lists for part in (each.sum(0) / len(each) ** 0.5, each.amax(0))]
        scores = [given[:1], lists[1] @ given[1:5] / 2, given[5:7], lists[2] @ given[7:11] / 2, given[11:12]]
        aimed = [done[[0, 3, 4, 7]], done[1:3] @ lists[1], done[5:7] @ lists[2]]
        return torch.cat([row[[0, 7, 8, 16]], *pooled]), torch.cat(scores) + given[-1], torch.cat(aimed)

    theirs = [
        torch.stack(rows)[None]
        for rows in zip(*map(one_row, observation[0], torso[0], action[0], strict=True), strict=True)
    ]
    torch.testing.assert_close(list(ours), theirs)
    gradients = [torch.autograd.grad(torch.cat(side, -1).sin().sum(), encoder.weights) for side in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_things_share_statistics_that_ignore_the_absent_and_keep_zero_and_direction():
    lists, rng = [Entities(start=1, count=5, size=4, present=0, offset=(1, 2))], np.random.default_rng(0)
    things = rng.normal([3, 0, 0, 50], [0.1, 30, 40, 2], (2, 400, 5, 4))
    things[:, :, 3:] = 0, 1e4, 1e4, 1e4
    values = torch.tensor(np.dstack([rng.normal(7, 3, (2, 400)), things.reshape(2, 400, 20)])).float()
    normaliser = EntityNormaliser(lists, 21)
    normaliser.observe(values, torch.ones(2, 400, dtype=torch.bool))
    assert normaliser.shift[0].tolist() == pytest.approx([7] + [0, 0, 0, 50] * 5, rel=0.03)
    assert (1 / normaliser.gain[0]).tolist() == pytest.approx([3] + [3, 1250**0.5, 1250**0.5, 2] * 5, rel=0.06)


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize(("algorithm", "kind"), CASES)
def test_every_algorithm_learns_from_entities(algorithm, kind):
    pace = {"rollout_length": 8, "exploration_steps": 1000} | (
        {} if kind == "discrete" else {"steps_per_update": 12, "actor_lr": 2e-3, "alpha": 0.03}
    )
    steps = 2500 if kind == "discrete" else 4000
    settings = quick(algorithm, share_weights=algorithm != "happo", **pace)
    trained = train(algorithm, "toys:Market", steps, env_config={"actions": kind == "discrete"}, training=settings)
    assert trained.evaluate(episodes=200)["return_mean"] > 0.75  # a blind policy gets half


def test_the_same_weights_serve_a_list_of_any_length():
    trained = train("pqn", "toys:Market", 3000, training=quick("pqn", share_weights=True, previous_action=True))
    larger = build("pqn", "toys:Market", env_config={"stalls": 9}, training=quick("pqn", share_weights=True))
    ours, theirs = (built.get_module().actor for built in (larger, trained))
    ours.network.load_state_dict(theirs.network.state_dict())
    for name in ("shift", "gain"):
        statistics = getattr(theirs.normaliser.observation, name)
        getattr(ours.normaliser.observation, name)[...] = statistics[:, [0, *[1, 2] * 9]]
    assert larger.evaluate(episodes=200)["return_mean"] > 0.9


@pytest.mark.parametrize("algorithm", ["pqn", "mrrc"])
def test_tapes_change_nothing_with_entities_and_muon(algorithm):
    settings = quick(algorithm, num_envs=8, warmup_steps=64, optimiser="muon", previous_action=True)
    with patch.dict(LOWERINGS, clear=True):
        both = [train(algorithm, "smax", 200, training=settings, resources={"tapes": on}) for on in (True, False)]
    np.testing.assert_equal(*(built.get_state()["learner"] for built in both))


def test_a_policy_of_entities_is_saved_and_exported():
    settings = quick("pqn", normalise_observations=True, previous_action=True)
    trained, out = train("pqn", "smax", 200, training=settings), EnvMaker("smax", {"map": "2s3z"})(3, 0).reset()
    export_onnx(load_policy(trained.save_to_path("checkpoint")), "policy.onnx")
    seen, mask = np.random.default_rng(0).random(out.observation.shape, np.float32).round(1), out.action_mask | True
    actor = trained.get_module().actor
    action = actor(torch.tensor(seen).transpose(0, 1), torch.tensor(mask).transpose(0, 1), actor.initial_carry(3))[0]
    assert (
        Exported("policy.onnx", 3).step({"observation": seen, "action_mask": mask})["action"] == action.T.numpy()
    ).all()


def test_outside_environments_declare_entities_by_metadata_or_by_sequences():
    class Declaring(Quiz):
        metadata = {"entities": [{"start": 0, "count": 3, "size": 1, "first_action": 0}]}  # noqa: RUF012

    class Listing(Quiz):
        def observation_space(self, agent):
            return spaces.Tuple([spaces.Discrete(2), spaces.Sequence(super().observation_space(agent))])

        def ask(self):
            return {agent: (0, (seen,)) for agent, seen in super().ask().items()}

    assert EnvMaker(Declaring, processes=0)(1, 0).spec.entities == (Entities(start=0, count=3, size=1, first_action=0),)
    assert EnvMaker(Listing, processes=0)(1, 0).spec.entities == (Entities(start=12, count=16, size=4, present=0),)


@pytest.mark.parametrize("env", ["spread", "box_pushing", "predator_prey"])
def test_built_in_tasks_declare_the_offsets_that_they_show(env):
    built = build("mappo", env, training={"encoder": "entities"})
    task = built.plan.stage.make_env(1, 0)
    seen, bodies = task.reset().observation[0, 0], task.world.position[0] - task.world.position[0, 0]
    for things in (things for things in task.spec.entities if things.offset):
        offsets = seen[things.start : things.stop].reshape(things.count, -1)[:, things.offset]
        assert np.abs(offsets[:, None] - bodies[1:]).max(-1).min(1).max() < 1e-5


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        ({"encoder": "sets"}, "should be auto, flat, entities, image, board or module:Class"),
        ({"encoder": "image"}, "needs every agent to see an image"),
        ({"encoder": "board"}, "board needs every agent to see"),
        ({"encoder": "entities"}, "declares no entities"),
        ({"encoder": "own_encoders:Missing"}, "cannot import"),
        ({"encoder": "own_encoders:Summing"}, r"should take \[rows, 2\] to one tensor"),
        ({"encoder": "torch.nn:Linear"}, r"is built as Linear\(spec\)"),
        ({"entities": [{"start": 1, "count": 2, "size": 1}]}, "columns 1 to 2 lie beyond the 2 observed values"),
        ({"entities": [{"start": 0, "count": 2, "size": 1}] * 2}, "overlap"),
        ({"entities": [{"start": 0, "count": 2, "size": 1, "first_action": 1}]}, "beyond the 2 options"),
        ({"entities": [{"start": 0, "count": 2, "size": 1, "present": 1}]}, "from 0 to 0"),
        ({"entities": [{"start": 0, "count": 2}]}, "entities.0.size is missing"),
    ],
)
def test_a_bad_encoder_is_refused_when_the_job_is_planned(training, cause):
    with pytest.raises(InputError, match=cause):
        make_plan({"algorithm": "mappo", "env": "toys:Signal", "env_config": {"actions": 2}, "training": training})


def test_a_users_encoder_learns_plays_without_dropout_and_is_never_imported_by_a_file(monkeypatch):
    settings = quick("qmix", encoder="own_encoders:Dropping")
    trained = train("qmix", "toys:Signal", 2000, env_config={"actions": 2}, training=settings)
    assert trained.evaluate(episodes=200)["return_mean"] == 1
    method, path = trained.get_module().method, trained.save_to_path("checkpoint")
    assert method.target_actor.network.encoder.module[1].running_var.max() != 1
    assert load_policy(path).act(dict.fromkeys(["agent_0", "agent_1"], np.ones(2))) == {"agent_0": 1, "agent_1": 1}
    monkeypatch.delitem(sys.modules, "own_encoders")
    with pytest.raises(InputError, match="import own_encoders first"):
        load_policy(path)
    assert "own_encoders" not in sys.modules and load_policy(path, imports=True)


def test_the_board_encoder_is_a_convolution_and_a_game_of_turns_gets_it():
    actor = build("mappo", "classic/connect_four_v3", self_play=True).rounds.actors["player_0"]
    encoder, boards = actor.network.body.encoder, torch.randn(5, 6, 7, 2)
    kernel, bias = encoder.layer.weight_0.view(-1, 2, 4, 4), encoder.layer.bias.flatten()
    expected = torch.conv2d(boards.permute(0, 3, 1, 2), kernel, bias).relu().flatten(1)
    assert torch.allclose(encoder(boards.view(1, 5, -1)).features[0], expected, atol=1e-5)
