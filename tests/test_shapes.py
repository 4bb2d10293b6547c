"""Every shape of action, observation and turn order."""

import numpy as np
import onnxruntime
import pytest
import shapes
import torch
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from support import build, refusal, succeeds, train
from test_contract import ANY_SCALE, quick
from tiny import small
from torch import distributions
from user_envs import Toy

from rl_service import InputError, load_policy
from rl_service.contract.actions import ActionCodec, Layout
from rl_service.contract.observations import reader_for
from rl_service.envs import EnvMaker
from rl_service.jobs.resolve import make_plan
from rl_service.policies import METHODS, method_class
from rl_service.policies.maths.distributions import policy_over
from rl_service.policies.maths.influence import kl_to_mixture
from rl_service.saved.export import export_onnx
from rl_service.training.tape.lowering import LOWERINGS

HERE = {"resources": {"env_processes": 0}, "teams": {"team": {"agents": "*"}}}
ENVS = {"factored": "shapes:Panel", "hybrid": "shapes:ChoiceAndAmount"}
FITS = [(name, env) for name in METHODS for kind, env in ENVS.items() if kind in method_class(name).action_kinds]


def share_learned(algorithm, env, steps=3000, **job):
    """Of the way from random play to 4."""
    settings = quick(algorithm, standardise_rewards=True, alpha=0.01, steps_per_update=12, tau=0.2)
    trained = train(algorithm, env, steps, training=settings, **job)
    scores = trained.evaluate(episodes=40, test=True)
    trained.stop()
    return (scores["return_mean"] - scores["random_return_mean"]) / (4 - scores["random_return_mean"])


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize(("algorithm", "env"), FITS)
def test_factored_and_hybrid_actions_are_learned(algorithm, env):
    assert share_learned(algorithm, env, **HERE) > 0.6


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("masac_lv", "Lamps"), ("mappo", "Toggles"), ("qmix", "Crowd"), ("mrrc", "Keyed"), ("mappo", "OneWorld")],
)
def test_other_shapes_are_learned(algorithm, env):
    assert (
        share_learned(algorithm, f"shapes:{env}", resources={"env_processes": "auto" if env == "OneWorld" else 0}) > 0.8
    )


@pytest.mark.parametrize(("algorithm", "env"), [FITS[index] for index in range(0, len(FITS), 3)])
def test_tapes_change_no_answer(algorithm, env, monkeypatch):
    for op in list(LOWERINGS):
        monkeypatch.delitem(LOWERINGS, op)
    job = {"training": small(algorithm), "teams": HERE["teams"]}
    taped, plain = (train(algorithm, env, 64, resources={"tapes": tapes}, **job) for tapes in (True, False))
    np.testing.assert_equal(taped.get_weights(), plain.get_weights())


def test_a_space_that_an_algorithm_cannot_take_names_those_that_can():
    message = refusal("train", "algorithm=mrrc", "env=shapes:ChoiceAndAmount")
    assert "hybrid" in message and "masac_lv" in message and "mappo" in message and "qmix" not in message


def test_outputs_grow_with_the_knobs_and_not_with_their_combinations():
    def layout(knobs, **job):
        def make():
            return shapes.Lamps(does=spaces.MultiDiscrete([4] * knobs), mark=lambda *_: 0)

        return make_plan({"algorithm": "qmix", "env": make} | job).stage.spec.everyone.actions

    assert [layout(2), layout(40), layout(3, joint_actions=64)] == [(1, 16, 0), (40, 4, 0), (1, 64, 0)]


def test_a_mask_for_each_combination_makes_the_choices_one():
    legal = np.arange(243) % 2
    plan = make_plan({"algorithm": "qmix", "env": lambda: shapes.Panel(info=lambda agent: {"action_mask": legal})})
    assert plan.record["joint_actions"] == 4096 and plan.stage.spec.everyone.actions == (1, 243, 0)


