"""Every model in the folders `cases` and `zoo`. benchmarks/corpus.py also takes the large ones to C."""

import os
from pathlib import Path

import numpy as np
import pytest
from source_checks import SourceCheck
from source_models import distance, random_runs, read, run_source

import opq_embed
from opq_embed.errors import InputError
from opq_embed.readers import MODEL_SUFFIXES

DATA = Path(os.environ.get("OPQ_EMBED_DATA", ""))
REFUSED = "signal_library_rfft.tflite"
PATHS = [
    path
    for folder in ("cases", "zoo")
    for path in sorted(DATA.glob(f"{folder}/*"))
    if path.suffix in MODEL_SUFFIXES and path.name != REFUSED
]
SMALL_BYTES = 50_000
# On the same inputs, LiteRT's default kernels differ from its reference ones by this many steps.
OWN_SPREAD = {"emza_ssd_slim_int8.tflite": 11, "mobilenet_v2_from_pytorch_int8.tflite": 8}


def allowed(check):
    """A quantized model's own runtime rounds at every layer, and the float graph does not."""
    if check.is_quantized:
        return 2 * OWN_SPREAD.get(check.path.name, 2)
    return 0.01 if check.path.name == "ort_dynamic.onnx" else 1e-4


def test_the_folders_are_there_and_one_model_is_refused(shared):
    assert len(PATHS) >= 39
    with pytest.raises(InputError, match=r"tf\.signal\.stft.*torch\.stft"):
        read(shared / "cases" / REFUSED)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_a_model_is_read_as_its_own_runtime_runs_it(path):
    check = SourceCheck(path, count=3)
    assert check.reading_error() <= allowed(check)


@pytest.mark.parametrize(
    "path", [x for x in PATHS if x.stat().st_size < SMALL_BYTES], ids=lambda path: path.name
)
def test_its_c_agrees_too_and_verifies_in_both_arithmetics(path, need_board, tmp_path):
    check, boards = SourceCheck(path), (None, need_board("cortex-m4f"))
    assert check.compiled_error("float", tmp_path / "float", boards) <= allowed(check)
    assert check.compiled_error("fixed", tmp_path / "fixed", boards) <= max(allowed(check), 0.05)


@pytest.mark.parametrize(("options", "tolerance"), [({"bits": 32}, 1e-5), ({"bits": 8}, 0.02)])
def test_masked_steps_are_skipped(options, tolerance, shared, tmp_path):
    path = shared / "cases/masked_lstm_float.tflite"
    graph = read(path)
    keep = np.random.default_rng(0).random((60, 1, 12, 1)) < 0.6
    samples = np.array(random_runs(graph, 60))[:, 0] * keep
    model = opq_embed.compile(path, tmp_path, calibration=samples, check=False, **options)
    runs = [[x] for x in samples]
    assert len(graph.layers) == 3
    assert distance(graph, [*map(model.run, runs)], run_source(path, runs)) < tolerance
