"""A supply chain in the units that its managers use: stock in thousands of items, and money in dollars."""

import math

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STAGES = ["shop", "warehouse", "factory"]  # each orders from the next; the factory makes whatever it orders
WEEKS, LEAD_TIME = 104, 2
MEAN_DEMAND, SEASONAL_SWING, DEMAND_NOISE = 2000.0, 600.0, 400.0
MARGIN = 3.0  # dollars for each item sold. Demand that finds no stock is lost
HOLDING_COSTS = [0.30, 0.20, 0.10]  # dollars for each item kept for a week
LARGEST_ORDER, LOT, STORAGE = 6000.0, 500.0, 20_000.0


class Inventory(ParallelEnv):
    """Each stage is paid a third of the margin, less its own holding costs.

    A stage sees its stock, its two shipments on the way, what was last asked of it, and the week. With `lots`, it
    orders a whole number of lots, and a mask forbids orders that its storage could not take.
    """

    def __init__(self, lots: bool = False) -> None:
        self.metadata, self.possible_agents, self.lots = {"name": "inventory"}, STAGES, lots
        self.orders = np.arange(0, LARGEST_ORDER + 1, LOT)
        self.seen = spaces.Box(0, np.inf, (LEAD_TIME + 3,))
        self.does = spaces.Discrete(len(self.orders)) if lots else spaces.Box(0, LARGEST_ORDER, (1,))

    def observation_space(self, agent: str) -> spaces.Space:
        return self.seen

    def action_space(self, agent: str) -> spaces.Space:
        return self.does

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.rng, self.agents, self.week = np.random.default_rng(seed), STAGES, 0
        self.stock, self.asked = [MEAN_DEMAND] * 3, [MEAN_DEMAND] * 3
        self.on_the_way = [[MEAN_DEMAND] * LEAD_TIME for _ in STAGES]
        return self._show({})

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        orders = [LOT * actions[stage] if self.lots else float(actions[stage][0]) for stage in STAGES]
        season = SEASONAL_SWING * math.sin(2 * math.pi * self.week / 52)
        demand = max(self.rng.normal(MEAN_DEMAND + season, DEMAND_NOISE), 1)
        self.asked, sent = [demand, *orders[:-1]], []
        for stage, asked in enumerate(self.asked):
            available = self.stock[stage] + self.on_the_way[stage].pop(0)
            sent.append(min(asked, available))
            self.stock[stage] = available - sent[-1]
        for shipments, amount in zip(self.on_the_way, [*sent[1:], orders[-1]], strict=True):
            shipments.append(amount)
        self.week += 1
        costs = zip(STAGES, HOLDING_COSTS, self.stock, strict=True)
        rewards = {stage: MARGIN * sent[0] / 3 - cost * stock for stage, cost, stock in costs}
        over = self.week == WEEKS
        self.agents = [] if over else STAGES
        observations, infos = self._show({"demand_met": sent[0] / demand})
        return observations, rewards, dict.fromkeys(STAGES, False), dict.fromkeys(STAGES, over), infos

    def _show(self, figures: dict) -> tuple[dict, dict]:
        observations, infos = {}, {}
        for stage, stock, shipments, asked in zip(STAGES, self.stock, self.on_the_way, self.asked, strict=True):
            observations[stage] = np.array([stock, *shipments, asked, self.week], np.float32)
            room = max(STORAGE - stock - sum(shipments), 0)
            infos[stage] = figures | {"action_mask": self.orders <= room} if self.lots else figures
        return observations, infos