def test_a_hybrid_policy_agrees_with_torchs_distributions():
    layout, action = Layout(2, 3, 2), torch.tensor([[[2, 0, 0.3, -0.7]]])
    parameters = [(torch.randn(1, 1, 8), torch.rand(1, 1, 2) + 0.5) for _ in range(2)]
    first, second = (policy_over(layout, *pair, torch.ones(1, 1, 8, dtype=torch.bool)) for pair in parameters)
    theirs = [
        (
            distributions.Categorical(logits=centre[..., :6].view(2, 3)),
            distributions.Normal(centre[0, 0, 6:], scale[0, 0]),
        )
        for centre, scale in parameters
    ]
    log_prob = sum(part.log_prob(value).sum() for part, value in zip(theirs[0], action[0, 0].chunk(2), strict=True))
    assert first.log_prob(action).item() == pytest.approx(log_prob.item(), rel=1e-5)
    assert first.entropy().item() == pytest.approx(sum(part.entropy().sum() for part in theirs[0]).item(), rel=1e-5)
    divergence = sum(distributions.kl_divergence(*pair).sum() for pair in zip(*theirs, strict=True)).item()
    assert first.kl(second).item() == pytest.approx(divergence, rel=1e-5)
    mixture = policy_over(
        layout, *(values[:, None] for values in parameters[1]), torch.ones(1, 1, 1, 8, dtype=torch.bool)
    )
    assert kl_to_mixture(first, mixture).item() == pytest.approx(divergence, rel=1e-4)


def nested(leaves, most):
    def containers(parts):
        keyed = st.dictionaries(st.sampled_from("xyz"), parts, min_size=1)
        return st.builds(spaces.Tuple, st.lists(parts, min_size=1, max_size=3)) | st.builds(spaces.Dict, keyed)

    return st.recursive(leaves, containers, max_leaves=most)


LEAVES = (
    st.builds(spaces.Discrete, st.integers(2, 5), start=st.integers(-3, 3))
    | st.builds(spaces.MultiDiscrete, st.lists(st.integers(2, 4), min_size=1, max_size=3))
    | st.builds(spaces.MultiBinary, st.integers(1, 4))
    | st.builds(spaces.Box, st.just(-2), st.just(3), st.lists(st.integers(1, 3), max_size=2).map(tuple))
)
SEEN = nested(LEAVES | st.builds(spaces.Sequence, LEAVES, stack=st.booleans()), 3)


def drawn_mask(space, rng):
    """As the space's `sample` takes it, with the first or the last option of each choice forbidden."""
    match space:
        case spaces.Tuple():
            return tuple(drawn_mask(part, rng) for part in space)
        case spaces.Dict():
            return {key: drawn_mask(part, rng) for key, part in space.items()}
        case spaces.MultiDiscrete():
            return tuple(drawn_mask(spaces.Discrete(count), rng) for count in space.nvec)
        case spaces.Discrete():
            return np.int8(np.arange(space.n) != rng.integers(2) * (space.n - 1))
        case spaces.MultiBinary():
            return rng.integers(3, size=space.shape, dtype=np.int8)


def obeys(space, mask, action):
    match space:
        case spaces.Tuple():
            return all(map(obeys, space, mask, action, strict=True))
        case spaces.Dict():
            return all(obeys(space[key], mask[key], action[key]) for key in space)
        case spaces.MultiDiscrete():
            return all(part[choice] for part, choice in zip(mask, action, strict=True))
        case spaces.Discrete():
            return mask[action - space.start]
    return mask is None or ((mask == 2) | (mask == action)).all()


def numbers(action):
    parts = action.values() if isinstance(action, dict) else action if isinstance(action, tuple) else None
    return np.ravel(action) if parts is None else np.concatenate([numbers(part) for part in parts])


class Anything(Toy):
    """It fails on an action that is outside its space, or that its mask forbade."""

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.does[agent]

    def observe(self, agent):
        self.seen.seed(int(self.rng.integers(1000)))
        return self.seen.sample()

    def info(self, agent):
        self.masks = getattr(self, "masks", {}) | {agent: drawn_mask(self.does[agent], self.rng)}
        return {"action_mask": self.masks[agent]}

    def legal(self, agent, action):
        return obeys(self.does[agent], self.masks[agent], action)


