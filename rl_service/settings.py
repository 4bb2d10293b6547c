"""Typed settings, under the name that users import."""

from rl_service.helpers.settings import *  # noqa: F403
