"""The judge's last word, on the bits that the generated C will give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.fit.comparison import Comparison
from opq_embed.fit.fidelity import Judge, Score
from opq_embed.fit.simulate import Runs
from opq_embed.ir.execute import Values, next_state, starting_values
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.progress import Progress


class Compiled:
    """A plan's program on the numpy reference, with its state and the watched tensors as further ports."""

    def __init__(self, graph: Graph, plan: Plan, core: str, watched: Sequence[str]) -> None:
        self.graph, self.comparison = graph, Comparison(graph)
        outputs = tuple(dict.fromkeys((*watched, *graph.results)))
        self._program = lower(replace(graph, inputs=graph.sources, outputs=outputs, states=()), plan, core)

    def follow(self, runs: Runs, exact: list[Values], watched: Sequence[str]) -> Iterator[Values]:
        program, state = self._program, runs.state
        reference = Reference(program, runs.lanes)
        for inputs, wanted in zip(runs.steps, exact, strict=True):
            given = starting_values(self.graph, inputs, state)
            stored = reference.run([port.encoding.encode(given[port.name]) for port in program.inputs])
            values = {
                port.name: port.encoding.decode(y) for port, y in zip(program.outputs, stored, strict=True)
            }
            state = next_state(self.graph, values)
            outputs = self.graph.outputs
            self.comparison.add([wanted[name] for name in outputs], [values[name] for name in outputs])
            yield values


@dataclass(frozen=True)
class Verdict:
    score: Score
    outputs: list[dict[str, Any]]  # the figures of `Comparison`


def verdict_on(judge: Judge, plan: Plan, core: str, trials: Sequence[Runs], progress: Progress) -> Verdict:
    program = Compiled(judge.graph, plan, core, judge.watched)
    (score,) = judge.measure(trials, [program], progress, "Judging the program")
    return Verdict(score, program.comparison.figures())
