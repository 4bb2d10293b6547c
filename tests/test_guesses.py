"""What is guessed about an outside environment is right, or refused with the cause."""

import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
import pytest
import torch
import user_envs
from gymnasium import spaces
from support import build, cli, refusal, succeeds, train
from tiny import small, small_overrides, untrained_run
from user_envs import Toy

from rl_service import InputError, load_policy
from rl_service.contract.observations import reader_for
from rl_service.contract.spaces import AgentCodec
from rl_service.contract.specs import TeamReward
from rl_service.envs import EnvMaker
from rl_service.jobs.files import load_job, to_yaml
from rl_service.jobs.resolve import make_plan

ARMIES = ("red_0", "red_1", "blue_0", "blue_1")


def teams_of(agents, reward, wanted=None, **attributes):
    def make():
        env = Toy(possible_agents=agents, **attributes)
        env.reward = lambda agent, actions: float(reward(agent, actions, env.t))
        return env

    return [list(team) for team in EnvMaker(make, {}, wanted or {})(1, 0).spec.teams.values()]


def own_action(agent, actions, t):
    return actions[agent]


def against_the_mean(agent, actions, t):
    return actions[agent] - np.mean(list(actions.values()))


def winner_takes_all(agent, actions, t):
    return t == 3 and agent == list(actions)[sum(actions.values()) % len(actions)]


class TestTeams:
    @pytest.mark.parametrize("reward", [own_action, lambda *_: -0.005, lambda *_: 0])
    def test_armies_are_apart_though_random_play_shows_no_fight(self, reward):
        assert teams_of(ARMIES, reward) == [["red_0", "red_1"], ["blue_0", "blue_1"]]
        assert teams_of(("red_0", "blue_0"), reward) == [["red_0"], ["blue_0"]]

    def test_the_job_the_metadata_or_a_shared_reward_makes_them_one(self):
        assert teams_of(ARMIES, own_action, {"all": ["*"]}) == [list(ARMIES)]
        assert teams_of(ARMIES, own_action, metadata={"teams": {"all": ["*"]}}) == [list(ARMIES)]
        assert teams_of(ARMIES, lambda agent, actions, t: actions["red_0"]) == [list(ARMIES)]

    @pytest.mark.parametrize("reward", [against_the_mean, winner_takes_all])
    @pytest.mark.parametrize("players", [3, 7])
    def test_each_player_of_a_constant_sum_game_is_a_team(self, reward, players):
        agents = tuple(f"player_{index}" for index in range(players))
        assert teams_of(agents, reward) == [[agent] for agent in agents]

    @pytest.mark.parametrize("agents", [("shop", "depot", "plant"), ("shop_0", "depot_0"), ("agent_0", "agent_1")])
    def test_partners_with_rewards_of_their_own_stay_together(self, agents):
        assert teams_of(agents, own_action) == [list(agents)]


class OneReward(user_envs.Tuples):
    def step(self, actions):
        observations, *_, info = super().step(actions)
        return observations, 1.0, self.t == 3, False, info


@pytest.mark.parametrize(("kind", "adapter", "paid"), [("mean", 2, 1), ("sum", 2, 1), ("sum", 1, 2)])
def test_a_gymnasium_scalar_reward_counts_once_but_in_format_1(kind, adapter, paid):
    env = EnvMaker(OneReward, team_reward=TeamReward(kind), adapter=adapter)(1, 0)
    env.reset()
    assert env.step(np.int64([[1, 1]])).team_reward.item() == paid


