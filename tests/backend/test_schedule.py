"""No schedule changes a bit, and each keeps within its RAM."""

import re
from dataclasses import replace

import numpy as np
import pytest
from builds import BOARDS, STRICT
from ops_cases import GROUPS
from ops_tester import Bench
from product_cases import WINOGRAD_SHAPES, build
from random_networks import Network, random_network

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.backend.schedule import Request, schedule
from opq_embed.backend.schedule.order import leaner_order
from opq_embed.errors import CheckError, InputError
from opq_embed.folder.contract import ModelContract
from opq_embed.ir.window import Window
from opq_embed.ops.axes import row_major
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.interpolate import ONE, Interpolate
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.take import Take
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.run.compare import SANITIZERS, check_program
from opq_embed.run.harness import noise_inputs
from opq_embed.run.profile import profile_program

CORES = ("cortex-m4f", "cortex-m0plus", "cortex-m55")


def network(seed):
    return *random_network(seed, "float" if seed % 4 == 3 else "fixed"), CORES[seed % 3]


def least_ram(graph, plan, core, **options):
    with pytest.raises(CheckError) as refusal:
        schedule(graph, plan, core, Request(ram=1, **options))
    return int(re.search(r"needs ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))


def smallest(graph, plan, core, **options):
    return schedule(
        graph, plan, core, Request(ram=least_ram(graph, plan, core, **options), **options)
    ).program


def assert_same_bits(found, expected):
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]


def assert_bands_keep_the_bits(graph, plan, core):
    """Return the programs, from the smallest up."""
    plain = lower(graph, plan, core)
    inputs = noise_inputs(plain, 2)
    expected, programs = Reference(plain, 2).run(inputs), []
    for rows in (True, False):
        least = least_ram(graph, plan, core, rows=rows)
        for ram in (least, least * 3 // 2 if rows else None):
            programs.append(program := schedule(graph, plan, core, Request(ram=ram, rows=rows)).program)
            assert ram is None or program.arena_bytes + program.stack_bytes <= ram
            given = ModelContract.of(program).stored_inputs([plain.inputs[0].encoding.decode(inputs[0])])
            assert_same_bits(Reference(program, 2).run(given), expected)
    return programs


def least_hop(graph, plan, core, **options):
    try:
        return schedule(graph, plan, core, Request(hop=1, **options)).program
    except InputError as error:
        hop = int(re.search(r"Use --hop (\d+)", str(error))[1])
        return schedule(graph, plan, core, Request(hop=hop, **options)).program


def assert_hops_keep_the_bits(graph, plan, core, program):
    plain, feed = lower(graph, plan, core), program.feed
    steps, encoding = feed.shape[feed.axis], plain.inputs[0].encoding
    runs = -(-steps // feed.hop) + 2
    shape = [runs * feed.hop if axis == feed.axis else extent for axis, extent in enumerate(feed.shape)]
    stream, reference = encoding.encode(np.random.default_rng(0).uniform(-1, 1, shape)), Reference(program)
    for end in range(feed.hop, runs * feed.hop + 1, feed.hop):
        found = reference.run([stream.take(range(end - feed.hop, end), feed.axis)])
        if end >= steps:
            assert_same_bits(found, Reference(plain).run([stream.take(range(end - steps, end), feed.axis)]))


@pytest.mark.parametrize("seed", (0, 2, 3))
def test_bands_keep_the_bits(seed):
    programs = assert_bands_keep_the_bits(*network(seed))
    assert programs[0].loops
    assert check_program(programs[0 if seed else 2], flags=SANITIZERS)


@pytest.mark.parametrize("seed", (6, 7))
def test_hops_keep_the_bits(seed):
    graph, plan, core = network(seed)
    program = least_hop(graph, plan, core)
    assert_hops_keep_the_bits(graph, plan, core, program)
    assert sum(call.macs for call in program.calls) < sum(
        call.macs for call in lower(graph, plan, core).calls
    )
    assert seed % 2 or check_program(program, flags=SANITIZERS)


@pytest.mark.parametrize("seed, name", list(zip((0, 1, 4, 6), BOARDS, strict=True)))
def test_bands_on_each_core_within_the_stack_of_the_header(need_board, seed, name):
    board = need_board(name)
    program = smallest(*random_network(seed, "fixed", layers=5), board.core, rows=True)
    assert check_program(program, board, flags=STRICT)
    assert profile_program(program, board).stack <= program.stack_bytes


@pytest.mark.parametrize("name", BOARDS)
def test_the_deepest_kernels_keep_within_the_stack_of_the_header(need_board, name):
    board = need_board(name)
    programs = [Bench(GROUPS["recurrent"][:8], "fixed", board.core).program]
    programs += [lower(*build(WINOGRAD_SHAPES, "fixed")[:2], board.core)] if board.kernels == "dsp" else []
    for program in programs:
        assert profile_program(program, board).stack <= program.stack_bytes


@pytest.fixture(scope="module")
def chain():
    net, same = Network(0), Window((3, 3), before=(1, 1), after=(1, 1))
    net.wide_share = 0
    x = net.conv(net.input((1, 48, 24, 3)), 16, replace(same, stride=(2, 1)))
    x = net.conv(net.conv(x, 64, Window()), 8, same)
    return net.finish([net.global_pool(x)])


def test_bands_compute_nothing_twice_and_share_their_weights(chain):
    plain, banded = lower(*chain), smallest(*chain, "cortex-m4f", rows=True)
    assert banded.arena_bytes < plain.arena_bytes / 3
    assert sum(call.macs for call in banded.calls) == sum(call.macs for call in plain.calls)
    assert (
        max(buffer.size for buffer in banded.buffers.values() if buffer.kind == "tensor") < 24 * 24 * 64 / 4
    )


@pytest.mark.parametrize("core", CORES[:2])
def test_a_residual_block_in_bands_overwrites_its_own_input(core):
    net, same = Network(0), Window((3, 3), before=(1, 1), after=(1, 1))
    net.wide_share = 0
    x = net.input((1, 40, 12, 8))
    model = *net.finish([net.add(Binary("add"), x, net.conv(net.conv(x, 8, same), 8, same))]), core
    program = smallest(*model)
    assert program.address(program.outputs[0].place) == program.address(program.inputs[0].place)
    assert check_program(program, flags=SANITIZERS)


@pytest.mark.parametrize(
    "arithmetic, factor, has_corners_aligned", [("fixed", 2, 0), ("float", 4, 0), ("fixed", 2, 1)]
)
def test_bilinear_upsampling_runs_in_bands_if_its_rows_repeat(arithmetic, factor, has_corners_aligned):
    def places(size):
        centres = np.clip((np.arange(size * factor) + 0.5) / factor - 0.5, 0, size - 1)
        return np.rint(
            ONE * (np.linspace(0, size - 1, size * factor) if has_corners_aligned else centres)
        ).astype(np.uint32)

    net = Network(0, arithmetic)
    x = net.add(Interpolate(places(20), places(6)), net.conv(net.input((1, 20, 6, 1)), 12, Window()))
    model = *net.finish([net.conv(x, 1, Window((3, 3)))]), "cortex-m4f"
    program = assert_bands_keep_the_bits(*model)[2]
    assert (program.arena_bytes < lower(*model).arena_bytes / 2) != has_corners_aligned
    assert check_program(program, flags=SANITIZERS)
    assert_hops_keep_the_bits(*model, least_hop(*model))


@pytest.mark.parametrize("core", CORES)
def test_a_move_undoes_the_drift_of_a_chain(need_board, core):
    net = Network(0)
    net.wide_share, x = 0, net.input((1, 2, 40, 24))
    for _ in range(6):  # each starts a row before its input, and two rows are too few for bands to help
        x = net.conv(x, 24, Window((2, 1), before=(1, 0)))
    model = *net.finish([x]), core
    program = smallest(*model)
    assert "opq_move" in {call.kernel.name for call in program.calls}
    tops = [each.offset + each.size for each in program.buffers.values()]
    scratch = max(each.size for each in program.buffers.values() if each.kind == "scratch")
    assert max(tops) <= 3 * 40 * 24 + scratch
    inputs = noise_inputs(program, 2)
    assert_same_bits(Reference(program, 2).run(inputs), Reference(lower(*model), 2).run(inputs))
    assert check_program(program, flags=SANITIZERS)
    assert check_program(program, need_board(core), flags=STRICT)


def test_more_ram_is_never_much_slower(chain):
    least = least_ram(*chain, "cortex-m4f")
    cycles = [schedule(*chain, request=Request(ram=least * times)).chosen.cycles for times in (1, 2, 4, 16)]
    assert cycles == sorted(cycles, reverse=True)
    assert schedule(*chain).chosen.cycles <= 1.04 * cycles[-1] + 1


def test_a_board_shrinks_the_default_only_if_it_must(chain):
    default = schedule(*chain).chosen
    assert schedule(*chain, request=Request(board_ram=default.ram)).chosen == default
    assert schedule(*chain, request=Request(board_ram=default.ram - 1)).chosen.ram < default.ram
    with pytest.raises(
        CheckError, match=r"needs [\d,]+ bytes.* the board has 2,000; layer 'node\d' sets the peak"
    ):
        schedule(*chain, request=Request(board_ram=2000))


def test_a_refusal_says_when_float_takes_the_ram():
    with pytest.raises(CheckError, match="--arithmetic fixed"):
        schedule(*random_network(3, "float", layers=1), request=Request(ram=1))


def test_a_detectors_heads_run_before_its_trunk_goes_on():
    net = Network(0)
    net.wide_share, maps = 0, [net.input((1, 16, 16, 32))]
    for _ in range(4):
        maps.append(net.conv(maps[-1], 32, Window((1, 1))))
    graph, _ = net.finish([net.conv(each, 1, Window((1, 1))) for each in maps[1:]])
    assert [node.name for node in leaner_order(graph).nodes][:4] == ["node0", "node4", "node1", "node5"]


def test_a_hop_that_the_strides_do_not_divide_is_refused(chain):
    with pytest.raises(InputError, match="Use --hop 2 or --hop 4"):
        schedule(*chain, request=Request(hop=3))


def test_an_unclear_time_axis_is_asked_for():
    net = Network(0)
    model = net.finish([net.conv(net.input((1, 20, 30, 1)), 4, Window((3, 3)))])
    with pytest.raises(InputError, match=r"on axis 1 or 2\. Give --time-axis"):
        schedule(*model, request=Request(hop=1))
    assert schedule(*model, request=Request(hop=1, time_axis=1)).program.inputs[0].shape == (1, 1, 30, 1)


@pytest.mark.parametrize("seed", range(3))
def test_time_may_run_along_the_width(seed):
    net = Network(seed)
    x = net.conv(net.input((1, 9, 40, 2), channels_first=seed == 1), 8)
    x = net.pool(net.skip(net.elementwise(net.depthwise(net.pad(x)))))
    graph, plan = net.finish([net.pointwise(net.global_pool(x)), net.crop(x)])
    program = least_hop(graph, plan, CORES[seed], time_axis=3 if seed == 1 else 2)
    assert_hops_keep_the_bits(graph, plan, CORES[seed], program)
    plain = lower(graph, plan)
    assert [(port.name, port.shape) for port in program.outputs] == [(p.name, p.shape) for p in plain.outputs]
    assert sum(call.macs for call in program.calls) < 0.8 * sum(call.macs for call in plain.calls)


def normalized(net, x):
    channels = net.constant((net.shape(x)[1], 1, 1))
    return net.add(Unary("tanh"), net.add(Binary("multiply"), x, channels))


def focused(net, x):
    """YOLO's first layer: four strided slices, joined as channels."""
    (_, channels, height, width), strides = net.shape(x), row_major(net.shape(x))
    shape, steps = (1, channels, height // 2, width // 2), (0, strides[1], 2 * width, 2)
    return net.add(Concat(1), *(net.add(View(shape, steps, start), x) for start in (0, 1, width, width + 1)))


@pytest.mark.parametrize("prepare", [normalized, focused])
def test_work_on_a_channels_first_input_follows_its_rows(prepare):
    net = Network(2)
    x = prepare(net, net.input((1, 3, 40, 12)))
    (_, channels, height, width), strides = net.shape(x), row_major(net.shape(x))
    x = net.add(View((1, height, width, channels), (0, width, 1, strides[1])), x)
    model = *net.finish([net.global_pool(net.conv(x, 8, Window((3, 3))))]), "cortex-m4f"
    assert assert_bands_keep_the_bits(*model)[0].feed.image == (40, 12, 3)
    program = least_hop(*model)
    assert_hops_keep_the_bits(*model, program)
    assert program.feed.axis == 2
    assert sum(call.macs for call in program.calls) < sum(call.macs for call in lower(*model).calls) / 10


@pytest.mark.parametrize("core", CORES)
def test_a_band_may_need_a_kernel_that_the_whole_layer_does_not_take(core):
    net = Network(1)
    net.wide_share = 0
    x = net.conv(net.input((1, 20, 1, 4)), 8, Window((3, 1), before=(1, 0), after=(1, 0)))
    model = *net.finish([net.add(Depthwise(*net.parameters(8, 3), Window((3, 1))), x)]), core
    assert_hops_keep_the_bits(*model, least_hop(*model))


def test_reflected_padding_is_computed_again_and_the_rest_is_kept():
    net = Network(3)
    x = net.add(Take(2, (2, 1, *range(61), 59, 58, 57)), net.input((1, 1, 61, 3)))
    model = *net.finish([net.conv(x, 8, Window((1, 5)))]), "cortex-m4f"
    program = schedule(*model, Request(hop=3)).program
    assert_hops_keep_the_bits(*model, program)
    assert sum(call.macs for call in program.calls) == (2 + 3 + 3) * 8 * 15


def test_time_is_the_outer_axis_of_a_flattened_window():
    net = Network(0)
    x = net.add(Reshape((1, 1, 1, 27)), net.input((1, 9, 3)))
    assert schedule(*net.finish([net.pointwise(x)]), request=Request(hop=2)).program.inputs[0].shape == (
        1,
        2,
        3,
    )


def test_bands_beside_a_second_input_and_state():
    net = Network(5, "float")
    image, gains = net.input((1, 30, 8, 3)), net.input((1, 1, 1, 16))
    last = net.builder.state("last", np.ones((1, 30, 8, 2), np.float32))
    net.values[last] = np.ones((2, 1, 30, 8, 2), np.float32)
    x = net.add(Binary("multiply"), net.conv(image, 16, Window((3, 1), before=(2, 0))), gains)
    net.builder.assign(last, y := net.add(Binary("add"), net.conv(x, 2, Window()), last))
    model = *net.finish([net.global_pool(y)]), "cortex-m4f"
    plain, banded = lower(*model), smallest(*model, rows=True)
    inputs, references = noise_inputs(plain, 1), (Reference(plain), Reference(banded))
    for _ in range(2):
        assert_same_bits(*(reference.run(inputs) for reference in references))
    assert check_program(banded, flags=SANITIZERS)


def test_rows_are_refused_where_a_layer_needs_the_whole_image():
    net = Network(0)
    model = net.finish([net.conv(net.input((1, 8, 8, 1)), 4, Window((8, 8)))])
    with pytest.raises(InputError, match="node 'node0' needs all of input 'x'"):
        schedule(*model, request=Request(rows=True))
