"""From a float graph, samples and options to a plan: how every weight and activation is stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opq_embed.errors import CheckError, InputError
from opq_embed.fit.calibration import FEWEST_TO_JUDGE, Calibration
from opq_embed.fit.encodings import Encoder, has_own_ranges, passes_values
from opq_embed.fit.equalise import equalise
from opq_embed.fit.planner import Attempt, Planner
from opq_embed.fit.progress import Progress, quietly
from opq_embed.fit.simulate import layers_of, one_thread
from opq_embed.fit.summary import summarise
from opq_embed.fit.widen import widen, widen_outputs
from opq_embed.fit.widths import LinkedBytes, Mixes, most_faithful, smallest, smallest_faithful
from opq_embed.graph import Graph, WeightedOp
from opq_embed.ops.recurrent import Recurrent
from opq_embed.options import DEFAULT_FIDELITY, UNQUANTIZED, WIDTHS, Options
from opq_embed.passes import remove_dead_channels
from opq_embed.plan import Plan
from opq_embed.samples import Samples

__all__ = ["Fitted", "fit", "quietly"]

EQUALISE = True


@dataclass(frozen=True, eq=False)
class Fitted:
    graph: Graph  # rewritten to mean the same: the one to lower
    plan: Plan
    summary: dict[str, Any]


def fit(
    graph: Graph,
    samples: Samples | None,
    options: Options,
    linked_bytes: LinkedBytes,
    progress: Progress = quietly,
) -> Fitted:
    """`linked_bytes` measures a plan's flash, and is called only for a budget."""
    arithmetic = _arithmetic(graph, samples, options)
    _check_options(graph, samples, options, arithmetic)
    with one_thread():
        calibration = None if samples is None else Calibration(graph, samples, options.stream)
        graph, encoder = _rewrite(graph, calibration, options, arithmetic, progress)
        planner = Planner(graph, calibration, options, encoder, progress)
        notes: list[str] = []
        attempt, mixes = _choose(planner, linked_bytes, notes)
        return Fitted(graph, attempt.plan, summarise(planner, attempt, mixes, notes))


def _arithmetic(graph: Graph, samples: Samples | None, options: Options) -> str:
    has_ranges = samples is not None or has_own_ranges(graph)
    if options.arithmetic == "fixed" and not has_ranges:
        raise InputError(
            "--arithmetic fixed needs the range of every activation, and this model does not hold them: "
            "give samples with --calibration, or use --arithmetic float"
        )
    return options.arithmetic or ("fixed" if has_ranges and options.bits != UNQUANTIZED else "float")


def _check_options(graph: Graph, samples: Samples | None, options: Options, arithmetic: str) -> None:
    layers = layers_of(graph)
    options.check_pins(layers)
    for name in layers:
        if options.width(name) != UNQUANTIZED:
            options.recipe(name)
        elif arithmetic == "fixed":
            raise InputError(f"layer {name!r} is pinned at 32 bits, which needs --arithmetic float")
    for option, is_given in (("--fidelity", options.fidelity is not None), ("--stream", options.stream)):
        if is_given and samples is None:
            raise InputError(f"{option} needs samples: give them with --calibration")
    if options.stream and not graph.states:
        raise InputError("--stream carries state from sample to sample, and this model keeps none: drop it")


def _rewrite(
    graph: Graph, calibration: Calibration | None, options: Options, arithmetic: str, progress: Progress
) -> tuple[Graph, Encoder | None]:
    if options.bits != UNQUANTIZED:
        inputs = calibration.survey.encodings if calibration and arithmetic == "fixed" else {}
        graph = remove_dead_channels(graph, {name: encoding.limits for name, encoding in inputs.items()})
    # Equalising relies on a scale for each row, and would bend the weights that a clip ratio is meant for.
    is_free = options.granularity != "tensor" and options.clip is None and options.bits != UNQUANTIZED
    if EQUALISE and calibration and is_free:
        graph = equalise(graph, calibration.chosen)
    if arithmetic == "float":
        return graph, None
    encoder = Encoder(graph, calibration, progress)
    return remove_dead_channels(graph, encoder.widest_limits()), encoder