@settings(max_examples=5, phases=[Phase.generate])  # shrinking would take many minutes
@given(SEEN, nested(LEAVES, 4), st.none() | nested(LEAVES, 2), st.sampled_from([0, 32]), st.data())
def test_training_saving_and_onnx_give_legal_and_equal_actions(seen, does, other, joint, data):
    def make():
        return Anything(seen=seen, does={"a": does, "b": does if other is None else other})

    job = HERE | {"joint_actions": joint}
    kind = EnvMaker(make, joint_actions=joint, processes=0)(1, 0).spec.everyone.actions.kind
    algorithm = data.draw(st.sampled_from([name for name in METHODS if kind in method_class(name).action_kinds]))
    trained = train(algorithm, make, 32, training=small(algorithm, **ANY_SCALE, recurrent=False), **job)
    live, saved = trained.team_policy(), load_policy(trained.save_to_path("checkpoint"))
    (team,) = export_onnx(saved, "policy.onnx")["teams"].values()
    session, spec, env = onnxruntime.InferenceSession("policy.onnx"), saved.actors["team"].spec, make()
    feed = {given.name: np.zeros((1, *given.shape[1:]), np.float32) for given in session.get_inputs()}
    observations, infos = env.reset(seed=0)
    while env.agents:
        actions = saved.act(observations, infos)
        np.testing.assert_equal(live.act(observations, infos), actions)
        feed["observation"], feed["action_mask"] = (part[None] for part in spec.encode(observations, infos))
        outputs = dict(zip(team["outputs"], session.run(team["outputs"], feed), strict=True))
        feed |= {name: outputs[following] for name, following in team["state"].items()}
        for slot, action in enumerate(map(numbers, actions.values())):
            np.testing.assert_allclose(np.ravel(outputs["action"][0, slot])[: len(action)], action, atol=1e-4)
        if other is None and isinstance(does, spaces.Tuple | spaces.Dict):
            parts = {path: outputs[f"action{path}"][0, 0] for path in ActionCodec("a", does).leaves}
            assert [part.shape for part in parts.values()] == [
                leaf.shape for leaf in ActionCodec("a", does).leaves.values()
            ]
            np.testing.assert_allclose(numbers(parts), numbers(actions["a"]), atol=1e-4)
        observations, _, _, _, infos = env.step(actions)


def test_a_sequence_is_read_whole_however_long():
    read = reader_for(spaces.Sequence(spaces.Box(0, 99, (1,))))
    assert not read(()).any() and read(([4], [2]))[:8].tolist() == [2, 3, 2, 4, 1, 4, 1, 2]
    assert read([[item] for item in range(99)])[:4].tolist() == [99, 49, 0, 98]


def test_critics_see_a_state_for_each_agent():
    rows = train("mappo", "shapes:StatePerAgent", 16, training=small("mappo")).rounds.sample.fragments["team"]
    living = rows.alive[0] & rows.valid
    assert rows.state[living].equal(torch.cat(list(rows.observation), -1)[living]) and not rows.alive[1][living].all()


def test_images_travel_and_are_stored_as_bytes():
    seen = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    trained = train(
        "vdn",
        lambda: shapes.Lamps(seen=seen, shown=lambda lit: np.full(seen.shape, 99 * lit, np.uint8)),
        32,
        training=small("vdn"),
    )
    stored = trained.get_state()["learner"]["team"]["replay"]["rows"]["observation"]
    assert stored.dtype == np.uint8 and set(np.unique(stored)) == {0, 99, 198}


class TestTurns:
    @pytest.mark.parametrize("algorithm", ["vdn", "mrrc", "masac_lv"])
    def test_partners_learn(self, algorithm):
        trained = train(
            algorithm, "shapes:Alternating", 5000, training=quick(algorithm, standardise_rewards=True, alpha=0.01)
        )
        assert list(trained.plan.learning) == ["team"] and trained.evaluate(episodes=50)["return_mean"] > 5.5

    def test_a_step_runs_from_a_players_turn_to_its_next(self):
        settings = small("mappo", rollout_length=5, window=1, stagger=False)
        built = build("mappo", "shapes:Alternating", env_config={"rivals": True}, training=settings)
        steps = {"first": [], "second": []}
        for _ in range(7):
            built.training_step()
            for team, rows in built.rounds.sample.fragments.items():
                turn, right = rows.observation[0, :, 0, 3], rows.observation[0, :, 0].gather(1, rows.action[0, :, :1])
                for t in rows.now.valid[:, 0].nonzero().flatten():
                    flags = rows.starts[t, 0].item(), rows.terminated[t, 0].item()
                    steps[team].append(
                        (turn[t].item(), turn[t + 1].item(), *flags, right[t].item(), rows.team_reward[t, 0].item())
                    )
        first, second = (list(zip(*steps[team][:12], strict=True)) for team in steps)
        assert (first[0], first[1], second[0], second[1]) == (
            (0, 2, 4) * 4,
            (2, 4, 0) * 4,
            (1, 3, 5) * 4,
            (3, 5, 0) * 4,
        )
        assert first[2] == second[2] == (True, False, False) * 4 and first[3] == second[3] == (False, False, True) * 4
        assert np.array_equal(first[5], np.subtract(first[4], second[4]))
        assert np.array_equal(second[5], second[4] - np.roll(first[4], -1) * ~np.array(second[3]))

    @pytest.mark.parametrize("algorithm", ["mappo", "qmix"])
    def test_a_rival_learns_and_its_saved_policy_plays_turn_by_turn(self, algorithm):
        job = {"env_config": {"rivals": True}, "teams": {"first": {"script": "random"}}}
        trained = train(algorithm, "shapes:Alternating", 6000, training=quick(algorithm, recurrent=True), **job)
        policy, env = load_policy(trained.save_to_path("checkpoint")), shapes.Alternating(rivals=True)
        env.reset(seed=0)
        for agent in env.agent_iter(6):
            action = policy.act({agent: env.observe(agent)})[agent] if agent in policy.agents else 0
            assert agent == "first" or action == env.lit
            env.step(action)


