"""Twelve unlike outside tasks, on which the defaults are tuned and judged. docs/suite.md has the method."""
