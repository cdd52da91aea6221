"""Opening .npy, .npz and .safetensors files, good and bad."""

import contextlib
import io
import json
import struct
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opq_embed.cli import main
from opq_embed.errors import InputError
from opq_embed.readers import arrays
from opq_embed.readers.tensors import read_tensors

WEIGHTS = np.arange(24, dtype=np.float32).reshape(4, 6) / 4


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def zipped(entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def npy_header(shape):
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )


def safetensors_file(dtype, data):
    header = json.dumps(
        {"w": {"dtype": dtype, "shape": [len(data)], "data_offsets": [0, len(data)]}}
    ).encode()
    return struct.pack("<Q", len(header)) + header + data


GOOD = {
    "w.npy": saved(np.save, WEIGHTS),
    "w.npz": saved(np.savez, w=WEIGHTS, b=WEIGHTS[0]),
    "packed.npz": saved(np.savez_compressed, w=WEIGHTS),
    "w.safetensors": safetensors.numpy.save({"w": WEIGHTS, "b": WEIGHTS[0].astype(np.float16)}),
}
BAD = [
    *((name, content[:-9], "damaged or cut short") for name, content in GOOD.items()),
    *((name, b"", "empty") for name in GOOD),
    *((name, b"some text, and no arrays", "is not a") for name in GOOD),
    ("w.safetensors", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
    ("w.npy", GOOD["w.npz"], "Rename it to end in .npz"),
    ("w.npz", GOOD["w.safetensors"], "Rename it to end in .safetensors"),
    ("w.npy", GOOD["w.npy"] * 2, "more data follows"),
    ("w.npy", saved(np.save, np.array({"w": WEIGHTS})), "pickled"),
    ("w.npz", saved(np.savez, w=WEIGHTS, labels=np.array(["cat"])), "'labels' holds <U3"),
    ("w.npy", saved(np.save, WEIGHTS * 1j), "not real numbers"),
    ("w.npy", saved(np.save, WEIGHTS.astype(ml_dtypes.bfloat16)), "astype"),
    ("w.npy", saved(np.save, WEIGHTS * np.nan), "holds nan"),
    ("w.npy", npy_header((10**9, 10**9)), "damaged or cut short"),
    ("w.npy", npy_header((-2, -1)) + bytes(8), "damaged"),
    ("w.npz", saved(np.savez), "no arrays"),
    ("w.npz", zipped({"notes.txt": "hello"}), "not a numpy array"),
    ("w.npz", GOOD["w.npz"].replace(WEIGHTS[2].tobytes(), bytes(24)), "Bad CRC"),
    ("w.safetensors", safetensors_file("F8_E4M3", bytes(4)), "F8_E4M3"),
]


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("mapped_above", [0, 1 << 20])
def test_good_files(tmp_path, monkeypatch, name, mapped_above):
    monkeypatch.setattr(arrays, "_MAPPED_ABOVE", mapped_above)
    (tmp_path / name).write_bytes(GOOD[name])
    opened = arrays.open_arrays(tmp_path / name)["w"]
    assert (opened.shape, opened.dtype) == ((4, 6), np.float32)
    assert np.array_equal(opened.load(), WEIGHTS) and np.array_equal(opened.load(), WEIGHTS)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_safetensors_types(tmp_path, dtype):
    tensors = {"w": WEIGHTS.astype(dtype), "scalar": np.array(2, dtype), "none": np.zeros((0, 2), dtype)}
    safetensors.numpy.save_file(tensors, tmp_path / "W.SAFETENSORS", {"format": "pt"})
    read = {tensor.name: tensor.read() for tensor in read_tensors(tmp_path / "W.SAFETENSORS")}
    assert all(np.array_equal(read[name], values.astype(np.float32)) for name, values in tensors.items())


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[f"{name}-{text}" for name, _, text in BAD])
def test_bad_files_leave_the_output_alone(tmp_path, capsys, name, content, message):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "mine.c").write_text("mine")
    assert main(["compile", str(tmp_path / name), "-o", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count(str(tmp_path / name)) == 1 and error.count("\n") == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mine.c"]


@pytest.mark.parametrize(
    ("limit", "name"),
    [("MAX_ARRAYS", "w.npz"), ("MAX_ARRAYS", "w.safetensors"), ("MAX_UNPACKED_BYTES", "packed.npz")],
)
def test_limits(tmp_path, monkeypatch, limit, name):
    monkeypatch.setattr(arrays, limit, 1)
    (tmp_path / name).write_bytes(GOOD[name])
    with pytest.raises(InputError, match="past the limit"):
        arrays.open_arrays(tmp_path / name)


@settings(max_examples=1500, deadline=2000, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(list(GOOD)),
    st.lists(
        st.tuples(
            st.integers(0, 700),
            st.integers(0, 2),
            st.binary(max_size=2) | st.sampled_from([b"9", b"-", b"\xff"]),
        ),
        max_size=4,
    ),
)
def test_a_mutated_file_is_read_or_refused_in_little_memory(tmp_path, name, edits):
    content = bytearray(GOOD[name])
    for position, length, replacement in edits:
        start = position % len(content)
        content[start : start + length] = replacement
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            for tensor in read_tensors(tmp_path / name):
                values = tensor.read()
                assert values.shape == tensor.shape and np.isfinite(values).all()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
