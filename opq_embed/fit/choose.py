"""The defaults: which widths and types the options, the source and the samples call for."""

from collections.abc import Iterator
from dataclasses import dataclass

from opq_embed.fit import policy
from opq_embed.fit.fidelity import Score
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner, Widths
from opq_embed.fit.promote import promote, promote_tails
from opq_embed.fit.simulate import Simulation
from opq_embed.fit.unsampled import harmed_layers
from opq_embed.fit.widths import LinkedBytes, most_faithful, smallest, smallest_faithful
from opq_embed.ir.graph import Meaning
from opq_embed.options import UNQUANTIZED, WIDTHS, Options


@dataclass(frozen=True, eq=False)
class Choice:
    planner: Planner
    attempt: Attempt
    mixes: Mixes | None  # if any width was searched
    notes: list[str]
    tolerated: float = 1.0  # the miss that still passes

    @property
    def passes(self) -> bool:
        verdict = self.planner.verdict(self.attempt)
        return verdict is None or verdict.score.miss <= self.tolerated


def choose(planner: Planner, linked_bytes: LinkedBytes) -> Choice:
    """The first choice that passes, or else the most faithful that the options and the arithmetic allow."""
    options = planner.options
    asked = {name: options.width(name) for name in planner.graph.layers}
    unjudged, notes = _unjudged(planner, [name for name, bits in asked.items() if bits is None])
    asked |= unjudged
    fixed = {name: bits for name, bits in asked.items() if bits is not None and bits != UNQUANTIZED}
    free = [name for name, bits in asked.items() if bits is None]

    promote_tails(planner)
    # With given widths, slower activations are worth nothing where the weights lose more anyway.
    is_given = options.bits is not None and planner.trials
    allowed = max(1, _best_case(planner, fixed).score.strain) if is_given else planner.goal
    promote(planner, allowed, frees_bits=bool(free) and not options.flash)
    if options.flash:
        mixes = Mixes(planner, fixed, free, minds_speed=False) if free else None
        attempt = (
            most_faithful(planner, mixes, options.flash, linked_bytes)
            if mixes
            else smallest(planner, fixed, options.flash, linked_bytes)
        )
        return Choice(planner, attempt, mixes, notes)
    if options.bits is not None or not planner.trials:
        return Choice(planner, planner.attempt(fixed), None, notes)

    floor = planner.attempt({}).score
    own = _own_score(planner)
    tolerated = max(1, 2 * own.miss + policy.WEIGHTS_SHARE)  # two roundings of one model differ by that much
    widest = {name: fixed.get(name, WIDTHS[-1]) for name in asked if name in fixed or name in free}
    mixes, least = None, None
    if free and (options.fidelity or floor.doubted < policy.DROWNED * planner.goal):
        # At 2 bits a layer is right only on inputs like its samples, and rare classes pay for that first.
        mixes = Mixes(planner, fixed, free, minds_speed=True, least_bits=2 if options.fidelity else 3)
        goal = (
            1 if options.fidelity else max(planner.goal, floor.doubted + policy.WEIGHTS_SHARE * planner.goal)
        )
        least = smallest_faithful(planner, mixes, goal, floor.doubted)
    elif free and own.doubted >= policy.DROWNED:
        notes.append(
            "The weights have 8 bits: the activations lose too much on these samples to judge fewer."
        )
    for safer in _ever_safer(planner, least or planner.attempt(widest), widest, list(unjudged) + free):
        choice = Choice(planner, safer, mixes, notes, tolerated)
        if choice.passes:
            break
    return choice


def best_case(planner: Planner) -> Score:
    """With every tensor in int16, and every layer at 8 bits unless it is asked to have fewer."""
    asked = {name: planner.options.width(name) or WIDTHS[-1] for name in planner.graph.layers}
    return _best_case(planner, asked).score


def _best_case(planner: Planner, widths: Widths) -> Attempt:
    narrow, planner.wide = planner.wide, frozenset(planner.promotable)
    attempt, planner.wide = planner.attempt(widths), narrow
    return attempt


def _ever_safer(planner: Planner, first: Attempt, widest: Widths, free: list[str]) -> Iterator[Attempt]:
    yield first
    yield planner.attempt(
        {name: min(bits + (name in free), WIDTHS[-1]) for name, bits in first.widths.items()}
    )
    yield planner.attempt(widest)
    planner.wide = frozenset(planner.promotable)
    yield planner.attempt(widest)
    if planner.encoder or planner.options.shapes_weights:
        return
    # In float arithmetic, leave ever more weights as they are, those that gain most for their size first.
    gains = {
        name: sensitivity * planner.rounder.error(name, WIDTHS[-1]) / planner.graph.layers[name].weights.size
        for name, sensitivity in zip(free, planner.sensitivities(free), strict=True)
    }
    ranked = sorted(free, key=gains.__getitem__, reverse=True)
    for count in (2**power for power in range(len(ranked).bit_length() + 1)):
        yield planner.attempt({name: bits for name, bits in widest.items() if name not in ranked[:count]})


def _own_score(planner: Planner) -> Score:
    """What a quantized source loses by its own encodings, which its author settled for."""
    tensors = planner.graph.tensors
    own = {name: encoding for name, encoding in planner.encodings.items() if tensors[name].source_encoding}
    if not own or not planner.judge or planner.options.fidelity:
        return Score()
    return planner.judge.measure(planner.trials, [Simulation(planner.graph, encodings=own)])[0]


def _unjudged(planner: Planner, free: list[str]) -> tuple[Widths, list[str]]:
    """The full widths of the layers whose errors the samples cannot show, and a note on why."""
    rounder, calibration = planner.rounder, planner.calibration
    if not free or planner.options.flash:
        return {}, []
    widths = {name: rounder.own_bits(name) for name in free}
    if calibration is None:
        rounded = [name for name in free if not rounder.own_weights(name, widths[name])]
        options = planner.options
        unasked = [
            name for name in rounded if options.recipe(name) == Options().recipe(name) and not planner.encoder
        ]
        harmed = harmed_layers(planner.graph, rounder, unasked) if unasked else []
        weights = "have 8 bits" if rounded else "are the source model's own"
        weights += f", but for {len(harmed)} of the {len(free)} layers, which that might harm" * bool(harmed)
        gains = "fewer bits" if planner.encoder else "fewer bits, and fixed-point arithmetic"
        note = f"The weights {weights}. Varied samples (--calibration) would allow {gains}."
        return widths | dict.fromkeys(harmed, UNQUANTIZED), [note]
    if not planner.trials:
        return widths, [
            f"The weights have 8 bits: fewer take at least {policy.FEWEST_SAMPLES} different samples."
        ]
    assert planner.judge
    has_few_values = any(
        planner.graph.tensors[head.output].size <= policy.MAP_VALUES
        for head in planner.judge.heads
        if head.meaning is Meaning.VALUES and not head.is_bounded
    )
    if has_few_values and len(calibration.chosen) < policy.ENOUGH_SAMPLES and not planner.options.fidelity:
        return widths, [
            f"The weights have 8 bits: fewer take at least {policy.ENOUGH_SAMPLES} different samples, "
            "to show the whole range of the outputs."
        ]
    blind = [] if calibration.stream else [name for name in _state_readers(planner) if name in free]
    note = (
        "The layers that read the state have 8 bits, because the samples may not show how it builds up. "
        "If they are consecutive, --stream would allow fewer."
    )
    return {name: widths[name] for name in blind}, [note] if blind else []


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
