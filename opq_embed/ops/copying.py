"""Strided copies, which also change encodings: what the operators that move values are lowered to."""

from collections.abc import Callable, Iterable

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Fields, Function, Place, in_arena
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.axes import Axis, axes_table, merged, visited

ROW_OVERHEAD = 24  # in units of what one strided element costs more than a contiguous one


def in_order_lead(lowering: Lowering, source: str, target: str) -> int:
    """The lead of a kernel that reads each element before it writes the same one."""
    return max(0, lowering.nbytes(target) - lowering.nbytes(source))


def words(size: int) -> int:
    return -(-size // 4)


def stored_limits(lowering: Lowering, tensor: str) -> np.ndarray:
    """The least and greatest stored values that a tensor's limits and type allow."""
    return lowering.encoding(tensor).encode(np.array(lowering.graph.tensors[tensor].limits))


def can_alias(lowering: Lowering, source: str, target: str) -> bool:
    """Whether the source's stored values are the target's too."""
    if lowering.graph.tensors[source].constant is not None:
        return False
    (least, most), (low, high) = stored_limits(lowering, source), stored_limits(lowering, target)
    return lowering.encoding(source) == lowering.encoding(target) and low <= least and most <= high


def widest_unit(size: int, byte_counts: Iterable[int]) -> int:
    """The bytes to move at a time, given all the lengths and offsets that must stay aligned."""
    return max(size, int(np.gcd.reduce([4, *byte_counts])))


def strided_copy(
    layer: str, source: Fields, source_encoding: Encoding, target: Place, encoding: Encoding, axes: list[Axis]
) -> tuple[Function, Fields]:
    """`source` is an `opq_operand_t`. The strides are the source's and the target's, in elements."""
    axes, size = merged(axes), encoding.dtype.itemsize
    if source_encoding == encoding and axes[-1][1:] == (1, 1):
        *outer, run = axes
        start = 0 if source["constant"] else source["offset"].offset
        elements = [run.length, *(stride for axis in outer for stride in axis[1:])]
        # A constant array is aligned only for its own type.
        aligned = source["constant"].values.itemsize if source["constant"] else 4
        unit = widest_unit(size, [aligned, start, target.offset, *(count * size for count in elements)])
        group = unit // size
        outer = [Axis(length, first // group, second // group) for length, first, second in outer]
        axes, size = merged([*outer, Axis(run.length // group)]), unit
    inner = min(axes, key=lambda axis: ROW_OVERHEAD / axis.length + (axis[1:] != (1, 1)))
    axes.remove(inner)
    fields = {"x": source, "y": target, "axes": axes_table(layer, axes)}
    fields |= {"count": inner.length, "x_step": inner.first, "y_step": inner.second}
    if source_encoding == encoding:
        return Function("opq_copy", "ops/copy.h", (size, inner.first != 1, inner.second != 1)), fields
    (term,), offset, shift = arith.fit_terms([source_encoding], encoding)
    variant = source_encoding.dtype.itemsize, size, inner[1:] != (1, 1)
    fields |= {"term": arith.with_offset(term, offset), "shift": shift}
    return Function("opq_convert", "ops/convert.h", variant), fields


def call_in_input_encoding(
    node: Node,
    lowering: Lowering,
    kernel: Function,
    fields: Callable[[Place], Fields],
    lead: int | None = None,
) -> None:
    """Call a kernel that only moves values, and convert them afterwards if the output's encoding differs.

    `fields` is given the place that the kernel writes.
    """
    (x,), (y,) = node.inputs, node.outputs
    source, encoding, count = lowering.encoding(x), lowering.encoding(y), lowering.graph.tensors[y].size
    target = lowering.place(y)
    if source.type == encoding.type:
        leads = None if lead is None else {x: lead}
        lowering.call(node, kernel, fields(target), leads=leads, finishes=source == encoding)
        stage = target
    else:
        stage = lowering.allocate("tensor", count * source.dtype.itemsize)
        lowering.calls.append(Call(node.name, kernel, fields(stage)))
    if source != encoding:
        copy = strided_copy(node.name, in_arena(stage), source, target, encoding, [Axis(count)])
        lowering.call(node, *copy)


def _elements(step: Step, memory: Memory, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The source's values in the order that they are copied, and where each goes."""
    sources, targets = visited(step.axes, Axis(step.count, step.x_step, step.y_step))
    dtype, lowest = arith.integer_type(size), int(sources.min())
    if step.x["constant"]:
        values = step.x["constant"].values.view(dtype)[sources]
        return np.broadcast_to(values, (memory.samples, len(values))), targets
    return memory.view(step.x["offset"].moved(lowest * size), dtype).take(sources - lowest, 1), targets


@twin("opq_copy")
def _copy(step: Step, memory: Memory, size: int, x_strided: int, y_strided: int) -> None:
    values, targets = _elements(step, memory, size)
    memory.view(step.y, values.dtype)[:, targets] = values


@twin("opq_convert")
def _convert(step: Step, memory: Memory, x_bytes: int, y_bytes: int, strided: int) -> None:
    values, targets = _elements(step, memory, x_bytes)
    results = arith.saturate(arith.apply_term(step.term, arith.widen(values)) >> step.shift, y_bytes)
    memory.view(step.y, results.dtype)[:, targets] = results
