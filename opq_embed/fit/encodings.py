"""How each activation is stored in fixed point."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit.ranges import SampledRanges, reaches
from opq_embed.fit.ties import tied_tensors
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Interval
from opq_embed.ops.pick import Pick
from opq_embed.passes.bounds import channel_bounds

MASK = Encoding("int8")  # firmware writes 0 and 1 as they are
_UNBOUNDED = 1e20


@dataclass(eq=False)
class Group:
    """Tensors that share one encoding, as values only move between them, or they are `tied_tensors`."""

    tensors: list[str]
    given: Encoding | None  # by the source or an operator
    is_wide: bool = False  # an operator needs int16
    is_exact: bool = False  # an operator needs the given encoding itself, or else int8

    @property
    def may_promote(self) -> bool:
        return not (self.is_wide or self.is_exact or (self.given and self.given.type == "int16"))


def group_tensors(graph: Graph, ports: Mapping[str, Encoding] | None = None) -> list[Group]:
    """`ports` are encodings to keep to."""
    ports = ports or {}
    groups = {
        name: Group([name], ports.get(name, tensor.source_encoding), is_exact=name in ports)
        for name, tensor in graph.tensors.items()
        if tensor.constant is None
    }
    for node in graph.nodes:
        for position, need in node.op.required_encodings(*graph.shapes(node.inputs)).items():
            if group := groups.get((*node.inputs, *node.outputs)[position]):
                if isinstance(need, Encoding):
                    group.given, group.is_exact = need, True
                elif need == "int16" and group.is_exact and group.given == MASK:
                    group.given = replace(MASK, type="int16")
                else:
                    group.is_wide |= need == "int16"
                    group.is_exact |= need == "int8"

    for node in reversed(graph.nodes):  # what an operator needs of its input, it needs of what is moved there
        result = groups[node.outputs[0]]
        if not result.is_exact or result.given is None or result.given == FLOAT:
            continue
        is_tokens = result.given.scale == 1 and (node.op.keeps_whole or node.op.passes_values)
        if is_tokens or (node.op.moves_values and len(node.inputs) == 1):
            for source in (groups[name] for name in node.inputs if name in groups):
                if source.given is None:
                    source.given, source.is_exact = result.given, True

    def merge(kept: Group, other: Group) -> None:
        if kept is not other:
            kept.tensors += other.tensors
            kept.given = kept.given or other.given
            kept.is_wide, kept.is_exact = kept.is_wide or other.is_wide, kept.is_exact or other.is_exact
            groups.update(dict.fromkeys(other.tensors, kept))

    for state in graph.states:
        read, write = groups[state.read], groups.get(state.write, groups[state.read])
        if read.given and write.given and read.given != write.given:
            ends = (*read.given.storable, *write.given.storable)
            read.given = Encoding.spanning(
                min(ends), max(ends), min(read.given.type, write.given.type)
            )  # the wider
        merge(read, write)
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
                shares = source.given is None and is_private and result.given != FLOAT
            if shares:
                merge(source, result)
    for names in tied_tensors(graph):
        free = [
            name for name in names if name in groups and not (groups[name].given or groups[name].is_exact)
        ]
        for name in free:
            merge(groups[free[0]], groups[name])
    return list(dict.fromkeys(groups.values()))


def has_own_ranges(graph: Graph) -> bool:
    """Whether the source quantized its activations, and not just its weights."""
    if not any(tensor.source_encoding and tensor.constant is None for tensor in graph.tensors.values()):
        return False
    bounds = _proven_bounds(graph)
    free = (name for group in group_tensors(graph) if group.given is None for name in group.tensors)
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

    def __init__(
        self,
        graph: Graph,
        ports: Mapping[str, Encoding],
        ranges_of: Callable[[set[str]], SampledRanges] | None,
    ) -> None:
        """`ranges_of` measures tensors on samples. Without any, ranges are proved from the source's."""
        self.graph, self.groups = graph, group_tensors(graph, ports)
        free = {group: self._origins(group) for group in self.groups if group.given is None}
        self._sampled = ranges_of({name for names in free.values() for name in names}) if ranges_of else None
        self._bounds = _proven_bounds(graph) if free and not ranges_of else {}
        for group, names in free.items():  # a proven bound is loose, and so needs the finer steps
            group.is_wide |= not self._sampled or any(map(self._sampled.needs_int16, names))
        self._reaches = {is_wide: reaches(graph, is_wide) for is_wide in (False, True)}
        self._known: dict[tuple[Group, bool], Encoding] = {}

    @property
    def counted(self) -> list[str]:
        """The tensors that must be stored in steps of one, as tokens are."""
        exact = ((each.tensors, each.given) for each in self.groups if each.is_exact and each.given)
        return [name for names, given in exact if given.scale == 1 and not given.is_float for name in names]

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
        is_wide = (is_wide or group.is_wide) and not group.is_exact
        if group.given is not None:
            return as_int16(group.given) if is_wide else group.given
        origins, type = self._origins(group), "int16" if is_wide else "int8"
        ends = np.array([self._range(name, is_wide) for name in origins])
        if not np.all(np.abs(ends) < np.finfo(np.float32).max):
            remedy = "use --arithmetic float" if self._sampled else "give samples with --calibration"
            raise InputError(f"tensor {group.tensors[0]!r} has no finite range: {remedy}")
        if group.is_wide and self._sampled and (sound := self._sampled.sound_encoding(origins)):
            return sound
        whole = self._sampled.whole_numbers(origins[0]) if self._sampled and len(origins) == 1 else None
        return _spanning(float(ends.min()), float(ends.max()), type, whole)

    def _range(self, name: str, is_wide: bool) -> np.ndarray:
        writer, reach = self.graph.writers.get(name), self._reaches[is_wide][name]
        if writer and isinstance(writer.op, Pick):  # the best probabilities can reach 1, as all of them can
            while writer and (
                isinstance(writer.op, Pick) or (writer.op.moves_values and len(writer.inputs) == 1)
            ):
                writer = self.graph.writers.get(writer.inputs[0])
        if writer and writer.op.output_range:
            ends = np.array(writer.op.output_range)
        else:
            ends = self._sampled.range(name, is_wide) if self._sampled else np.array(self._bounds[name])
        return np.clip(np.clip(ends, -reach, reach), *self.graph.tensors[name].limits)


def _spanning(low: float, high: float, type: str, whole: Interval | None) -> Encoding:
    """Whole numbers that the type can count stay exact, if need be at the cost of the margin around them."""
    info = np.iinfo(type)
    steps = info.max - info.min
    if whole is None or not 0 < whole[1] - whole[0] <= steps:
        return Encoding.spanning(low, high, type)
    least, most = whole
    parts = max(1, int(steps / max(max(high, 0) - min(low, 0), most - least)))
    below = np.clip(round(-low * parts), -least * parts, steps - most * parts) if least < 0 else 0
    return Encoding(type, float(np.float32(1 / parts)), int(below) + info.min)


def _proven_bounds(graph: Graph) -> dict[str, Interval]:
    """From the ranges that a quantized source holds. A tensor that they do not bound is unlimited."""
    groups = group_tensors(graph)
    given = {name: group.given.storable for group in groups for name in group.tensors if group.given}
    bounds = {
        name: (float(ends[0].min()), float(ends[1].max()))
        for name, ends in channel_bounds(graph, given).items()
    }
    return {name: ends if max(map(abs, ends)) < _UNBOUNDED else UNLIMITED for name, ends in bounds.items()}
