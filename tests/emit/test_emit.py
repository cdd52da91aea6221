"""Numbers and users' text survive being printed as C."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.emit.c_text import KEYWORDS, LINE_WIDTH, array_body, comment, identifier, literal


@given(st.text() | st.sampled_from(sorted(KEYWORDS)))
def test_any_text_gives_an_identifier(text):
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", identifier(text))
    assert identifier(text) not in KEYWORDS


@given(st.text() | st.text("*/?\\\n"))
def test_no_text_escapes_a_comment(text):
    assert not re.search(r"\*/|/\*|\?\?|[^ -~]|\\", comment(text))


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_floats_read_back_exactly(number):
    assert re.fullmatch(r"-?\d+(\.\d+|(\.\d+)?e[-+]\d+)f", literal(number))
    assert np.float32(literal(number)[:-1]) == np.float32(number)


@pytest.mark.parametrize("type", ["uint8", "uint16", "uint32", "int8", "int32"])
@pytest.mark.parametrize("count", [1, 16, 101])
def test_arrays_read_back_exactly(type, count):
    info = np.iinfo(type)
    values = np.random.default_rng(count).integers(info.min + 1, info.max, count, type)
    body = array_body(values)
    assert [int(item, 0) for item in body.split(",")[:-1]] == values.tolist()
    assert max(map(len, body.splitlines())) <= LINE_WIDTH