class TestCopies:
    class SharedClock(Toy):
        world: ClassVar = {}
        t = property(lambda self: self.world["t"], lambda self, value: self.world.update(t=value))

    class AndDeafToItsSeed(SharedClock):
        def observe(self, agent):
            return np.random.default_rng().random(2)

    class DrawsFromTorch(Toy):
        def reset(self, seed=None, options=None):
            torch.manual_seed(seed)
            return super().reset(seed)

        def observe(self, agent):
            return torch.rand(2).numpy()

    class Alternates(Toy):
        resets = 0

        def reset(self, seed=None, options=None):
            self.resets += 1
            self.length = 100 + self.resets % 2
            return super().reset(seed)

        def observe(self, agent):
            return np.float32([self.length, 0])

    @pytest.mark.parametrize("env", [SharedClock, AndDeafToItsSeed])
    def test_those_that_share_a_world_get_a_process_each(self, env):
        assert EnvMaker(env).resolved().survey.own_process
        with pytest.raises(InputError, match=r"cannot share a process: .*episode lengths"):
            EnvMaker(env, processes=0).resolved()

    @pytest.mark.parametrize("env", [user_envs.Noisy, user_envs.Sloppy, DrawsFromTorch, Alternates])
    def test_global_generators_ignored_seeds_and_counters_are_no_shared_world(self, env):
        assert not EnvMaker(env).resolved().survey.own_process

    def test_the_metadata_overrides_the_guess(self):
        assert (
            not EnvMaker(lambda: self.SharedClock(metadata={"independent_copies": True})).resolved().survey.own_process
        )

    def test_each_has_settings_of_its_own(self):
        config = {"plan": {"lengths": [2, 5]}}
        built = build("vdn", lambda plan: Toy(length=plan["lengths"].pop()), env_config=config, training=small("vdn"))
        assert built.evaluate()["episode_length"] == 5
        assert config == built.plan.live_record["env_config"] == {"plan": {"lengths": [2, 5]}}


def switched(flag=True, typed: bool | None = None, mode="auto", **others):
    return Toy()


class TestBooleans:
    def config(self, *words):
        plan = make_plan(load_job(["algorithm=vdn", *(f"env_config.{word}" for word in words)]) | {"env": switched})
        Path("job.yaml").write_text(to_yaml(plan.record))
        assert (
            make_plan(load_job(["job.yaml"]) | {"env": switched}).live_record["env_config"]
            == plan.live_record["env_config"]
        )
        return plan.live_record["env_config"]

    @pytest.mark.parametrize(("word", "meant"), [("no", False), ("Off", False), ("'false'", False), ("yes", True)])
    def test_a_boolean_parameter_gets_a_boolean(self, word, meant):
        assert self.config(f"flag={word}", f"typed={word}") == {"flag": meant, "typed": meant}

    def test_text_stays_text(self):
        assert self.config("mode=off", "country='NO'") == {"mode": "off", "country": "NO"}

    @pytest.mark.parametrize("word", ["unknown=no", "options.fog=off", "options=[on]", "mode=None"])
    def test_a_word_that_may_be_either_is_refused(self, word):
        with pytest.raises(InputError, match="would reach the environment as text; write"):
            self.config(word)


@pytest.mark.parametrize(("env", "same"), [("Rerun", True), ("Noisy", False)])
def test_check_and_the_result_say_when_every_episode_is_the_same(env, same):
    assert ("every seed began the same episode" in succeeds("check", f"user_envs:{env}")) == same
    said = succeeds("train", "algorithm=vdn", f"env=user_envs:{env}", "steps=32", *small_overrides("vdn"), "--out", "r")
    assert ("same_episodes" in json.loads(Path("r/result.json").read_text())["evaluation"]) == same
    assert ("played the same episodes" in said) == ("played the same episodes" in cli("report", "r").err) == same


def test_check_shows_each_guess():
    said = succeeds("check", "user_envs:Unequal", "env_config.continuous=no")
    for guess in ("the teams come from", "copies are independent", "per component", "continuous=no means False"):
        assert guess in said
    assert "the teams come from" not in succeeds("check", "user_envs:Toy", "teams.all.agents='*'")


@pytest.mark.parametrize("mask", [[0, 1, 1, 1], ([0, 1], [1, 1])])
def test_a_two_by_two_mask_allows_what_gymnasium_would_sample(mask):
    space = spaces.MultiDiscrete([2, 2], seed=0)
    codec = AgentCodec("a", user_envs.VECTOR, space)
    sampled = {tuple(space.sample(tuple(np.int8(mask).reshape(2, 2)))) for _ in range(50)}
    _, legal = codec.encode(np.zeros(2), {"action_mask": mask})
    assert {tuple(codec.actions.decode(action, 1)) for action in np.flatnonzero(legal)} == sampled == {(1, 0), (1, 1)}


