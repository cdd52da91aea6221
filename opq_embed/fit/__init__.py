"""From a float graph, samples and options to a plan: how every weight and activation is stored."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opq_embed.errors import CheckError, InputError
from opq_embed.fit import policy
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.choose import best_case, choose
from opq_embed.fit.encodings import MASK, Encoder, has_own_ranges
from opq_embed.fit.equalise import equalise
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.planner import Planner
from opq_embed.fit.ports import uneven_ports, with_float_ports
from opq_embed.fit.ranges import SampledRanges
from opq_embed.fit.simulate import one_thread
from opq_embed.fit.state import Pairs, closed, evident_pairs
from opq_embed.fit.summary import summarise
from opq_embed.fit.thresholds import hangs_on_thresholds
from opq_embed.fit.widths import LinkedBytes
from opq_embed.ir.core import DEFAULT_CORE
from opq_embed.ir.encoding import FLOAT
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.options import UNQUANTIZED, WIDTHS, Options
from opq_embed.passes import remove_dead_channels
from opq_embed.progress import Progress, quietly
from opq_embed.readers.samples import Samples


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
    core: str = DEFAULT_CORE,
) -> Fitted:
    """`linked_bytes` measures a plan's flash, and is called only for a budget."""

    def reopened(fitted: Graph) -> Graph:
        return replace(fitted, inputs=graph.inputs, outputs=graph.outputs, states=graph.states)

    with one_thread():
        pairs = evident_pairs(graph, samples)
        stateful, calibration = _calibrate(graph, pairs, samples, options)
        notes = [
            f"Input {x!r} and output {y!r} are taken for state, and share one encoding. "
            f"--state {shlex.quote(f'{x}:{y}')} would keep them in the arena."
            for x, y in pairs.items()
        ]
        if calibration and (lack := _what_samples_lack(calibration)):
            if options.fidelity is not None:
                raise InputError(f"--fidelity needs samples to judge by, and {lack}: give others")
            if options.arithmetic != "fixed" and not (options.bits or options.flash):
                calibration = None
                notes.append(f"The samples were not used: {lack}.")
        _check_options(stateful, samples, options, _is_fixed(stateful, calibration, options))
        stages = _stages(stateful, calibration, options, core, progress)
        for stage in stages:
            try:
                choice = choose(stage(), lambda fitted, plan: linked_bytes(reopened(fitted), plan))
            except (CheckError, InputError):  # such as a tensor that no encoding can hold
                if stage is stages[-1]:
                    raise
                continue
            if choice.passes:
                break
        summary = summarise(replace(choice, notes=[*notes, *choice.notes]), keeps_state=bool(graph.states))
    if options.fidelity is not None and not choice.passes:
        raise CheckError(
            f"a fidelity of {options.fidelity} cannot be met. The best is {summary['fidelity']:.6f}, with "
            f"every layer that is not pinned at {WIDTHS[-1]} bits: ask for less, or use --bits 32"
        )
    if not (choice.passes or options.shapes_weights or options.arithmetic):
        raise CheckError(
            "not even float32 keeps this model's results on the samples: they hang on the order of its "
            "sums. Check the samples' scale, or take it as it is with --bits 32"
        )
    return Fitted(reopened(_with_tokens_marked(choice.planner)), choice.attempt.plan, summary)


def _with_tokens_marked(planner: Planner) -> Graph:
    """A float input that is stored as tokens would round a fraction, where its source drops it."""
    tensors, surveys = dict(planner.graph.tensors), planner.calibration.inputs if planner.calibration else {}
    for name in planner.encoder.counted if planner.encoder else ():
        if name in surveys and surveys[name].is_whole:
            tensors[name] = replace(tensors[name], is_whole=True)
    return replace(planner.graph, tensors=tensors)


def _calibrate(
    graph: Graph, pairs: Pairs, samples: Samples | None, options: Options
) -> tuple[Graph, Calibration | None]:
    """The graph with its pairs of ports as state, and the samples for that."""
    if samples is None:
        return closed(graph, pairs), None
    arrays = dict(zip(graph.inputs, samples.arrays, strict=True))
    states = {name: arrays.pop(name) for name in pairs}
    stateful = closed(graph, pairs)
    data = replace(samples, arrays=tuple(arrays.values()))
    return stateful, Calibration(stateful, data, options.stream and bool(stateful.states), states)


