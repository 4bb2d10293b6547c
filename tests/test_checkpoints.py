"""Checkpoints write only the replay that is new, and are whole wherever the writing stops."""

import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from pyarrow import fs
from support import final_state, refusal, succeeds, train
from tiny import small

from rl_service.runs.checkpoints import Checkpoints
from rl_service.saved.checkpoint import read_checkpoint, write_checkpoint
from rl_service.storage.remote import RemoteWorkspace

# A ring of 160 rows in 8 parts, which gains 16 rows between checkpoints.
SETTINGS = small("vdn", replay_size=320, schedule_steps=800)
ANY_PACE = ("train", "algorithm=vdn", "env=spread", f"training={SETTINGS}", "evaluation.episodes=1")
JOB = (*ANY_PACE, "evaluation.every=32")
PARTS = 8


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("rl_service.training.replay.SMALLEST_PART_BYTES", 1)
    monkeypatch.setattr("rl_service.training.replay.MOST_PARTS", PARTS)
    monkeypatch.setattr("rl_service.runs.tracking.Tracker._sync", lambda *_: None)


def part_sizes(run="run"):
    return {path.name: path.stat().st_size for path in Path(run, "checkpoints/replay").glob("*")}


def after_each(monkeypatch, owner, names, hook):
    def hooked(method):
        return lambda *arguments, **keywords: (method(*arguments, **keywords), hook())[0]

    for name in names:
        monkeypatch.setattr(owner, name, hooked(getattr(owner, name)))


def assert_whole(run):
    """Both checkpoints, where there are two."""
    shutil.rmtree("scratch", ignore_errors=True)
    copy = Checkpoints(Path(shutil.copytree(Path(run, "checkpoints"), "scratch")))
    for path in reversed(copy.paths()):
        written = copy.load()["algorithm"]["learner"]["team"]["replay"]["written"]
        assert sum(len(rows["valid"]) for _, rows in copy.load_replay()) == min(written, 160)
        path.unlink()


