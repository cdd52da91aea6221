"""What fitting decided and what it cost, as plain data."""

import math
from typing import Any

import numpy as np

from opq_embed.fit.blame import ACTIVATIONS, loss_shares
from opq_embed.fit.choose import Choice
from opq_embed.fit.comparison import Comparison
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner
from opq_embed.fit.rounding import relative_error
from opq_embed.fit.simulate import Simulation
from opq_embed.options import DEFAULT_FIDELITY, UNQUANTIZED

_CURVE_POINTS = 48


def summarise(planner: Planner, choice: Choice) -> dict[str, Any]:
    attempt = choice.attempt
    plan, calibration, kept_back = attempt.plan, planner.calibration, planner.kept_back
    shares = loss_shares(planner.judge, plan, kept_back, planner.progress) if kept_back else {}
    layers = [
        _layer(planner, attempt, name) | {"loss_share": shares.get(name)} for name in planner.rounder.layers
    ]
    return {
        "arithmetic": plan.arithmetic,
        "layers": layers,
        "weights": sum(layer["weights"] for layer in layers),
        "weight_bytes": sum(layer["bytes"] for layer in layers),
        "mean_bits": planner.rounder.mean_bits(attempt.widths),
        "activation_loss_share": shares.get(ACTIVATIONS),
        "int16_tensors": [name for name, encoding in plan.encodings.items() if encoding.type == "int16"],
        "samples": calibration
        and {
            "given": len(calibration.samples),
            "fitted": len(calibration.fitting),
            "kept_back": len(kept_back) if kept_back else 0,
            "outliers": calibration.survey.outliers.tolist(),
            "stream": calibration.stream,
        },
        "fidelity": max(1 - attempt.loss, 0) if kept_back else None,
        "outputs": _outputs(planner, attempt),
        "trade_off": _trade_off(planner, attempt, choice.mixes),
        "notes": [*choice.notes, *_warnings(planner, attempt)],
    }


def _layer(planner: Planner, attempt: Attempt, name: str) -> dict[str, Any]:
    op, layer = planner.rounder.layers[name], attempt.plan.weights.get(name)
    matrix = layer.matrix if layer else None
    method = matrix and (
        "source" if matrix is op.source_weights else planner.options.recipe(name, matrix.bits).method
    )
    return {
        "name": name,
        "operator": type(op).__name__,
        "shape": list(op.weights.shape),
        "weights": op.weights.size,
        "macs": op.weights.size * planner.rounder.uses[name],
        "bits": matrix.bits if matrix else UNQUANTIZED,
        "method": method,
        "alpha": float(matrix.alpha) if matrix else None,
        "bytes": planner.rounder.code_bytes({name: matrix.bits} if matrix else {}, [name]),
        "weight_error": relative_error(op.weights, matrix.dequantize()) if matrix else 0.0,
    }


def _outputs(planner: Planner, attempt: Attempt) -> list[dict[str, Any]]:
    if not planner.kept_back:
        return []
    graph = planner.graph
    simulations = Simulation(graph), Simulation(graph, attempt.plan.weights, attempt.plan.encodings)
    comparison = Comparison(graph)
    for part in planner.kept_back.split(graph):
        for pair in zip(*(each.trace(part, graph.outputs) for each in simulations), strict=True):
            exact, rough = ([values[name] for name in graph.outputs] for values in pair)
            comparison.add(exact, rough)
    return comparison.figures()


def _trade_off(planner: Planner, attempt: Attempt, mixes: Mixes | None) -> dict[str, list[dict[str, float]]]:
    """Fidelity against the bytes of codes: each real fit, and a modelled curve through the chosen one."""
    if not planner.kept_back:
        return {"measured": [], "modelled": []}
    code_bytes = planner.rounder.code_bytes
    measured = [
        {"bytes": code_bytes(each.widths), "fidelity": max(1 - each.loss, 0)}
        for each in planner.attempts.values()
        if each.widths.keys() == attempt.widths.keys()
    ]
    modelled = {}
    if mixes is not None:
        floor = min(planner.activation_loss(), attempt.loss * 0.9)
        for index in np.linspace(0, len(mixes) - 1, _CURVE_POINTS).astype(int):
            loss = floor + (attempt.loss - floor) * mixes.loss(mixes[index]) / mixes.loss(attempt.widths)
            modelled[code_bytes(mixes[index])] = max(1 - loss, 0)
    curve = [
        {"bytes": size, "fidelity": modelled[size]}
        for size in sorted(modelled)
        if math.isfinite(modelled[size])
    ]
    return {"measured": measured, "modelled": curve}


def _warnings(planner: Planner, attempt: Attempt) -> list[str]:
    graph, calibration, options = planner.graph, planner.calibration, planner.options
    notes = []
    if calibration and len(outliers := calibration.survey.outliers):
        listed = ", ".join(map(str, outliers[:5])) + (", ..." if len(outliers) > 5 else "")
        notes.append(
            f"Far larger than all the others, and so {'clipped' if calibration.stream else 'left out'}: "
            f"sample{'s' * (len(outliers) > 1)} {listed}."
        )
    if not calibration and (options.flash or min(attempt.widths.values(), default=8) < 8):
        notes.append("With no samples the weights were plainly rounded. --calibration would lose far less.")
    if options.fidelity is None and attempt.loss > 1 - DEFAULT_FIDELITY:
        notes.append(
            f"The fidelity is below the default {DEFAULT_FIDELITY}: check the model with `evaluate`."
        )
    if graph.states:
        notes.append("The model keeps state between runs. Reset it before the first, and to start afresh.")
    return notes
