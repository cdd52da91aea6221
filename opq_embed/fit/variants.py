"""Inputs that a model is sure to meet, however the samples were taken: other loudness, and other masks."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.inputs import InputSurvey
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.graph import Graph
from opq_embed.ops.spectrogram import Spectrogram


def sound_inputs(graph: Graph) -> list[str]:
    """Those that lead to a spectrogram by way of nothing learnt."""
    found: set[str] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Spectrogram) or (node.name not in graph.layers and found & {*node.outputs}):
            found.update(node.inputs)
    return [name for name in graph.inputs if name in found and graph.tensors[name].size > 1]


def is_logarithmic(graph: Graph) -> bool:
    return all(node.op.logarithm for node in graph.nodes if isinstance(node.op, Spectrogram))


def at_other_loudness(graph: Graph, surveys: Mapping[str, InputSurvey], runs: Runs) -> Runs:
    """One step, with its sound from far quieter than it was up to full scale."""
    inputs = dict(zip(graph.inputs, runs.steps[0], strict=True))
    for name in sound_inputs(graph):
        survey, rows = surveys[name], inputs[name].reshape(runs.lanes, -1)
        peak = np.abs(survey.observer.extremes).max()
        full_scale = (2**15 - 1) * (1 if survey.is_whole else 2.0**-15)
        if peak > full_scale * policy.INPUT_HEADROOM:  # no PCM, so nothing says how loud it can be
            full_scale = policy.STRETCH * peak
        centres = rows.mean(axis=1, keepdims=True)
        room = (full_scale - np.abs(centres)) / (np.abs(rows - centres).max(axis=1, keepdims=True) + 1e-30)
        loudest = np.clip(room, 1, policy.LOUDER)
        # A quarter each at the two ends, which set the ranges.
        places = np.clip(2 * (np.arange(runs.lanes)[:, None] * 0.618 % 1) - 0.5, 0, 1)
        rows = centres + (rows - centres) * loudest ** (1 - places) / policy.QUIETER**places
        rows = np.rint(rows) if survey.is_whole else rows
        inputs[name] = rows.astype(np.float32).reshape(inputs[name].shape)
    return replace(runs, steps=[list(inputs.values())])


def with_other_masks(graph: Graph, names: list[str], runs: Runs) -> Runs:
    """With some of each mask turned over: the end of its rows, as padding does, or scattered places."""
    random = np.random.default_rng(0)

    def turned(mask: np.ndarray) -> np.ndarray:
        if mask[0].size == 1:
            return 1 - mask
        length = next(extent for extent in reversed(mask.shape) if extent > 1)
        rows, places = mask.reshape(len(mask), -1, length), np.arange(length)
        kept = random.integers(1, length, (len(mask), 1, 1))  # never none, which a mean would divide by
        orders = np.tile(places, (len(mask), 1, 1))
        orders[::2] = random.permuted(orders[::2], axis=-1)
        return np.where(orders < kept, rows, 1 - rows).reshape(mask.shape)

    steps = [
        [turned(x) if name in names else x for name, x in zip(graph.inputs, inputs, strict=True)]
        for inputs in runs.steps
    ]
    varied, is_finite = replace(runs, steps=steps), np.ones(runs.lanes, bool)
    for values in Simulation(graph).trace(varied, graph.results):  # the model need not allow every mask
        for y in values.values():
            is_finite &= np.isfinite(y).reshape(len(y), -1).all(axis=1)
    return varied.select(is_finite) if is_finite.any() else runs
