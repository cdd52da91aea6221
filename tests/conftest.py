"""Fixtures for what a user's machine may lack. A test skips without it, except in CI, where it fails."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_model
from hypothesis import HealthCheck, settings

import opq_embed
from opq_embed.target.board import find_board
from opq_embed.target.programs import MissingToolError
from opq_embed.target.runner import emulator
from opq_embed.target.toolchain import cross_compiler

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `mlperf-tiny/` and `corpus/`."""
    folder = os.environ.get("OPQ_EMBED_DATA")
    if not folder or not Path(folder).is_dir():
        lacking("OPQ_EMBED_DATA does not name a folder of models")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def need_board():
    """`need_board(name)` is the Board, once its compiler and QEMU are found. None, the host, stays None."""

    def need(name):
        if name is None:
            return None
        board = find_board(name)
        try:
            cross_compiler(board)
            emulator(board)
        except MissingToolError as error:
            lacking(str(error))
        return board

    return need


@pytest.fixture(scope="session")
def need_tool():
    """`need_tool("clang")` is the name, once the program is found on PATH."""

    def need(name):
        if not shutil.which(name):
            lacking(f"{name} is not installed")
        return name

    return need


@pytest.fixture
def as_if_large(monkeypatch):
    """Small models play safe by default, which would hide the search from a quick test."""
    monkeypatch.setattr("opq_embed.fit.policy.SMALL_WEIGHTS", 1)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with tiny.onnx, x.npy and, compiled from them at 4 bits, `out put`. Copy before changing."""
    folder = tmp_path_factory.mktemp("tiny")
    np.save(folder / "x.npy", tiny_model.samples())
    source = tiny_model.write(folder / "tiny.onnx")
    opq_embed.compile(source, folder / "out put", calibration=folder / "x.npy", bits=4, check=False)
    return folder