def test_arrays_come_back_whatever_their_layout():
    cube = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    arrays = [cube, cube.T, cube[:, 1:], cube[0, 0, ::2], cube[..., :0], cube[0, :, ::2] > 2, np.array(3), np.int8(1)]
    write_checkpoint(Path("a.npz"), {"arrays": arrays})
    for stored, array in zip(read_checkpoint(Path("a.npz"))["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(stored, array, strict=True)
    with pytest.raises(TypeError):
        write_checkpoint(Path("a.npz"), {"object": object()})


def test_only_new_rows_are_written_and_the_disk_holds_little_more_than_the_ring(monkeypatch):
    seen = [{}]
    after_each(monkeypatch, Checkpoints, ["save"], lambda: seen.append(part_sizes()))
    succeeds(*JOB, "steps=400", "--out", "run")
    succeeds(*JOB, "steps=800", "--out", "run")
    ring = PARTS * max(seen[-1].values())
    assert len(seen) > 20
    for before, after in pairwise(seen):
        assert 0 < sum(size for name, size in after.items() if name not in before) <= ring / 4
        assert ring * 1.25 >= sum(after.values())


@pytest.mark.parametrize("every", [32, 400], ids=["a little new", "all new"])
def test_the_parts_add_up_to_the_ring_after_it_has_wrapped(every):
    for steps in (200, 500, 800):
        succeeds(*ANY_PACE, f"evaluation.every={every}", f"steps={steps}", "--out", "run")
    stored = final_state("run")["learner"]["team"]["replay"]
    unbroken = train("vdn", "spread", 800, training=SETTINGS)
    replay = unbroken.rounds.learners.members[0].trainers["team"].replay
    assert stored["written"] == replay.written > 2 * replay.capacity
    for first in range(0, 160, 20):
        np.testing.assert_equal(stored[first], replay.rows(first, first + 20))


def test_a_kill_at_any_file_operation_resumes_exactly(monkeypatch):
    succeeds(*JOB, "steps=420", "--out", "whole")
    succeeds(*JOB, "steps=350", "--out", "run")
    left = {}

    def note():  # what SIGKILL would leave now
        if (files := frozenset(Path("run/checkpoints").rglob("*"))) not in left:
            left[files] = shutil.copytree("run", f"killed-{len(left)}", ignore=shutil.ignore_patterns(".l*"))

    with monkeypatch.context() as watching:
        after_each(watching, Path, ["replace", "unlink"], note)
        after_each(watching, os, ["fsync"], note)
        succeeds(*JOB, "steps=380", "--out", "run")
    assert len(left) > 6
    for run in left.values():
        assert_whole(run)
        assert "from step" in succeeds(*JOB, "steps=420", "--out", run)
        np.testing.assert_equal(final_state(run)["learner"], final_state("whole")["learner"])
        assert len(part_sizes(run)) == len(part_sizes("whole"))  # what the kill left is cleared away


def test_a_store_holds_whole_checkpoints_after_every_upload_and_deletion(monkeypatch, tmp_path):
    class Store:
        from_uri = staticmethod(lambda uri: (fs.LocalFileSystem(), str(tmp_path / "bucket")))

    def without_times(workspace):  # as on a disk whose clock is coarse
        return {name: (0, hash((workspace.path / name).read_bytes())) for name in local_files(workspace)}

    local_files = RemoteWorkspace._local_files
    monkeypatch.setattr(fs, "FileSystem", Store)
    monkeypatch.setattr(RemoteWorkspace, "_local_files", without_times)
    succeeds(*JOB, "steps=330", "--out", "store://bucket")
    after_each(monkeypatch, RemoteWorkspace, ["_send", "_delete"], lambda: assert_whole("bucket"))
    assert "from step" in succeeds(*JOB, "steps=420", "--out", "store://bucket")
    succeeds(*JOB, "steps=420", "--out", "run")
    np.testing.assert_equal(final_state("bucket")["learner"], final_state("run")["learner"])
    assert len(part_sizes("bucket")) == len(part_sizes("run"))


@pytest.mark.parametrize("damage", ["changed", "missing", "swapped"])
def test_a_damaged_part_is_named_with_the_way_out(damage):
    succeeds(*JOB, "steps=200", "--out", "run")
    checkpoints = Checkpoints(Path("run/checkpoints"))
    (older, newest), (shared, other, *_, own) = checkpoints.paths(), checkpoints.load()["replay"]

    def refused_after_damage_to(name):
        data = (path := checkpoints.replay / name).read_bytes()
        path.unlink()
        if damage == "changed":
            path.write_bytes(data[: len(data) // 2] + b"?" * 99 + data[len(data) // 2 + 99 :])
        elif damage == "swapped":
            shutil.copy(checkpoints.replay / other, path)
        message = refusal(*JOB, "steps=400", "--out", "run")
        assert str(path) in message
        return message

    assert f"delete {newest} to resume from step {int(older.stem)}" in refused_after_damage_to(own)
    assert Path("run/result.json").exists()
    newest.unlink()
    assert f"from step {int(older.stem)}" in succeeds(*JOB, "steps=250", "--out", "run")
    assert "delete {} and {} to start again".format(*checkpoints.paths()) in refused_after_damage_to(shared)


def test_no_part_is_deleted_while_a_checkpoint_cannot_be_read():
    succeeds(*JOB, "steps=200", "--out", "run")
    checkpoints, before = Checkpoints(Path("run/checkpoints")), part_sizes()
    checkpoints.paths()[-1].write_text("unreadable for now")
    checkpoints.save(999, {}, [], dict)
    assert part_sizes() == before


def test_a_users_file_among_the_parts_is_left_alone():
    succeeds(*JOB, "steps=40", "--out", "run")
    Path("run/checkpoints/replay/mine.npz").write_text("mine")
    succeeds(*JOB, "steps=80", "resources.lean_checkpoints=true", "--out", "run")
    assert [*part_sizes()] == ["mine.npz"]
