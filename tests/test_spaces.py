import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rl_service import InputError
from rl_service.contract.spaces import AgentCodec

VECTOR, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
SPACES = st.recursive(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))
    | st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3))
    | st.builds(spaces.MultiBinary, st.integers(1, 4))
    | st.builds(spaces.Box, st.just(-2), st.just(3), st.lists(st.integers(1, 3), max_size=3).map(tuple)),
    lambda parts: (
        st.builds(spaces.Tuple, st.lists(parts, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("xyz"), parts, min_size=1))
    ),
    max_leaves=5,
)


@given(SPACES, st.integers(0, 99))
def test_observations_flatten_as_in_gymnasium(space, seed):
    space.seed(seed)
    value = space.sample()
    flat, _ = AgentCodec("a", space, THREE).encode(value, {})
    assert flat.dtype == np.float32
    np.testing.assert_array_equal(flat, spaces.flatten(space, value))


@pytest.mark.parametrize("layout", ["last", "first", "grey"])
def test_large_images_are_scaled_and_shrunk_as_by_pillow(layout):
    picture = np.random.default_rng(0).integers(
        256, size=(192, 48) if layout == "grey" else (192, 48, 3), dtype="uint8"
    )
    expected, seen = np.asarray(Image.fromarray(picture).reduce(3)) / 255, picture
    if layout == "first":
        seen = picture.transpose(2, 0, 1)
    codec = AgentCodec("a", spaces.Box(0, 255, seen.shape, np.uint8), THREE)
    assert codec.image_shape == (64, 16, 1 if layout == "grey" else 3)
    np.testing.assert_allclose(codec.encode(seen, {})[0], expected.ravel(), atol=1 / 255)


@pytest.mark.parametrize("mask", [([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [[0, 0, 0], [1, 0, 1]]])
def test_multi_discrete_masks(mask):
    codec = AgentCodec("a", VECTOR, spaces.MultiDiscrete([2, 3], start=[10, 20]))
    _, legal = codec.encode(np.zeros(2), {"action_mask": mask})
    assert [codec.actions.decode(action, 1).tolist() for action in np.flatnonzero(legal)] == [[11, 20], [11, 22]]


def test_a_mask_may_be_left_out_of_the_observation_space():
    flat, legal = AgentCodec("a", VECTOR, THREE).encode({"observation": [1, 0], "action_mask": [0, 1, 0]}, {})
    assert (flat.tolist(), legal.tolist()) == ([1, 0], [False, True, False])


@pytest.mark.parametrize(
    ("space", "value", "info"),
    [(VECTOR, 1.0, {}), (THREE, -1, {}), (spaces.Dict(x=THREE), {}, {}), (THREE, 0, {"action_mask": [1, 1]})],
)
def test_values_that_do_not_fit_name_the_agent(space, value, info):
    with pytest.raises(InputError, match="agent 'scout'"):
        AgentCodec("scout", space, THREE).encode(value, info)