def test_a_mask_to_add_to_logits_is_refused():
    with pytest.raises(InputError, match="no negative number"):
        AgentCodec("a", user_envs.VECTOR, spaces.Discrete(2)).encode(np.zeros(2), {"action_mask": [0, -np.inf]})


class TestImages:
    SPACE = spaces.Box(0, 255, (131, 67, 1), np.uint8)

    def test_every_pixel_is_read_and_a_flat_image_stays_flat(self):
        read = reader_for(self.SPACE)
        np.testing.assert_allclose(read(np.full(self.SPACE.shape, 51)), 0.2, rtol=1e-6)
        for row, column in ((130, 0), (0, 66), (130, 66), (129, 65)):
            image = np.zeros(self.SPACE.shape, np.uint8)
            image[row, column] = 255
            assert np.count_nonzero(read(image)) == 1 and not reader_for(self.SPACE, crop=True)(image).any()

    def test_a_cue_in_the_last_row_is_learned(self):
        class LastRow(Toy):
            length = 1
            observation_space = staticmethod(lambda agent: spaces.Box(0, 255, (65, 32), np.uint8))

            def observe(self, agent):
                self.cue = self.rng.integers(2) if self.t == 0 and agent == "a" else self.cue
                return np.outer(np.arange(65) == 64, [255 * self.cue] * 32).astype(np.uint8)

            def reward(self, agent, actions):
                return float(actions[agent] == self.cue)

        assert train("ippo", LastRow, 2048).evaluate()["return_mean"] == 1


class TestActing:
    def test_the_documented_loop_acts_for_the_living_only(self):
        policy, env = load_policy(untrained_run("vdn", "user_envs:Shifts")), user_envs.Shifts()
        observations, infos = env.reset(seed=0)
        while env.agents:  # it rejects an action for any other
            observations, *_, infos = env.step(policy.act(observations, infos, agents=env.agents))
        assert env.t == 5

    def test_nan_and_strangers_are_refused_and_scripted_agents_are_not(self):
        built = build("vdn", "user_envs:Duel", teams={"blue": {"script": "random"}})
        policy, seen = load_policy(built.save_to_path("saved")), dict.fromkeys(ARMIES[:3], np.zeros(2))
        assert list(policy.act(seen)) == ["red_0", "red_1"]
        with pytest.raises(InputError, match="agent 'red_1' is NaN"):
            policy.act(seen | {"red_1": np.array([0, np.nan])})
        with pytest.raises(InputError, match="no agent 'red1'; did you mean 'red_1'"):
            policy.act(seen | {"red1": np.zeros(2)})


def test_unbounded_observations_are_described_in_strict_json():
    succeeds("export", run := untrained_run("vdn", "user_envs:Toy"), "--out", "policy.onnx")
    (entry,) = onnx.load("policy.onnx").metadata_props
    team = json.loads(entry.value, parse_constant=pytest.fail)["teams"]["team"]
    assert team["observation_spaces"][0] == {"box": [None, None, [2], "float32"]}
    assert load_policy(run).actors["team"].spec.codecs["a"].observation_space == user_envs.VECTOR
    assert "no effect" in refusal("evaluate", run, "adapter=1")


@pytest.mark.parametrize(
    ("game", "count", "teams"),
    [
        ("boxing_v2", 2, [[0], [1]]),
        ("entombed_cooperative_v3", 2, [[0, 1]]),
        ("foozpong_v3", 4, [[0, 2], [1, 3]]),
        ("warlords_v3", 4, [[0], [1], [2], [3]]),
    ],
)
def test_ataris_teams_are_known_without_a_score(game, count, teams):
    players = ["first_0", "second_0", "third_0", "fourth_0"][:count]
    kind = type(
        "Game", (Toy,), {"__module__": "pettingzoo.atari.base", "metadata": {"name": game}, "possible_agents": players}
    )
    found = EnvMaker(kind, processes=0).resolved().teams
    assert [[players.index(player) for player in team] for team in found.values()] == teams
