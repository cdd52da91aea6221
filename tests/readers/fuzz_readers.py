"""Mutate our own models. Each must be refused with an InputError, or give a graph that runs.

This is a program so that it can cap its own memory and time. Failures are left in FOLDER.
"""

import argparse
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import test_readers_contrib as contrib_cases
import test_readers_formulas as formula_cases
import test_readers_integers as integer_cases
import test_readers_onnx as onnx_cases
import test_readers_tflite as tflite_cases
from source_graphs import RandomGraph
from source_models import read, run_ours

from opq_embed.errors import InputError

MEMORY_BYTES = 3 << 30
CPU_SECONDS = 10  # for each model
AWKWARD = [0, 1, 2, 3, 7, -1, -2, 255, 1 << 12, 1 << 16, 1 << 24, (1 << 31) - 1, -(1 << 31)]


class OutOfTime(BaseException):
    pass


def originals():
    for case in tflite_cases.CASES[::2]:
        yield ".tflite", tflite_cases.single_operator(*case.values).bytes()
    for name in [
        "lstm_model",
        "streaming_model",
        "gru_loop",
        "rnn_model",
        "svdf_model",
        "dilated_model",
        "list_loop",
        "sparse_model",
    ] * 3:
        yield ".tflite", getattr(tflite_cases, name)().bytes()
    yield ".tflite", tflite_cases.signed_model("other", "serving_default").bytes()
    yield ".tflite", tflite_cases.dilated_model(rank=1).bytes()
    makers = (
        onnx_cases.sequence_model,
        onnx_cases.linear_model,
        onnx_cases.recurrent_model,
        onnx_cases.rnn_loop,
    )
    for model, outputs in (
        *(make() for make in (*makers, integer_cases.dynamic_model) * 2),
        *map(integer_cases.static_model, integer_cases.STATIC),
        *map(onnx_cases.formula_model, onnx_cases.FORMULAS),
    ):
        yield ".onnx", model.proto(*outputs).SerializeToString()
    yield from formula_cases.models_to_fuzz()
    yield from contrib_cases.models_to_fuzz()
    for seed in range(60):
        graph = RandomGraph(seed, steps=4)
        yield ".onnx", graph.model.proto(*graph.outputs).SerializeToString()


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = int(rng.integers(len(data)))
        if rng.random() < 0.5:
            data[place] = rng.integers(256)
        else:
            data[place & ~3 : (place & ~3) + 4] = np.int32(rng.choice(AWKWARD)).tobytes()
    return data[: rng.integers(1, len(data))] if rng.random() < 0.05 else data


def mutate_fields(data, rng):
    """Most changes to a protobuf's bytes only stop it from parsing, so change what it says too."""
    model = onnx.load_model_from_string(data)
    graph, number = model.graph, int(rng.choice(AWKWARD))
    node, other = (graph.node[index] for index in rng.integers(len(graph.node), size=2))
    lists = [each.ints for each in node.attribute] + [
        each.dims for each in graph.initializer if each.name in node.input
    ]
    match rng.integers(6):
        case 0:
            node.op_type = other.op_type
        case 1 if node.input:
            node.input[rng.integers(len(node.input))] = str(rng.choice([*other.input, *other.output, ""]))
        case 2 if chosen := lists and lists[rng.integers(len(lists))]:
            chosen[rng.integers(len(chosen))] = number
        case 3 if node.attribute:
            node.attribute[rng.integers(len(node.attribute))].i = number
        case 4 if integers := [each for each in graph.initializer if each.data_type == each.INT64]:
            tensor = integers[rng.integers(len(integers))]
            tensor.raw_data = tensor.raw_data[:-8] + np.int64(number).tobytes()
        case _:
            axes = graph.input[0].type.tensor_type.shape.dim
            axes[rng.integers(len(axes))].dim_value = number
    return model.SerializeToString()


def attempt(path):
    try:
        with warnings.catch_warnings(action="error"):
            graph = read(path)
    except InputError:
        return "refused"
    if sum(tensor.size for tensor in graph.tensors.values()) < 100_000:
        with np.errstate(all="ignore"):
            (results,) = run_ours(
                graph, [[np.ones(shape, np.float32) for shape in graph.shapes(graph.inputs)]]
            )
        assert [y.shape for y in results] == graph.shapes(graph.outputs)
    return "read"


def out_of_time(*_):
    raise OutOfTime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="further models to mutate")
    arguments = parser.parse_args()
    models = [*originals(), *((path.suffix, path.read_bytes()) for path in arguments.also)]
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, out_of_time)
    rng, outcomes = np.random.default_rng(arguments.seed), Counter()
    for index in range(arguments.count):
        suffix, data = models[index % len(models)]
        mutate = mutate_fields if suffix == ".onnx" and rng.random() < 0.6 else mutate_bytes
        path = arguments.folder / f"{index}{suffix}"
        path.write_bytes(mutate(data, rng))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            outcomes[attempt(path)] += 1
            path.unlink()
        except (Exception, OutOfTime):
            outcomes["failed"] += 1
            print(path, traceback.format_exc(limit=-3))
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(dict(outcomes))
    return int(outcomes["failed"] > 0 or min(outcomes["read"], outcomes["refused"]) < arguments.count // 20)


if __name__ == "__main__":
    sys.exit(main())
