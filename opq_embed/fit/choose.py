"""The defaults: which widths and types the options, the source and the samples call for."""

from dataclasses import dataclass

from opq_embed.errors import CheckError, InputError
from opq_embed.fit.calibration import FEWEST_TO_JUDGE
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner
from opq_embed.fit.promote import promote, promote_outputs
from opq_embed.fit.widths import LinkedBytes, most_faithful, smallest, smallest_faithful
from opq_embed.options import DEFAULT_FIDELITY, UNQUANTIZED, WIDTHS

# At 2 bits a layer is right only on inputs like its samples, so that takes this many kept back.
_FEWEST_FOR_TWO_BITS = 32
_WEIGHTS_SHARE = 0.25  # of the default loss, which weights may add however much the activations lose
_DROWNED = 3  # past this many times the default loss, the activations' noise hides what weights lose


@dataclass(frozen=True, eq=False)
class Choice:
    attempt: Attempt
    mixes: Mixes | None  # if any width was searched
    notes: list[str]


def choose(planner: Planner, linked_bytes: LinkedBytes) -> Choice:
    options, layers = planner.options, planner.rounder.layers
    if options.fidelity is not None and not planner.kept_back:
        raise InputError(
            f"--fidelity needs at least {FEWEST_TO_JUDGE} different samples to judge by: give more"
        )
    asked = {name: options.width(name) for name in layers}
    unjudged, notes = _unjudged(planner, [name for name in layers if asked[name] is None])
    asked |= {name: planner.rounder.own_bits(name) for name in unjudged}
    fixed = {name: bits for name, bits in asked.items() if bits is not None and bits != UNQUANTIZED}
    free = [name for name in layers if asked[name] is None]

    allowed = 1 - (options.fidelity or DEFAULT_FIDELITY)
    promote_outputs(planner, allowed)
    # With given widths, slower activations are worth nothing where the weights lose more anyway.
    is_given = options.bits is not None and planner.kept_back
    promote(planner, max(allowed, planner.attempt(fixed).loss * 2 / 3) if is_given else allowed)

    if not free:
        attempt = (
            smallest(planner, fixed, options.flash, linked_bytes) if options.flash else planner.attempt(fixed)
        )
        mixes = None
    elif options.flash:
        mixes = Mixes(planner, fixed, free, minds_speed=False)
        attempt = most_faithful(planner, mixes, options.flash, linked_bytes)
    else:
        is_wary = len(planner.kept_back or ()) < _FEWEST_FOR_TWO_BITS and allowed <= 1 - DEFAULT_FIDELITY
        mixes = Mixes(planner, fixed, free, minds_speed=True, least_bits=3 if is_wary else 2)
        floor = planner.attempt({}).likely_worst
        goal = allowed if options.fidelity else max(allowed, floor + _WEIGHTS_SHARE * allowed)
        if options.fidelity or floor < _DROWNED * allowed:
            attempt = smallest_faithful(planner, mixes, goal, floor)
        else:
            attempt = planner.attempt(mixes.uniform(WIDTHS[-1]))
            notes.append(
                "The weights have 8 bits: the activations lose too much on these samples to judge fewer."
            )
    if options.fidelity is not None and attempt.loss > allowed:
        raise CheckError(
            f"a fidelity of {options.fidelity} cannot be met. The best is {max(1 - attempt.loss, 0):.6f}, "
            f"with every layer that is not pinned at {WIDTHS[-1]} bits: ask for less, or use --bits 32"
        )
    return Choice(attempt, mixes, notes)


def _unjudged(planner: Planner, free: list[str]) -> tuple[list[str], list[str]]:
    """The layers whose errors the samples cannot show, which get the full width, and a note on why."""
    rounder, calibration = planner.rounder, planner.calibration
    if not free or planner.options.flash:
        return [], []
    if calibration is None:
        is_own = all(rounder.own_weights(name, rounder.own_bits(name)) for name in free)
        weights = "are the source model's own" if is_own else "have 8 bits"
        gains = "fewer bits" if planner.encoder else "fewer bits, and fixed-point arithmetic"
        return free, [f"The weights {weights}. Samples (--calibration) would allow {gains}."]
    if not planner.kept_back:
        return free, [f"The weights have 8 bits: fewer take at least {FEWEST_TO_JUDGE} different samples."]
    blind = [] if calibration.stream else [name for name in _state_readers(planner) if name in free]
    note = (
        "The layers that read the state have 8 bits, because it was reset for each sample. "
        "If the samples are consecutive, --stream would allow fewer."
    )
    return blind, [note] if blind else []


def _state_readers(planner: Planner) -> list[str]:
    """Those that meet the state as it was left. A recurrent layer of several steps builds up its own."""
    remembered, readers = {each.read for each in planner.graph.states}, []
    for node in planner.graph.nodes:
        if remembered.isdisjoint(node.inputs):
            continue
        if node.op.passes_values:
            remembered.update(node.outputs)
        elif not (node.op.builds_state and planner.rounder.uses[node.name] > 1):
            readers.append(node.name)
    return readers
