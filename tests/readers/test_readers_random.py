"""Seeded random graphs agree with onnxruntime: as read, once optimized, and as generated C."""

import numpy as np
import pytest
from source_graphs import RandomGraph
from source_models import assert_close, run_onnxruntime, run_ours

import opq_embed
from opq_embed.passes import optimize, remove_dead_channels
from opq_embed.readers import read_model


def random_model(seed, folder):
    graph = RandomGraph(seed)
    path = graph.model.save(folder, *graph.outputs)
    return path, graph.inputs, run_onnxruntime(path, [graph.inputs])[0]


@pytest.mark.parametrize("seed", range(250))
def test_graph_agrees_with_onnxruntime(seed, tmp_path):
    path, inputs, expected = random_model(seed, tmp_path)
    raw = read_model(path)
    tidy = optimize(raw)
    pruned = remove_dead_channels(tidy, {raw.inputs[0]: (inputs[0].min(), inputs[0].max())})
    for graph in (raw, tidy, pruned):
        assert_close(run_ours(graph, [inputs])[0], expected)
    assert len(optimize(tidy).nodes) == len(tidy.nodes) <= len(raw.nodes)


@pytest.mark.parametrize("seed", range(20))
def test_generated_c_agrees_with_onnxruntime(seed, tmp_path):
    path, inputs, expected = random_model(seed, tmp_path)
    assert_close(opq_embed.compile(path, tmp_path / "float", bits=32, check=False).run(inputs), expected)
    samples = np.stack([inputs[0], -inputs[0]] * 5)
    fixed = opq_embed.compile(path, tmp_path / "fixed", calibration=samples, bits=8, check=False)
    assert_close(fixed.run(inputs), expected, 0.05)
