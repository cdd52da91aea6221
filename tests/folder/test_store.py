import dataclasses
import io
import json
import pkgutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opq_embed.errors import InputError
from opq_embed.folder import store
from opq_embed.folder.contract import Step
from opq_embed.folder.schema import RECORDS, Record, stored_name
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Op
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv

TYPES = st.sampled_from(["uint8", "int16", "int32", "float32"])
PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | TYPES.flatmap(lambda name: arrays.from_dtype(np.dtype(name)))
    | st.sampled_from([Step("a", "f", 4), Encoding("int8", 0.1, -3), Window((3, 1))]),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=10,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "value.opq"


def forged(path, value, version=store.FORMAT_VERSION, array=b""):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("value.json", json.dumps({"format": version, "value": value}))
        archive.writestr("0.npy", array)
    return path


@given(PLAIN)
def test_values_come_back_with_their_types(path, value):
    store.save(path, value)
    assert repr(store.load(path)) == repr(value)


@given(arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back_bit_for_bit(path, array):
    store.save(path, array.T)
    loaded = store.load(path)
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())


def test_equal_values_give_equal_bytes_and_equal_arrays_are_stored_once(path):
    weights = np.arange(10000, dtype=np.float32).reshape(100, 100)
    store.save(path, [Conv(weights, weights[0]), weights])
    first = path.read_bytes()
    store.save(path, [Conv(np.asfortranarray(weights), weights[0].copy()), weights.copy()])
    assert path.read_bytes() == first
    assert len(first) < 1.1 * weights.nbytes


def operators(kind=Op):
    """Those that others derive from are abstract."""
    children = [each for each in kind.__subclasses__() if each.__module__.startswith("opq_embed.ops.")]
    return [leaf for child in children for leaf in operators(child)] or [kind]


def test_the_table_has_every_operator_and_field():
    for kind in {*operators(), *(pkgutil.resolve_name(record.path) for record in RECORDS.values())}:
        stored = RECORDS[stored_name(kind)].fields.values()
        assert sorted(stored) == sorted(field.name for field in dataclasses.fields(kind) if field.init), kind


def test_a_class_may_be_renamed_and_gain_attributes(path, monkeypatch):
    store.save(path, Encoding("int8", 0.5, 3))
    renamed = Record("folder.contract:Result", "type scale:offset zero_point:count")
    monkeypatch.setitem(RECORDS, "Encoding", renamed)
    assert vars(store.load(path)) == {"type": "int8", "offset": 0.5, "count": 3}
    monkeypatch.setitem(RECORDS, "Step", Record("folder.contract:Step", "layer kernel", macs=7))
    assert store.load(forged(path, {"Step": {"layer": "a", "kernel": "f"}})) == Step("a", "f", 7)


def test_another_version_is_refused(path):
    with pytest.raises(InputError, match=r"format version 99.*compile the model again"):
        store.load(forged(path, None, version=99))


def test_only_our_classes_are_built_and_nothing_is_unpickled(path):
    with pytest.raises(InputError, match="damaged"):
        store.load(forged(path, {"Popen": {"args": "true"}}))
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], object))
    with pytest.raises(InputError, match="allow_pickle=False"):
        store.load(forged(path, {"array": 0}, array=pickled.getvalue()))


def test_any_flipped_byte_is_refused_or_harmless(path):
    value = {"a": np.arange(3, dtype=np.int16), "b": Step("x", "f", 8)}
    store.save(path, value)
    good = path.read_bytes()
    for index in range(len(good)):
        path.write_bytes(good[:index] + bytes([good[index] ^ 0x55]) + good[index + 1 :])
        try:
            assert repr(store.load(path)) == repr(value)
        except InputError as error:
            assert str(path) in str(error)
