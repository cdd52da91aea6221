"""Whatever the public API is handed, it works or raises an OpqError."""

import contextlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import tiny_model

import opq_embed
from opq_embed import InputError, OpqError

WRONG = [
    None,
    True,
    -3,
    2.5,
    float("nan"),
    1j,
    "te\0xt",
    b"bytes",
    object(),
    Path("missing"),
    [3],
    [None],
    [[1], 2],
]
WRONG += [{3: 4}, {"a": "b"}, {"a": None}, {4}, np.zeros((2, 2)), np.array(4), np.array(["a", "b"]), int]


def try_each_argument(function, good):
    """`good` has the arguments that are required."""
    function(**good)
    escaped = []
    for name in inspect.signature(function).parameters:
        for wrong in WRONG:
            try:
                with contextlib.suppress(OpqError):
                    function(**good | {name: wrong})
            except Exception as error:
                escaped.append(f"{name}={wrong!r}: {error!r}")
    assert not escaped, "\n".join(escaped)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_compile_and_load(tiny):
    try_each_argument(
        opq_embed.compile, {"source": tiny / "tiny.onnx", "output": "out", "bits": 8, "check": False}
    )
    try_each_argument(opq_embed.load, {"directory": "out"})


def test_the_methods_of_a_model(tiny):
    model, x = opq_embed.load(tiny / "out put"), tiny_model.samples(2)
    try_each_argument(model.run, {"inputs": [x[0]]})
    try_each_argument(model.run_batch, {"inputs": [x]})


def test_the_methods_of_tensors():
    tensors = opq_embed.compile({"w": np.ones((2, 3))}, "out", check=False)
    for method, more in {"dequantize": {}, "row": {"row": 1}, "matvec": {"x": np.ones(3)}}.items():
        for suffix in ("", "_int"):
            try_each_argument(getattr(tensors, method + suffix), {"name": "w"} | more)


def test_the_quantizers():
    weights, paper = np.linspace(-1, 1, 6), opq_embed.OPQuantizer()
    try_each_argument(opq_embed.quantize, {"array": weights})
    try_each_argument(opq_embed.OPQuantizer, {})
    try_each_argument(paper.fitted_alpha, {"bits": 4})
    try_each_argument(paper.calibrate, {"weights": weights})
    try_each_argument(paper.quantize, {"weights": weights})
    try_each_argument(paper.dequantize, {"codes": [1]})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"pins": [3]}, "pins takes a list whose items are a Pin or text, not int"),
        (
            {"dimensions": {"time": "9"}},
            "a dict with a whole number for each name, not one with a value of type str",
        ),
        ({"stream": "no"}, "stream takes True or False, not str"),
    ],
)
def test_the_message_names_the_keyword_and_both_kinds(tiny, wrong, message):
    with pytest.raises(InputError, match=message):
        opq_embed.compile(tiny / "tiny.onnx", "out", **wrong)
