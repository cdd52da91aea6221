"""How each activation is stored in fixed point."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Interval, Meaning
from opq_embed.passes.bounds import channel_bounds
from opq_embed.progress import Progress
from opq_embed.quant.ranges import RangeObserver

_WIDE_REACH = 1.5  # times an operator's saturation: past that, an int16 output no longer changes
_CERTAIN_LOGIT = 6.0
_UNBOUNDED = 1e20


@dataclass(eq=False)
class Group:
    """Tensors that share one encoding, because values only move between them."""

    tensors: list[str]
    given: Encoding | None  # by the source, an operator, or the survey of the inputs
    is_wide: bool = False  # an operator needs int16
    is_exact: bool = False  # an operator needs the given encoding itself, or else int8

    @property
    def may_promote(self) -> bool:
        return not (self.is_wide or self.is_exact or (self.given and self.given.type == "int16"))


def group_tensors(graph: Graph, input_encodings: Mapping[str, Encoding]) -> list[Group]:
    groups = {
        name: Group([name], input_encodings.get(name, tensor.source_encoding))
        for name, tensor in graph.tensors.items()
        if tensor.constant is None
    }
    for node in graph.nodes:
        for position, need in node.op.required_encodings(*graph.shapes(node.inputs)).items():
            if group := groups.get((*node.inputs, *node.outputs)[position]):
                if isinstance(need, Encoding):
                    group.given, group.is_exact = need, True
                else:
                    group.is_wide |= need == "int16"
                    group.is_exact |= need == "int8"

    def merge(kept: Group, other: Group) -> None:
        if kept is not other:
            kept.tensors += other.tensors
            kept.given = kept.given or other.given
            kept.is_wide, kept.is_exact = kept.is_wide or other.is_wide, kept.is_exact or other.is_exact
            groups.update(dict.fromkeys(other.tensors, kept))

    for state in graph.states:
        merge(groups[state.read], groups.get(state.write, groups[state.read]))
    for node in graph.nodes:
        for name in node.inputs:
            if name not in groups or not node.op.passes_values:
                continue
            source, result = groups[name], groups[node.outputs[0]]
            # A given encoding spreads only to a tensor whose values it is sure to hold, or to clamp anyway.
            if source.given == result.given:
                shares = node.op.moves_values
            elif result.given is None:
                is_only_source = all(
                    each in groups and groups[each].given == source.given for each in node.inputs
                )
                shares = node.op.moves_values and is_only_source and len(result.tensors) == 1
            else:
                is_private = (
                    len(source.tensors) == len(graph.readers[name]) == 1 and name not in graph.outputs
                )
                shares = source.given is None and is_private
            if shares:
                merge(source, result)
    return list(dict.fromkeys(groups.values()))


def has_own_ranges(graph: Graph) -> bool:
    """Whether the source quantized its activations, and not just its weights."""
    if not any(tensor.source_encoding and tensor.constant is None for tensor in graph.tensors.values()):
        return False
    bounds = _proven_bounds(graph)
    free = (name for group in group_tensors(graph, {}) if group.given is None for name in group.tensors)
    return all(math.isfinite(bounds[name][1] - bounds[name][0]) for name in free)


def as_int16(encoding: Encoding) -> Encoding:
    """The same range in int16: 65535 steps are 257 times 255."""
    if encoding.type == "int16":
        return encoding
    return Encoding(
        "int16", float(np.float32(encoding.scale / 257)), (encoding.zero_point + 128) * 257 - 32768
    )


class Encoder:
    """Gives the encodings for any choice of which groups are int16."""

    def __init__(self, graph: Graph, calibration: Calibration | None, progress: Progress) -> None:
        self.graph = graph
        self.groups = group_tensors(graph, calibration.survey.encodings if calibration else {})
        self._reaches, self._detectors = _needs_of_readers(graph)
        self._free = {name for group in self.groups if group.given is None for name in self._origins(group)}
        self._observers = (
            _observe(graph, self._free, calibration, progress) if calibration and self._free else {}
        )
        self._bounds = _proven_bounds(graph) if self._free and not calibration else {}
        self._known: dict[tuple[Group, bool], Encoding] = {}

    def encodings(self, wide: Collection[Group] = ()) -> dict[str, Encoding]:
        for key in ((group, group in wide) for group in self.groups):
            if key not in self._known:
                self._known[key] = self._encoding(*key)
        return {name: self._known[group, group in wide] for group in self.groups for name in group.tensors}

    def widest_ranges(self) -> dict[str, Interval]:
        """What each tensor saturates at, whichever type it ends up with."""
        narrow, wide = self.encodings(), self.encodings(set(self.groups))
        ends = {name: (*narrow[name].storable, *wide[name].storable) for name in narrow}
        return {name: (min(each), max(each)) for name, each in ends.items()}

    def _origins(self, group: Group) -> list[str]:
        """The tensors that bring values into a group."""
        members = set(group.tensors)
        return [
            name
            for name in group.tensors
            if not (
                (node := self.graph.writers.get(name))
                and node.op.moves_values
                and members.issuperset(node.inputs)
            )
        ]

    def _encoding(self, group: Group, is_wide: bool) -> Encoding:
        is_loose = group.given is None and bool(self._bounds)  # a proven bound needs the finer steps
        is_wide = (is_wide or group.is_wide or is_loose) and not group.is_exact
        if group.given is not None:
            return as_int16(group.given) if is_wide else group.given
        ends = np.array([self._range(name, is_wide) for name in self._origins(group)])
        if not np.all(np.abs(ends) < np.finfo(np.float32).max):
            remedy = "use --arithmetic float" if self._observers else "give samples with --calibration"
            raise InputError(f"tensor {group.tensors[0]!r} has no finite range: {remedy}")
        return Encoding.spanning(float(ends.min()), float(ends.max()), "int16" if is_wide else "int8")

    def _range(self, name: str, is_wide: bool) -> np.ndarray:
        writer = self.graph.writers.get(name)
        if whole := writer and writer.op.output_range:
            low, high = whole
        elif self._bounds:
            low, high = self._bounds[name]
        else:
            observer = self._observers[name]
            low, high = observer.best_range(
                65535 if is_wide else 255, may_clip=name not in self.graph.outputs
            )
            if is_wide:  # one bit buys a wide margin
                low, high = min(low, 2 * observer.extremes[0]), max(high, 2 * observer.extremes[1])
            if name in self._detectors:  # it must be able to fire, even if no sample made it
                low, high = min(low, -_CERTAIN_LOGIT), max(high, _CERTAIN_LOGIT)
        reach = self._reaches[name] * (_WIDE_REACH if is_wide else 1)
        return np.clip(np.clip((low, high), -reach, reach), *self.graph.tensors[name].limits)


def _needs_of_readers(graph: Graph) -> tuple[dict[str, float], set[str]]:
    """The magnitude past which each tensor makes no difference, and the logits of the sigmoid outputs."""
    reaches = defaultdict(float, dict.fromkeys(graph.results, math.inf))
    final = set(graph.outputs)
    detectors: set[str] = set()
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        reach = node.op.saturation
        if node.op.passes_values:
            reach = reaches[result]
            final.update(node.inputs if result in final else ())
            detectors.update(node.inputs if result in detectors else ())
        elif node.op.meaning is Meaning.DETECTIONS and result in final:
            reach = math.inf
            detectors.update(node.inputs)
        for name in node.inputs:
            reaches[name] = max(reaches[name], reach)
    return reaches, detectors


def _observe(
    graph: Graph, names: set[str], calibration: Calibration, progress: Progress
) -> dict[str, RangeObserver]:
    observers = {name: RangeObserver() for name in names}
    simulation = Simulation(graph)
    for runs in calibration.for_ranges():
        for part in progress(runs.split(graph), "Measuring ranges"):
            (values,) = simulation.trace(part, names)
            for name, observer in observers.items():
                observer.add(values[name])
    return observers


def _proven_bounds(graph: Graph) -> dict[str, Interval]:
    """From the ranges that a quantized source holds. A tensor that they do not bound is unlimited."""
    groups = group_tensors(graph, {})
    given = {name: group.given.storable for group in groups for name in group.tensors if group.given}
    bounds = {
        name: (float(ends[0].min()), float(ends[1].max()))
        for name, ends in channel_bounds(graph, given).items()
    }
    return {name: ends if max(map(abs, ends)) < _UNBOUNDED else UNLIMITED for name, ends in bounds.items()}
