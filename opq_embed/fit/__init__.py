"""From a float graph, samples and options to a plan: how every weight and activation is stored."""

from dataclasses import dataclass
from typing import Any

from opq_embed.errors import InputError
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.choose import choose
from opq_embed.fit.encodings import Encoder, has_own_ranges
from opq_embed.fit.equalise import equalise
from opq_embed.fit.planner import Planner
from opq_embed.fit.simulate import one_thread
from opq_embed.fit.summary import summarise
from opq_embed.fit.widths import LinkedBytes
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.options import UNQUANTIZED, Options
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
) -> Fitted:
    """`linked_bytes` measures a plan's flash, and is called only for a budget."""
    arithmetic = _arithmetic(graph, samples, options)
    _check_options(graph, samples, options, arithmetic)
    with one_thread():
        calibration = None if samples is None else Calibration(graph, samples, options.stream)
        graph, encoder = _rewrite(graph, calibration, options, arithmetic, progress)
        planner = Planner(graph, calibration, options, encoder, progress)
        choice = choose(planner, linked_bytes)
        return Fitted(graph, choice.attempt.plan, summarise(planner, choice))


def _arithmetic(graph: Graph, samples: Samples | None, options: Options) -> str:
    has_ranges = samples is not None or has_own_ranges(graph)
    if options.arithmetic == "fixed" and not has_ranges:
        raise InputError(
            "--arithmetic fixed needs the range of every activation, and this model does not hold them: "
            "give samples with --calibration, or use --arithmetic float"
        )
    return options.arithmetic or ("fixed" if has_ranges and options.bits != UNQUANTIZED else "float")


def _check_options(graph: Graph, samples: Samples | None, options: Options, arithmetic: str) -> None:
    options.check_pins(graph.layers)
    for name in graph.layers:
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
        graph = remove_dead_channels(graph, {name: encoding.storable for name, encoding in inputs.items()})
    # Equalising relies on a scale for each row, and would bend the weights that a clip ratio is meant for.
    is_free = options.granularity != "tensor" and options.clip is None and options.bits != UNQUANTIZED
    if calibration and is_free:
        graph = equalise(graph, calibration.chosen)
    if arithmetic == "float":
        return graph, None
    encoder = Encoder(graph, calibration, progress)
    return remove_dead_channels(graph, encoder.widest_ranges()), encoder
