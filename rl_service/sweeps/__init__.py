"""Sweeps: seeds × grid and Optuna searches, as ordinary runs scheduled by Ray Tune."""