class Relay(MultiAgentEnv):
    """RLlib's way of taking turns: only the next mover is given an observation."""

    def __init__(self, config):
        super().__init__()
        self.length, self.agents = config["length"], ["a", "b"]
        self.observation_spaces, self.action_spaces = (
            dict.fromkeys(self.agents, own) for own in (shapes.LAMPS, shapes.THREE)
        )

    def reset(self, *, seed=None, options=None):
        self.t, self.rng = 0, np.random.default_rng(seed)
        return self.next_turn(), {}

    def next_turn(self):
        self.lit = self.rng.integers(3)
        return {self.agents[self.t % 2]: shapes.lamp(self.lit)}

    def step(self, actions):
        rewards = dict.fromkeys(self.agents, float(actions[self.agents[self.t % 2]] == self.lit))
        self.t += 1
        return self.next_turn(), rewards, {"__all__": self.t == self.length}, {"__all__": False}, {}


def test_rllibs_own_kind_of_environment_trains():
    assert make_plan({"algorithm": "vdn", "env": Relay, "env_config": {"length": 4}}).stage.spec.turns
    assert share_learned("mappo", Relay, env_config={"length": 4}) > 0.8


def test_a_task_without_end_is_cut_into_episodes():
    job = {"algorithm": "vdn", "env": "user_envs:Toy", "env_config": {"length": None}, **HERE}
    assert make_plan(job).record["episode_limit"] == 1000
    assert make_plan(job | {"env_config": {"length": 1500}}).record["episode_limit"] is None


class TestVMAS:
    def test_a_scenario_trains_by_name_and_evaluation_leaves_its_randomness_alone(self):
        def weights(evaluating):
            built = build("masac_lv", "vmas/navigation", env_config={"max_steps": 5}, training=small("masac_lv"))
            for _ in range(3):
                built.training_step()
                assert not evaluating or built.evaluate(episodes=2)["episode_length"] == 5
            return built.get_weights()

        np.testing.assert_equal(weights(False), weights(True))

    def test_steps_are_those_of_vmas_itself(self):
        import vmas

        ours = EnvMaker("vmas/balance", {"continuous_actions": False, "max_steps": 3})(4, 1)
        first = ours.reset().observation.copy()
        theirs = vmas.make_env(
            "balance", 4, continuous_actions=False, seed=int(np.random.default_rng(1).integers(2**31))
        )
        np.testing.assert_array_equal(torch.stack(theirs.reset(), 1), first)
        for actions in np.random.default_rng(0).integers(9, size=(3, 4, 3)):
            out, (observations, rewards, *_) = ours.step(actions), theirs.step(list(torch.tensor(actions.T)))
            np.testing.assert_array_equal(
                (out.observation[..., 0], out.individual_reward),
                (torch.stack(observations, 1)[..., 0], torch.stack(rewards, 1)),
            )
        assert out.truncated.all() and not ours.step(actions).elapsed.any()

    def test_a_built_environment_is_refused_with_the_way_to_name_it(self):
        import vmas

        with pytest.raises(InputError, match="vmas/NAME"):
            EnvMaker(lambda: vmas.make_env("balance", 2)).resolved()
        assert "did you mean 'navigation'" in refusal("check", "vmas/navigaton")


def test_check_forecasts_a_run():
    said = succeeds("check", "shapes:Alternating", "algorithm=qmix", "steps=1e9")
    assert all(words in said for words in ("take turns", "for one copy", "1,000,000,000 steps of qmix", " hours and "))
