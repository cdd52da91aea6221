"""The generated C beside the float model, on a file of samples."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit.blame import saturated_shares, simulated_loss
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.comparison import Comparison
from opq_embed.fit.simulate import Runs, Simulation, one_thread
from opq_embed.folder.index import ModelFolder, open_model
from opq_embed.ir.execute import Values, run_graph
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.ir.sample_format import NO_OPTIONS, SampleFormat
from opq_embed.progress import Progress, quietly
from opq_embed.readers.samples import Samples, read_samples
from opq_embed.run.model import Model
from opq_embed.run.regression import Regression

_BATCH_ELEMENTS = 1 << 21  # of inputs and outputs
_MOST_IN_A_BATCH = 256
_NOTABLE_SATURATION = 0.01


def evaluate(
    folder: ModelFolder | str | os.PathLike[str],
    data: Any,
    stream: bool = False,
    progress: Progress = quietly,
    format: SampleFormat = NO_OPTIONS,
) -> dict[str, Any]:
    """`data` is a path or arrays. The result is ready for JSON."""
    opened = folder if isinstance(folder, ModelFolder) else open_model(folder)
    if stream and not opened.graph.states:
        raise InputError(
            f"{opened.path}: --stream carries state between samples, and this model keeps none: drop it"
        )
    samples = read_samples(
        data, opened.source_graph, format, opened.sample_format, progress, needs_labels=True
    )
    plan = opened.plan
    with one_thread():
        calibration = Calibration(opened.graph, samples, stream, varies=False)
        outputs, saturated = _compare(opened, samples, stream, progress)
        unused = _unused_answers(opened, samples, outputs)
        if unused and format.labels:
            raise InputError(f"{samples.name}: {unused}. Give --labels a column for each, or one of classes.")
        loss, shares = simulated_loss(plan, calibration, progress)
        inner = _saturation_notes(plan, saturated_shares(plan, calibration))
    return {
        "name": opened.name,
        "samples": len(samples),
        "stream": stream,
        "outputs": outputs,
        "fidelity": max(1 - loss, 0),
        "culprits": [
            {
                "name": name,
                "bits": plan.weights[name].matrix.bits if name in plan.weights else None,
                "loss_share": share,
            }
            for name, share in sorted(shares.items(), key=lambda each: -each[1])
            if share > 0
        ],
        "notes": _notes(opened, samples, saturated, outputs)
        + inner
        + ([f"The labels were not used: {unused}."] if unused else []),
    }


def _compare(
    folder: ModelFolder, samples: Samples, stream: bool, progress: Progress
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The figures of each output, and the share of each input's values that it cannot store."""
    graph, model = folder.source_graph, Model(folder)
    elements = sum(graph.tensors[name].size for name in (*graph.inputs, *graph.outputs))
    size = int(np.clip(_BATCH_ELEMENTS // elements, 1, _MOST_IN_A_BATCH))
    comparison, saturated = Comparison(graph), np.zeros(len(graph.inputs))
    sizes = {name: graph.tensors[name].size for name in graph.outputs}
    regression = None if samples.targets is None else Regression(sizes, samples.targets, samples.target_names)
    state: Values | None = {} if stream else None
    for start in progress(range(0, len(samples), size), "Running both models"):
        some = slice(start, start + size)
        inputs = samples.take(some)
        labels = None if samples.labels is None else samples.labels[some]
        exact, rough = _run_float(graph, inputs, state), model.run_batch(inputs, stream)
        comparison.add(exact, rough, labels)
        if regression:
            regression.add(some, *(dict(zip(graph.outputs, each, strict=True)) for each in (exact, rough)))
        for position, (port, x) in enumerate(zip(model.inputs, inputs, strict=True)):
            (low, high), step = port.encoding.storable, port.encoding.scale
            saturated[position] += (
                np.count_nonzero((x < low - step) | (x > high + step)) / x[0].size / len(samples)
            )
    outputs, names = comparison.figures(), dict(enumerate(samples.format.classes or graph.classes))
    for output, recalls in zip(outputs, comparison.recalls(), strict=True):
        output["classes"] = [row | {"name": names.get(row["class"], str(row["class"]))} for row in recalls]
        output["targets"] = regression.figures(output["name"]) if regression and not recalls else []
        if output["targets"]:  # whatever they look like, they are no classes
            output["agreement"] = None
    return outputs, saturated


def _run_float(graph: Graph, inputs: list[np.ndarray], state: Values | None) -> list[np.ndarray]:
    """A stream's `state` is updated in place."""
    if state is None:
        outputs = Simulation(graph).run(Runs([inputs]), graph.outputs)
        return [outputs[name] for name in graph.outputs]
    steps = []
    for sample in zip(*inputs, strict=True):
        results, following = run_graph(graph, [x[None] for x in sample], state)
        state.update(following)
        steps.append(results)
    return [np.concatenate(each) for each in zip(*steps, strict=True)]


def _unused_answers(folder: ModelFolder, samples: Samples, outputs: list[dict[str, Any]]) -> str | None:
    """Why no output could be set against the samples' labels or targets."""
    if (samples.labels is None and samples.targets is None) or any(
        each["classes"] or each["targets"] for each in outputs
    ):
        return None
    width = 1 if samples.targets is None else samples.targets.shape[1]
    sizes = " and ".join(f"{port.size:,}" for port in folder.contract.outputs)
    return f"each sample has {width:,} of them, and the model gives {sizes} values"


def _saturation_notes(plan: Plan, shares: dict[str, float]) -> list[str]:
    """The first tensor that saturates is the cause, and the later ones may only follow from it."""
    names = [name for name, share in shares.items() if share > _NOTABLE_SATURATION]
    if not names:
        return []
    low, high = plan.encodings[names[0]].storable
    later = f", and so do some of {len(names) - 1} more" * (len(names) > 1)
    return [
        f"{shares[names[0]]:.0%} of the values of tensor {names[0]!r} lie outside its range, "
        f"{low:.4g} to {high:.4g}{later}. Calibrate on samples like these."
    ]


def _notes(
    folder: ModelFolder, samples: Samples, saturated: np.ndarray, outputs: list[dict[str, Any]]
) -> list[str]:
    notes = [
        f"{share:.0%} of the values of input {port.name!r} lie outside its range, "
        f"{port.encoding.storable[0]:.4g} to {port.encoding.storable[1]:.4g}. "
        "Prepare them as the calibration samples were, or calibrate on samples like these."
        for port, share in zip(folder.contract.inputs, saturated, strict=True)
        if share > _NOTABLE_SATURATION
    ]
    for output, port in zip(outputs, folder.contract.outputs, strict=True):
        if strays := [
            row["name"] for row in output["classes"] if port.size > 1 and not 0 <= row["class"] < port.size
        ]:
            notes.append(
                f"Output {port.name!r} has classes 0 to {port.size - 1}, and no class {strays[0]}. "
                "List the labels in the model's order with --classes."
            )
    return [*samples.notes, *notes]
