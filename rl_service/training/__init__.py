"""Rollout, replay, optimisation and evaluation. None of it needs Ray."""
