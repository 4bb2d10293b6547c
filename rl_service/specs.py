"""An environment's agents, spaces, entities and teams, under the name that users import."""

from rl_service.contract.specs import *  # noqa: F403
