"""What fitting decided and what it cost, as plain data."""

import math
import shlex
from typing import Any

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.blame import ACTIVATIONS, loss_shares
from opq_embed.fit.choose import Choice
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner
from opq_embed.fit.rounding import relative_error
from opq_embed.fit.thresholds import hangs_on_thresholds
from opq_embed.ir.encoding import FLOAT
from opq_embed.options import UNQUANTIZED, WIDTHS

_CURVE_POINTS = 48
_STATE_NOTE = "The model keeps state between runs. Reset it before the first, and to start afresh."


def summarise(choice: Choice, keeps_state: bool) -> dict[str, Any]:
    planner, attempt = choice.planner, choice.attempt
    plan, calibration, verdict = attempt.plan, planner.calibration, planner.verdict(attempt)
    shares = (
        loss_shares(planner.judge, plan, planner.trials, planner.progress)
        if planner.judge and verdict
        else {}
    )
    layers = [
        _layer(planner, attempt, name) | {"loss_share": shares.get(name)} for name in planner.rounder.layers
    ]
    return {
        "arithmetic": plan.arithmetic,
        "layers": layers,
        "weights": planner.rounder.weight_count,
        "weight_bytes": sum(layer["bytes"] for layer in layers),
        "mean_bits": planner.rounder.mean_bits(attempt.widths),
        "activation_loss_share": shares.get(ACTIVATIONS),
        "int16_tensors": [name for name, encoding in plan.encodings.items() if encoding.type == "int16"],
        "samples": calibration
        and {
            "given": len(calibration.samples),
            "fitted": calibration.fitted_count,
            "kept_back": calibration.kept_count,
            "stream": calibration.stream,
        },
        "fidelity": max(1 - verdict.score.loss, 0) if verdict else None,
        "outputs": verdict.outputs if verdict else [],
        "trade_off": _trade_off(planner, attempt, choice.mixes),
        "notes": [*choice.notes, *_notes(choice), *[_STATE_NOTE] * keeps_state],
        "shortfall": _shortfall(choice, shares),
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


def _trade_off(planner: Planner, attempt: Attempt, mixes: Mixes | None) -> dict[str, list[dict[str, float]]]:
    """Fidelity against the bytes of codes: each real fit, and a modelled curve through the chosen one."""
    if not planner.trials:
        return {"measured": [], "modelled": []}
    code_bytes = planner.rounder.code_bytes
    measured = [
        {"bytes": code_bytes(each.widths), "fidelity": max(1 - each.score.loss, 0)}
        for each in planner.attempts.values()
        if each.widths.keys() == attempt.widths.keys()
    ]
    modelled = {}
    if mixes is not None and attempt.widths.keys() == mixes[0].keys():
        floor = min(planner.activation_score().loss, attempt.score.loss * 0.9)
        for index in np.linspace(0, len(mixes) - 1, _CURVE_POINTS).astype(int):
            loss = floor + (attempt.score.loss - floor) * mixes.loss(mixes[index]) / mixes.loss(
                attempt.widths
            )
            modelled[code_bytes(mixes[index])] = max(1 - loss, 0)
    curve = [
        {"bytes": size, "fidelity": modelled[size]}
        for size in sorted(modelled)
        if math.isfinite(modelled[size])
    ]
    return {"measured": measured, "modelled": curve}


def _notes(choice: Choice) -> list[str]:
    """Why the result is not the usual one."""
    planner, encodings, notes = choice.planner, choice.attempt.plan.encodings, []
    ports = [name for name in (*planner.graph.inputs, *planner.graph.outputs) if encodings.get(name) == FLOAT]
    if ports:
        notes.append(
            f"The type of {', '.join(map(repr, ports))} is float: one scale for it would lose too much."
        )
    if planner.trials and not planner.encoder and not (planner.options.arithmetic or planner.options.bits):
        notes.append(
            "The arithmetic is float: rounding would put some inputs on the wrong side of a threshold."
            if hangs_on_thresholds(planner.graph)
            else "The arithmetic is float: no fixed-point program was faithful. --arithmetic fixed says why."
        )
    has_bits_to_save = planner.rounder.weight_count and not planner.options.shapes_weights
    if planner.calibration and planner.judge and planner.judge.unproved and has_bits_to_save:
        samples = planner.calibration.samples
        notes.append(
            f"Output {planner.judge.unproved[0]!r} is judged strictly, as values whose own error is unknown"
            + (
                ". Targets or class labels, as y beside the samples, may allow fewer bits."
                if samples.labels is None and samples.targets is None
                else ": the samples' labels or targets do not show it."
            )
        )
    return notes


def _shortfall(choice: Choice, shares: dict[str, float]) -> str | None:
    """What the options lost that the defaults would not have, where, and what would mend it."""
    planner, widths = choice.planner, choice.attempt.widths
    options, verdict = planner.options, planner.verdict(choice.attempt)
    if verdict is None:
        is_unproved = options.shapes_weights and any(
            not planner.rounder.own_weights(*each) for each in widths.items()
        )
        warning = (
            "Nothing shows what these options lose. Different samples, at least "
            f"{policy.FEWEST_SAMPLES} of them (--calibration), would measure that and make it far less."
        )
        return warning if is_unproved or (planner.calibration and planner.encoder) else None
    # Values with no targets may be far more precise than the verdict asks, so the aim counts for them.
    is_narrow = any(bits < WIDTHS[-1] for bits in widths.values()) and (
        options.bits or options.flash or options.pins
    )
    excess = verdict.score.strain if is_narrow else verdict.score.miss
    if choice.passes and (excess <= choice.tolerated or not is_narrow):
        return None
    culprit = max(shares, key=shares.__getitem__, default=ACTIVATIONS)
    if culprit == ACTIVATIONS:
        cause, remedy = "rounded activations", "--arithmetic float"
    else:
        cause = f"the {widths[culprit]}-bit weights of layer {culprit!r}"
        remedy = (
            f"--pin {shlex.quote(f'{culprit}:bits={WIDTHS[-1]}')}"
            if widths[culprit] < WIDTHS[-1]
            else "--bits 32"
        )
    return (
        f"Below the default fidelity: the loss on {verdict.score.where} is {excess:.3g} times "
        f"what the defaults keep to, most of it from {cause}. To mend it, "
        f"{'raise --flash' if options.flash else f'use {remedy}'}, or leave the choice to the defaults."
    )
