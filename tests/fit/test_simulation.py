"""The simulation that guides the search gives what the program gives, for every operator and kernel."""

from dataclasses import replace

import numpy as np
import pytest
from ops_cases import GROUPS
from ops_tester import Bench
from product_cases import EVERY_KERNEL, build

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.fit.simulate import Runs, Simulation


def differences(graph, weights, encodings, program, stored):
    """For each output: its port, the simulation's values, and the program's less those, all in steps."""
    real = [
        port.encoding.decode(x).reshape(len(x), *port.shape)
        for port, x in zip(program.inputs, stored, strict=True)
    ]
    simulated = Simulation(graph, weights, encodings).run(Runs([real]), graph.outputs)
    for port, y in zip(program.outputs, Reference(program, len(real[0])).run(stored), strict=True):
        steps = simulated[port.name] / port.encoding.scale
        yield port, steps, y.astype(float) - port.encoding.zero_point - steps


@pytest.mark.parametrize("core", ["cortex-m4f", "cortex-m0plus", "cortex-m55", "rv32imc"])
@pytest.mark.parametrize("types", [(a, b) for a in ("int8", "int16") for b in ("int8", "int16")])
def test_kernels_have_no_offset_and_err_in_proportion_to_the_value(core, types):
    """A quiet channel lives within a few steps of zero, so an offset there would drown it."""
    graph, plan, stored, _ = build([replace(case, types=types) for case in EVERY_KERNEL])
    for port, steps, errors in differences(
        graph, plan.weights, plan.encodings, lower(graph, plan, core), stored
    ):
        # A bias counts whole products, each one step of the input times one level.
        node = graph.writers[port.name]
        product = np.abs(plan.weights[node.name].matrix.scales[:, 0]) * plan.encodings[node.inputs[0]].scale
        slack = product / port.encoding.scale / 2 + np.abs(steps) / 1024
        assert (np.abs(errors) <= 1.01 + slack).all(), port.name
        assert errors.size < 500 or abs(errors.mean()) < 0.25 + slack.mean() / 2, port.name


@pytest.mark.parametrize("group", GROUPS)
def test_operators_stay_within_their_stated_steps(group):
    bench = Bench(GROUPS[group], "fixed")
    for port, _, errors in differences(
        bench.graph, bench.weights, bench.encodings, bench.program, bench.inputs
    ):
        case = bench.cases[port.name]
        assert np.abs(errors).max() <= case.steps[port.encoding.type == "int16"] + 0.51, str(case)