def _choose(planner: Planner, linked_bytes: LinkedBytes, notes: list[str]) -> tuple[Attempt, Mixes | None]:
    options, layers = planner.options, planner.rounder.layers
    allowed = 1 - (options.fidelity or DEFAULT_FIDELITY)
    asked = {name: options.width(name) for name in layers}
    fixed = {name: bits for name, bits in asked.items() if bits is not None and bits != UNQUANTIZED}
    free = [name for name in layers if asked[name] is None]
    if options.fidelity is not None and not planner.kept_back:
        raise InputError(
            f"--fidelity needs at least {FEWEST_TO_JUDGE} different samples to judge by: give more"
        )
    if options.flash is None:
        unjudged = _unjudged(planner, free, notes)
        fixed |= {name: planner.rounder.own_bits(name) for name in unjudged}
        free = [name for name in free if name not in unjudged]
    fixed = {name: fixed[name] for name in layers if name in fixed}

    widen_outputs(planner, allowed)
    if options.bits is not None and planner.kept_back:
        # Slower activations are worth nothing where the weights lose more anyway.
        widen(planner, max(allowed, planner.attempt(fixed).loss * 2 / 3))
    else:
        widen(planner, allowed)
    mixes = Mixes(planner, fixed, free, minds_speed=options.flash is None) if free else None
    if options.flash is not None:
        if mixes is None:
            return smallest(planner, fixed, options.flash, linked_bytes), None
        return most_faithful(planner, mixes, options.flash, linked_bytes), mixes
    if mixes is None:
        attempt = planner.attempt(fixed)
    else:
        floor = planner.activation_loss()
        attempt = smallest_faithful(
            planner, mixes, allowed if options.fidelity else max(allowed, 1.25 * floor), floor
        )
    if options.fidelity is not None and attempt.loss > allowed:
        raise CheckError(
            f"a fidelity of {options.fidelity} cannot be met: the best is {max(1 - attempt.loss, 0):.6f}, with every "
            f"layer that is not pinned at {WIDTHS[-1]} bits. Ask for less, or use --bits 32"
        )
    return attempt, mixes


def _unjudged(planner: Planner, free: list[str], notes: list[str]) -> list[str]:
    """The layers whose errors the samples cannot show. They get the full width."""
    graph, calibration = planner.graph, planner.calibration
    if not free:
        return []
    if calibration is None:
        own = all(planner.rounder.own_weights(name, planner.rounder.own_bits(name)) for name in free)
        notes.append(
            f"{'The weights are the source model’s own' if own else 'The weights have 8 bits'}. Samples "
            f"(--calibration) would allow fewer bits{'' if planner.encoder else ', and fixed-point arithmetic'}."
        )
        return free
    if not planner.kept_back:
        notes.append(
            f"The weights have 8 bits: judging fewer takes at least {FEWEST_TO_JUDGE} different samples."
        )
        return free
    if calibration.stream:
        return []
    remembered, blind = {each.read for each in graph.states}, []
    for node in graph.nodes:
        if not remembered.isdisjoint(node.inputs):
            if passes_values(node):
                remembered.update(node.outputs)
            elif (
                node.name in free
                and isinstance(node.op, WeightedOp)
                and not _has_own_past(planner, node.name)
            ):
                blind.append(node.name)
    if blind:
        notes.append(
            f"The {len(blind)} layers that read the state have 8 bits, because it was reset for each sample. "
            "If the samples are consecutive, --stream would allow fewer."
        )
    return blind


def _has_own_past(planner: Planner, layer: str) -> bool:
    """A recurrent layer of several steps builds up a state within one run."""
    return isinstance(planner.rounder.layers[layer], Recurrent) and planner.rounder.uses[layer] > 1
