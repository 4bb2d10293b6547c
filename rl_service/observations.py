"""Observations as networks read them, under the name that users import."""

from rl_service.contract.observations import *  # noqa: F403
