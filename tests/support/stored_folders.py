"""Whole output folders of small models, and what the commands said of them when they were written.

Run this once for each new format version, to add tests/data/format-N. Never write an old one again:
it stands for what users have stored.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from source_models import OnnxModel, TfliteModel

import opq_embed

DATA = Path(__file__).parents[1] / "data"


def weights(random, *shape):
    return random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)


def image_model(folder, random):
    """Convolutions of each kind, a residual sum, pools, a curve, a dense layer and a softmax."""
    model = OnnxModel()
    x = model.input((1, 3, 8, 8), "image")
    x = model.Relu(model.Conv(x, weights(random, 8, 3, 3, 3), weights(random, 8), pads=[1] * 4))
    y = model.Relu(model.Conv(x, weights(random, 8, 8, 3, 3), pads=[1] * 4))
    y = model.Conv(y, weights(random, 8, 1, 3, 3), pads=[1] * 4, group=8)
    x = model.MaxPool(model.Add(x, y), kernel_shape=[2, 2], strides=[2, 2])
    x = model.Conv(x, weights(random, 8, 1, 5, 5), pads=[2] * 4, group=8)
    x = model.GlobalAveragePool(model.Tanh(model.Conv(x, weights(random, 12, 8, 1, 1))))
    return model.save(folder, model.Softmax(model.Gemm(model.Flatten(x), weights(random, 5, 12), transB=1)))


def gru_model(folder, random):
    model = OnnxModel()
    x = model.input((4, 1, 3), "steps")
    return model.save(
        folder, model.GRU(x, weights(random, 1, 12, 3), weights(random, 1, 12, 4), hidden_size=4)
    )


def lstm_model(folder, random):
    """It keeps its state in variables, a step a run."""
    model = TfliteModel()
    state = [model.tensor((1, 4), variable=True) for _ in range(2)]
    gates = [*weights(random, 4, 4, 3) * 2, *weights(random, 4, 4, 4) * 2, -1, -1, -1, *weights(random, 4, 4)]
    options = "UnidirectionalSequenceLSTM", {"fusedActivationFunction": 4}
    model.add("UNIDIRECTIONAL_SEQUENCE_LSTM", [model.input((1, 1, 3)), *gates, -1, -1, *state], options)
    return model.save(folder)


# By folder: the model, the shape of a sample, and the options.
MODELS = {
    "dsp": (image_model, (3, 8, 8), {"board": "cortex-m4f", "bits": 4}),
    "scalar": (image_model, (3, 8, 8), {"board": "pico", "bits": 3}),
    "helium": (image_model, (3, 8, 8), {"board": "cortex-m55", "bits": 5}),
    "float": (image_model, (3, 8, 8), {"bits": 4, "arithmetic": "float"}),
    "general": (gru_model, (4, 1, 3), {"board": "rv32imc", "bits": 6, "method": "affine"}),
    "state": (lstm_model, (1, 3), {"board": "cortex-m4f", "bits": 8, "stream": True}),
}


def said(*words):
    command = [sys.executable, "-m", "opq_embed", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def store_model(stored, scratch, label):
    write, shape, options = MODELS[label]
    random, folder, data = np.random.default_rng(0), stored / label, stored / f"{label}.npz"
    source, x = write(scratch, random), random.normal(0, 1, (40, *shape)).astype(np.float32)
    model = opq_embed.compile(source, folder, name="net", calibration=x, **options)
    np.savez(data, x=x[:8])
    stream = ["--stream"] * options.get("stream", False)
    return {
        "outputs": [y.tolist() for y in model.run_batch([x[:8]], stream=bool(stream))],
        "evaluate": said("evaluate", folder, "--data", data, *stream),
        "profile": said("profile", folder),
    }


def store_tensors(stored):
    random = np.random.default_rng(0)
    arrays = {
        "fc.weight": weights(random, 6, 40),
        "fc.bias": weights(random, 6),
        "other": weights(random, 3, 64),
    }
    pins = ["other:bits=3,method=affine"]
    tensors = opq_embed.compile(arrays, stored / "tensors", name="net", bits=4, group_size=16, pins=pins)
    return {
        "outputs": {name: tensors.dequantize(name).tolist() for name in tensors.names},
        "profile": said("profile", stored / "tensors"),
    }


if __name__ == "__main__":
    stored = DATA / f"format-{sys.argv[1]}"
    stored.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        answers = {label: store_model(stored, Path(scratch), label) for label in MODELS}
    answers["tensors"] = store_tensors(stored)
    for label, answer in answers.items():
        (stored / f"{label}.json").write_text(json.dumps(answer) + "\n")
