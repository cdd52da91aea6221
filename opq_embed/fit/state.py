"""State that a model passes out and back in through its ports."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.execute import Values
from opq_embed.ir.graph import Graph, Interval, State
from opq_embed.readers.samples import Samples, short_name

Pairs = dict[str, str]  # an output for each input

_COMPARED_SAMPLES = 64


def named_pairs(graph: Graph, settings: Iterable[str]) -> Pairs:
    """From `--state INPUT:OUTPUT`. Names may hold colons themselves."""
    known = {
        f"{left}:{right}": (x, y)
        for x in graph.inputs
        for y in graph.outputs
        for left in (short_name(x), x)
        for right in (short_name(y), y)
    }
    pairs: Pairs = {}
    for setting in settings:
        if setting not in known:
            inputs, outputs = (", ".join(map(repr, side)) for side in (graph.inputs, graph.outputs))
            raise InputError(
                f"--state {setting!r}: write INPUT:OUTPUT. The inputs are {inputs}, and the outputs {outputs}"
            )
        x, y = known[setting]
        if not _are_alike(graph, x, y):
            raise InputError(
                f"--state {setting!r}: the input has shape {list(graph.tensors[x].shape)} and the output "
                f"{list(graph.tensors[y].shape)}. Pair ports of one shape"
            )
        if x in pairs or y in pairs.values():
            raise InputError(f"--state {setting!r}: one of these ports is already paired; give each once")
        pairs[x] = y
    if pairs and len(pairs) == len(graph.inputs):
        raise InputError("--state would leave the model no input: keep at least one as a port")
    return pairs


def evident_pairs(graph: Graph, samples: Samples | None) -> Pairs:
    """Ports of one shape, where the output comes from the input and there is another sign of state.

    The sign is that the graph hands one on to the other, that the samples do or have no values for the input,
    or that both follow ports of data, as exporters have them, and span much the same values.
    """
    if len(graph.inputs) < 2:
        return {}
    given = dict(zip(graph.inputs, samples.take(slice(_COMPARED_SAMPLES)), strict=True)) if samples else {}
    results = Simulation(graph).run(Runs([list(given.values())]), graph.outputs) if given else {}
    data_differ = not _are_alike(graph, graph.inputs[0], graph.outputs[0])

    def extent(name: str, values: Values) -> Interval | None:
        if values:
            return values[name].min(), values[name].max()
        encoding = graph.tensors[name].source_encoding
        return encoding.storable if encoding else None

    def evidence(x: str, y: str) -> tuple[bool, ...]:
        has_run = len(given.get(x, ())) > 2
        is_blank = has_run and not np.ptp(given[x], axis=0).any()
        is_fed = has_run and np.allclose(
            given[x][1:].ravel(), results[y][:-1].ravel(), 0, np.ptp(given[x]) / 50
        )
        follows_data = data_differ and x != graph.inputs[0] and y != graph.outputs[0]
        is_blank = is_blank and graph.tensors[x].size > 1
        follows_data = follows_data and _overlap(extent(x, given), extent(y, results))
        return is_fed and not is_blank, y in _descendants(graph, x, is_handed_on=True), is_blank, follows_data

    signs = {
        (x, y): evidence(x, y)
        for x in graph.inputs
        for y in graph.outputs
        if x != y and _are_alike(graph, x, y) and y in _descendants(graph, x, is_handed_on=False)
    }
    pairs: Pairs = {}
    for x, y in sorted(signs, key=signs.__getitem__, reverse=True):  # equals keep the ports' order
        if any(signs[x, y]) and x not in pairs and y not in pairs.values():
            pairs[x] = y
    return pairs if len(pairs) < len(graph.inputs) else {}


def _overlap(one: Interval | None, other: Interval | None) -> bool:
    """By more than half of all that they span."""
    if not (one and other):
        return False
    return 2 * (min(one[1], other[1]) - max(one[0], other[0])) > np.ptp([*one, *other])


def _are_alike(graph: Graph, one: str, other: str) -> bool:
    left, right = ([extent for extent in shape if extent != 1] for shape in graph.shapes([one, other]))
    return left == right


def _descendants(graph: Graph, source: str, is_handed_on: bool) -> set[str]:
    """What comes from a tensor; if `is_handed_on`, only by moves, or as a recurrent layer's own state."""
    found = {source}
    for node in graph.nodes:
        if not is_handed_on or node.op.passes_values:
            found.update(node.outputs if found.intersection(node.inputs) else ())
        elif node.op.builds_state:
            found.update(y for x, y in zip(node.inputs[1:], node.outputs, strict=False) if x in found)
    return found


def closed(graph: Graph, pairs: Pairs) -> Graph:
    """With the pairs as state, which starts from zero."""
    zeros = {x: np.zeros(graph.tensors[x].shape, np.float32) for x in pairs}
    return replace(
        graph,
        inputs=tuple(x for x in graph.inputs if x not in pairs),
        outputs=tuple(y for y in graph.outputs if y not in pairs.values()) or graph.outputs[:1],
        states=(*graph.states, *(State(x, y, zeros[x]) for x, y in pairs.items())),
    )
