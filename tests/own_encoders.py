"""Encoders as users write them."""

from torch import nn


class Dropping(nn.Sequential):
    def __init__(self, spec):
        super().__init__(nn.Linear(spec.observation_size, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.1))
        self[0].bias.requires_grad_(False)


class Summing(nn.Identity):
    def forward(self, observation):
        return observation.sum()
