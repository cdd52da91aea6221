"""The range that each tensor must hold: what the samples show, and room for what they do not."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Interval, Meaning
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.pick import Pick
from opq_embed.progress import Progress
from opq_embed.quant.ranges import RangeObserver

_WIDE_REACH = 1.5  # times an operator's saturation: past that, an int16 output no longer changes


class SampledRanges:
    """`quantities` are the outputs that have no natural bounds. All that leads to them gets headroom."""

    def __init__(
        self,
        graph: Graph,
        calibration: Calibration,
        quantities: Collection[str],
        progress: Progress,
        names: set[str],
    ) -> None:
        self._inputs = calibration.inputs
        self._shown = set(graph.outputs)  # with what is only moved there
        for node in (node for node in reversed(graph.nodes) if node.op.passes_values):
            self._shown.update(node.inputs if node.outputs[0] in self._shown else ())
        self._final = _after_the_layers(graph, quantities)
        self._detectors = _logits_of_detectors(graph)
        self._observers = {name: survey.observer for name, survey in calibration.inputs.items()}
        inner = {name: RangeObserver() for name in names - self._observers.keys()}
        self._observers |= inner
        # Where a float port's values come in, they are the input for all that follows.
        self._entries = {*graph.inputs, *(name for name in names if _follows_float(graph, name))}
        simulation = Simulation(graph)
        for runs in calibration.for_ranges() if inner else ():
            for part in progress(runs.split(graph), "Measuring ranges"):
                (values,) = simulation.trace(part, {*inner, *graph.results})
                # A NaN that reaches no result was not chosen, as in where(x > 0, log(x), 0).
                is_sound = all(np.isfinite(values[name]).all() for name in graph.results)
                for name, observer in inner.items():
                    x = values[name]
                    observer.add(
                        np.where(np.isfinite(x), x, 0) if is_sound and not np.isfinite(x.sum()) else x
                    )

        is_unsure_of_state = graph.states and not calibration.stream
        # The best few of many scores come from the very peaks that a tight range would cut.
        ranked = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ArgMax) and node.op.count]
        exposed = names & _ancestors(graph, graph.results if is_unsure_of_state else [*quantities, *ranked])
        self._beyond: dict[str, Interval] = {}
        for part in calibration.unusual.split(graph) if exposed else ():
            (values,) = simulation.trace(part, exposed)
            for name, x in values.items():
                low, high = self._beyond.get(name, self._observers[name].extremes)
                finite = x[np.isfinite(x)]
                self._beyond[name] = float(finite.min(initial=low)), float(finite.max(initial=high))

    def needs_int16(self, name: str) -> bool:
        """As a detector's score does, which unusual inputs take far past all that the samples reach."""
        reach, seen = (
            np.abs(ends).max() for ends in (self._beyond.get(name, 0), self._observers[name].extremes)
        )
        return bool(reach > (1 if name in self._final else 2) * policy.INT8_HEADROOM * seen)

    def range(self, name: str, is_wide: bool) -> np.ndarray:
        observer, seen = self._observers[name], np.array(self._observers[name].extremes)
        may_clip = name not in (*self._shown, *self._entries, *self._beyond)
        ends = [observer.best_range(65535 if is_wide else 255, may_clip)]
        if is_wide or name in self._entries:  # in int16, one bit buys a wide margin
            ends.append(seen * (2 if is_wide else policy.INPUT_HEADROOM))
        if name in self._beyond:
            beyond = np.array(self._beyond[name])
            most = (
                np.abs(seen).max() * (policy.INT16_HEADROOM if is_wide else policy.INT8_HEADROOM) or math.inf
            )
            # One clipped value among a layer's many inputs matters little, but nothing dilutes a result.
            narrow = beyond if name in self._final else seen + (beyond - seen) / 4
            ends.append(np.clip(2 * beyond if is_wide else narrow, -most, most))
        if name in self._detectors:  # it must be able to fire, even if no sample made it
            ends.append((-policy.CERTAIN_LOGIT, policy.CERTAIN_LOGIT))
        survey = self._inputs.get(name)
        bounds = UNLIMITED if survey is None else survey.widest if is_wide else survey.bounds
        return np.clip((np.min(ends), np.max(ends)), *bounds)

    def sound_encoding(self, names: list[str]) -> Encoding | None:
        """For an input that an operator wants in int16: 16-bit PCM as it is, if the samples can be that."""
        if (
            len(names) > 1
            or names[0] not in self._inputs
            or (names[0] in self._beyond and self.needs_int16(names[0]))
        ):
            return None
        peak = np.abs(self._observers[names[0]].extremes).max()
        scale = 1.0 if self._inputs[names[0]].is_whole else 2.0**-15
        return Encoding("int16", scale) if 256 < peak / scale <= 2**15 else None

    def whole_numbers(self, name: str) -> Interval | None:
        """The extremes of an input that takes only those."""
        return (
            self._observers[name].extremes if name in self._inputs and self._inputs[name].is_whole else None
        )


def reaches(graph: Graph, is_wide: bool) -> dict[str, float]:
    """The magnitude past which each tensor makes no difference."""
    found, detectors = defaultdict(float, dict.fromkeys(graph.results, math.inf)), _logits_of_detectors(graph)
    for node in reversed(graph.nodes):
        reach = (
            found[node.outputs[0]]
            if node.op.passes_values
            else node.op.saturation * (_WIDE_REACH if is_wide else 1)
        )
        for name in node.inputs:
            found[name] = math.inf if name in detectors else max(found[name], reach)
    return found


def _logits_of_detectors(graph: Graph) -> set[str]:
    """Those of the sigmoids whose results are outputs, or are only moved or ranked on their way there."""
    final, logits = set(graph.outputs), set[str]()
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        if node.op.passes_values or node.op.gives_labels or isinstance(node.op, Pick):
            final.update(node.inputs if result in final else ())
            logits.update(node.inputs if result in logits else ())
        elif node.op.meaning is Meaning.DETECTIONS and result in final:
            logits.update(node.inputs)
    return logits


def _after_the_layers(graph: Graph, outputs: Iterable[str]) -> set[str]:
    """The outputs of few values, and what lies between them and the last layers with weights."""
    found = {name for name in outputs if graph.tensors[name].size <= policy.MAP_VALUES}
    for node in reversed(graph.nodes):
        if node.name not in graph.layers and found.intersection(node.outputs):
            found.update(x for x in node.inputs if graph.tensors[x].size <= policy.MAP_VALUES)
    return found


def _follows_float(graph: Graph, name: str) -> bool:
    writer = graph.writers.get(name)
    needs = writer.op.required_encodings(*graph.shapes(writer.inputs)) if writer else {}
    return getattr(needs.get(0), "is_float", False)


def _ancestors(graph: Graph, names: Iterable[str]) -> set[str]:
    """With what they come from in earlier runs."""
    found, count = set(names), -1
    while len(found) > count:
        count = len(found)
        found.update(each.write for each in graph.states if each.read in found)
        for node in reversed(graph.nodes):
            found.update(node.inputs if found.intersection(node.outputs) else ())
    return found
