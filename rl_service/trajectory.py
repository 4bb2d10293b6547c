"""What losses are given, under the name that users import."""

from rl_service.contract.trajectory import *  # noqa: F403
