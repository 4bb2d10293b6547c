"""Job files as people write them, and the one-line refusals of those that cannot run."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, cli, refusal

from rl_service.helpers.errors import InputError
from rl_service.jobs.files import load_job, parse_yaml, to_yaml
from rl_service.jobs.resolve import make_plan
from rl_service.policies import METHODS

JOB = """\
# Größe: a job with λ in a comment
algorithm: MASAC-LV
env: box-pushing
env_config: {target_probs: [0.2, 0.2, 0.2, 0.4]}
training:
  lambda2: .7
  actor_lr: 1e-3
steps: 400_000
evaluation: {every: 2e4}
"""
BOX = ("algorithm=masac_lv", "env=box_pushing")


def resolved(*arguments):
    return make_plan(load_job(arguments)).record


def test_names_and_numbers_are_read_as_written():
    Path("job.yaml").write_text(JOB, encoding="utf-8")
    job = resolved("job.yaml")
    assert (job["algorithm"], job["env"], job["steps"]) == ("masac_lv", "box_pushing", 400_000)
    assert (job["training"]["lambda2"], job["training"]["actor_lr"], job["evaluation"]["every"]) == (0.7, 1e-3, 20_000)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_files_as_windows_saves_them(encoding, newline):
    Path("clean.yaml").write_text(JOB, encoding="utf-8")
    Path("saved.yaml").write_text("\ufeff" * ("16" in encoding) + JOB, encoding=encoding, newline=newline)
    assert load_job(["saved.yaml"]) == load_job(["clean.yaml"])


def test_the_command_line_beats_the_file_which_beats_its_base_and_the_preset():
    Path("jobs").mkdir()
    Path("jobs/base.yaml").write_text(JOB + "preset: paper\nseed: 1\n", encoding="utf-8")
    Path("jobs/job.yaml").write_text("extends: base.yaml\nseed: 2\ntraining: {gamma: 0.5, tau: 0.5}\n")
    job = resolved("jobs/job.yaml", "training.tau=0.25")
    assert job["seed"] == 2
    assert [job["training"][key] for key in ("batch_size", "lambda2", "gamma", "tau")] == [1024, 0.7, 0.5, 0.25]


def test_the_papers_names_for_the_ablations():
    assert resolved("algorithm=MRRC-IRR", "env=Grid Predator-Prey")["algorithm"] == "mrrc_no_irr"


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("0123456789eE_.-+:#nul ~yλ"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab.: "), inner, max_size=3),
    max_leaves=8,
)


@given(values)
def test_what_is_written_reads_back(data):
    assert parse_yaml(to_yaml({"key": data}), "test") == {"key": data}


@given(st.text("ab:-[]{}&*!|>'\"%@`#,?< \n\t0", max_size=24))
def test_any_text_is_parsed_or_refused_in_one_line(text):
    try:
        parse_yaml(text, "test")
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*BOX, "training.lamda2=1"), "unknown key 'training.lamda2'; did you mean 'lambda2'?"),
        ((*BOX, "step=1"), "did you mean 'steps'?"),
        ((*BOX, "evaluation.episode=1"), "unknown key 'evaluation.episode'; did you mean 'episodes'?"),
        ((*BOX, "env_config.target_prob=1"), "did you mean 'target_probs'?"),
        ((*BOX, "seed=1", "seed=2"), "the key 'seed' is repeated"),
        ((*BOX, "training.gamma=1.5"), "training.gamma: should be less than or equal to 1 (got 1.5)"),
        ((*BOX, "training.gamma=.nan"), "training.gamma: should be a finite number"),
        ((*BOX, "training.gamma=0,9"), "training.gamma: should be a valid number"),
        ((*BOX, "steps=true"), "steps: should be a number"),
        ((*BOX, "steps=0"), "steps: should be greater than or equal to 1"),
        ((*BOX, "steps", "100"), "should be KEY=VALUE"),
        ((*BOX, "training=3"), "training: should be a valid dictionary"),
        ((*BOX, "seeds=3"), "use `rl-service sweep`"),
        ((*BOX, "training.replay_size=1e11"), "training.replay_size: replay would take"),
        ((*BOX, "training.replay_size=10"), "training.replay_size: 128 copies need at least"),
        ((*BOX, "resources.env_runners=1000"), "raise training.num_envs"),
        (("algorithm=mrrc", "env=box_pushing"), "mrrc needs discrete actions"),
        (("algorithm=qmx", "env=spread"), "did you mean 'qmix'?"),
        (("algorithm=qmix", "env=sprad"), "did you mean 'spread'?"),
        (("algorithm=qmix",), "env is missing"),
        (("nowhere.yaml",), "neither a file nor a bundled job"),
    ],
)
def test_bad_jobs_are_refused_and_leave_nothing_behind(arguments, message):
    assert message in refusal("train", *arguments)
    assert not list(Path().iterdir())


def test_cuda_is_refused_where_there_is_none(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for key in ("resources.gpus=1", "resources.device=cuda"):
        assert "no CUDA device" in refusal("train", *BOX, key)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "steps: 5\n", "line 10: the key 'steps' is repeated"),
        ("training:\n\tgamma: 1\n", "line 2"),
        ("", "should hold keys and values"),
        ("extends: job.yaml\n", "circle"),
        ("env: !!python/object/apply:os.getcwd []\n", "could not determine a constructor"),
        ("a: " + "[" * 5000, "depth"),
        ("a: &a [*a]\n", "levels of nesting"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
            "100,000 values",
        ),
        ("#" * 300_000, "larger than 256 kB"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(text, message):
    Path("job.yaml").write_text(text, encoding="utf-8")
    assert message in refusal("train", "job.yaml")


def test_the_default_replay_shrinks_to_fit_large_tasks():
    plan = make_plan(load_job(["algorithm=qmix", "env=spread", "env_config.agents=50"]))
    assert 1.9e9 < plan.replay_bytes <= 2e9


def test_list_names_everything_and_explains_each():
    assert all(name in cli("list").out for name in [*METHODS, "box_pushing", "demo_mrrc"])
    assert "Weight of the intrinsic reward" in cli("list", "MASAC-LV").out
    assert "env_config.target_probs" in cli("list", "box_pushing").out
    assert "resources.env_runners" in cli("list", "job").out
    assert "did you mean 'mrrc'?" in refusal("list", "mrcc")


@pytest.mark.parametrize(
    ("given", "on_the_way", "at_the_end"),
    [({}, 100, 200), ({"episodes": 300}, 300, 300), ({"episodes": 300, "periodic_episodes": 7}, 7, 300)],
)
def test_periodic_evaluation_may_be_smaller_than_the_test(given, on_the_way, at_the_end):
    built = build("vdn", "matrix_game", steps=100, evaluation=given)
    assert built.train()["evaluation"]["episodes"] == on_the_way
    assert built.evaluate(test=True)["episodes"] == at_the_end
