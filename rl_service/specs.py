"""An environment's agents, spaces and teams, under the name that users import."""

from rl_service.contract.specs import *  # noqa: F403
