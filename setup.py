"""The package is described in pyproject.toml. This only gives the reason that pip's own refusal leaves out."""

import sys

from setuptools import setup

if sys.version_info >= (3, 15):
    sys.exit(
        "rl-service needs Python 3.14, because Ray has no build for a newer one yet. "
        "In a clone, `make install` provides it; elsewhere, `uv venv --python 3.14` does."
    )

setup()