def _what_samples_lack(calibration: Calibration) -> str | None:
    if not calibration.trials:
        return f"fewer than {policy.FEWEST_SAMPLES} of them differ"
    constant = [
        name for name, survey in calibration.inputs.items() if survey.is_constant and not survey.is_mask
    ]
    return f"input {constant[0]!r} is the same in all of them" if constant else None


def _is_fixed(graph: Graph, calibration: Calibration | None, options: Options) -> bool:
    has_ranges = calibration is not None or has_own_ranges(graph)
    if options.arithmetic == "fixed" and not has_ranges:
        raise InputError(
            "--arithmetic fixed needs the range of every activation, and this model does not hold them: "
            "give samples with --calibration, or use --arithmetic float"
        )
    return options.arithmetic == "fixed" or (
        not options.arithmetic
        and has_ranges
        and options.bits != UNQUANTIZED
        and not hangs_on_thresholds(graph)
    )


def _stages(
    graph: Graph, calibration: Calibration | None, options: Options, core: str, progress: Progress
) -> list[Callable[[], Planner]]:
    """Fixed point, with a scale for each channel of the ports that need it; then, if that fails, float."""

    def planner_for(graph: Graph, is_fixed: bool, floats: Collection[str] = ()) -> Planner:
        asked = None if options.fidelity is None else 1 - options.fidelity
        judge = Judge(graph, calibration, asked) if calibration else None
        encoder = None
        if is_fixed:
            ranges = None
            if calibration and judge:
                ranges = partial(SampledRanges, graph, calibration, judge.quantities, progress)
            masks = [name for name, each in calibration.inputs.items() if each.is_mask] if calibration else []
            encoder = Encoder(graph, dict.fromkeys(masks, MASK) | dict.fromkeys(floats, FLOAT), ranges)
            graph = remove_dead_channels(graph, encoder.widest_ranges())
        return Planner(graph, options, core, calibration, judge and judge.of(graph), encoder, progress)

    is_fixed = _is_fixed(graph, calibration, options)
    if options.bits != UNQUANTIZED:
        surveys = calibration.inputs if calibration and is_fixed else {}
        graph = remove_dead_channels(graph, {name: each.widest for name, each in surveys.items()})
    # Equalising relies on a scale for each row, and would bend the weights that a clip ratio is meant for.
    is_free = options.granularity != "tensor" and options.clip is None and options.bits != UNQUANTIZED
    if calibration and is_free:
        graph = equalise(graph, calibration.chosen)

    def first() -> Planner:
        best = planner_for(graph, is_fixed)
        if is_fixed and calibration and best.trials and best.judge and is_free:
            inputs, outputs = uneven_ports(graph, calibration.chosen, best.judge.quantities)
            for sides in dict.fromkeys(
                [((), tuple(outputs)), (tuple(inputs), ()), (tuple(inputs), tuple(outputs))]
            ):
                if any(sides) and best_case(best).strain > policy.PORT_SHARE * best.goal:
                    rewritten, floats = with_float_ports(graph, calibration.chosen, *sides)
                    rival = planner_for(rewritten, is_fixed, floats)
                    best = rival if 2 * best_case(rival).strain < best_case(best).strain else best
        return best

    may_go_on = (
        is_fixed
        and calibration
        and not options.arithmetic
        and (options.fidelity or not options.shapes_weights)
    )
    return [first, partial(planner_for, graph, is_fixed=False)] if may_go_on else [first]


def _check_options(graph: Graph, samples: Samples | None, options: Options, is_fixed: bool) -> None:
    options.check_pins(graph.layers)
    for name in graph.layers:
        if options.width(name) != UNQUANTIZED:
            options.recipe(name)
        elif is_fixed:
            raise InputError(f"layer {name!r} is pinned at 32 bits, which needs --arithmetic float")
    for option, is_given in (("--fidelity", options.fidelity is not None), ("--stream", options.stream)):
        if is_given and samples is None:
            raise InputError(f"{option} needs samples: give them with --calibration")
    if options.stream and not graph.states:
        raise InputError("--stream carries state from sample to sample, and this model keeps none: drop it")
