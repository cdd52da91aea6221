"""The package list. pyproject.toml can search for packages or name them, but not both."""

from setuptools import find_packages, setup

DATA_FOLDERS = ["opq_embed.boards", "opq_embed.c_runtime", "opq_embed.templates"]  # see package-dir

setup(packages=[*find_packages(include=["opq_embed*"]), *DATA_FOLDERS])
