"""Replay returns what was stored: consecutive rows of one copy, whatever the ring has been through."""

from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.settings import Sampling
from rl_service.training.replay import Replay

COPIES = 3


def fragment(first, steps):
    """Each row observes (its number, its copy). Copy c has episodes of c + 2 steps, and then a final row."""
    row, copy = torch.meshgrid(torch.arange(first, first + steps + 1), torch.arange(COPIES), indexing="ij")
    phase, flags = row % (copy + 3), torch.ones(1, steps + 1, COPIES, dtype=torch.bool)
    return Trajectory(
        observation=torch.stack([row, copy], -1)[None].float(),
        action_mask=flags[..., None],
        alive=flags,
        action=row[None],
        individual_reward=row[None].float(),
        state=torch.zeros(steps + 1, COPIES, 0),
        starts=phase == 0,
        team_reward=row.float(),
        terminated=phase == copy + 1,
        valid=phase != copy + 2,
        carry={"memory": row[None, ..., None].float()},
        extras={},
    )


def filled(capacity, lengths, compact=False):
    replay = Replay(fragment(0, 1), capacity * COPIES, COPIES, compact)
    for steps in lengths:
        replay.add(fragment(replay.written, steps))
    return replay


def sample(replay, sampling):
    places = replay.draw(sampling)
    return None if places is None else replay.batch(places, sampling)


lengths = st.lists(st.integers(1, 25), min_size=1, max_size=6)


@given(st.integers(8, 20), lengths, st.integers(1, 4), st.integers(0, 2), st.booleans())
def test_windows_are_consecutive_and_cover_all_that_is_kept(capacity, lengths, window, burn_in, compact):
    total, span = sum(lengths), window + burn_in
    batch = sample(filled(capacity, lengths, compact), Sampling(1500, window, burn_in))
    if total <= span:
        assert batch is None
        return
    row, copy = batch.observation[0].unbind(-1)
    assert row.dtype == torch.float32 and (row.diff(dim=0) == 1).all() and (copy == copy[0]).all()
    assert set(row[0].tolist()) == set(range(max(total - capacity, 0), total - span))
    assert all(torch.equal(row, same) for same in (batch.team_reward, batch.carry["memory"][0, ..., 0]))
    assert not batch.valid[:burn_in].any()
    assert torch.equal(batch.valid[burn_in:], (row % (copy + 3) != copy + 2)[burn_in:])


@given(st.integers(12, 20), lengths)
def test_whole_episodes_run_from_start_to_end(capacity, lengths):
    batch = sample(filled(capacity, [6, *lengths]), Sampling(50, whole_episodes=True))
    copy = batch.observation[0, 0, :, 1]
    assert batch.starts[0].all() and not batch.starts[1:].any()
    assert torch.equal(batch.now.valid.sum(0), copy.long() + 2)
    assert ((batch.terminated & batch.valid).sum(0) == 1).all()


def test_recent_batches_hold_only_the_newest_steps():
    batch = sample(filled(50, [80]), Sampling(500, newest_steps=4 * COPIES))
    assert set(batch.team_reward[0].tolist()) == {75, 76, 77, 78}


def test_a_step_whose_runner_was_replaced_is_not_learned_from():
    replay = filled(20, [1])
    replay.add(fragment(0, 1))
    assert not sample(replay, Sampling(20)).now.valid.any()


@given(st.integers(8, 20), lengths)
def test_state_restores_the_ring(capacity, lengths):
    replay, restored = filled(capacity, [2, *lengths]), filled(capacity, [])
    restored.set_state(replay.get_state())
    batches = []
    for own in (replay, restored):
        own.add(fragment(own.written, 3))
        torch.manual_seed(0)
        batches.append(sample(own, Sampling(64, 2)).arrays())
    torch.testing.assert_close(*batches)


@given(st.integers(1, 20), st.integers(1, 8), st.lists(st.tuples(st.integers(0, 25), st.booleans()), max_size=12))
def test_a_part_keeps_its_version_only_while_its_rows_are_the_same(capacity, most_parts, additions):
    replay, seen = filled(capacity, []), {}
    with patch.multiple("rl_service.training.replay", MOST_PARTS=most_parts, SMALLEST_PART_BYTES=1):
        for steps, replaced in additions:
            new = fragment(replay.written, steps)
            new.starts[0] |= replaced  # which changes the row before
            replay.add(new)
            parts = replay.parts("team")
            assert [row for part in parts for row in range(part["first"], part["end"])] == [*range(replay.filled)]
            assert len(parts) <= most_parts and sum(part["version"] is None for part in parts) <= 1
            for part in parts:
                if part["version"] is not None:
                    rows = {name: values.copy() for name, values in replay.rows(part["first"], part["end"]).items()}
                    np.testing.assert_equal(rows, seen.setdefault(repr(part), rows))
