"""With a dynamic batch, the converter writes a dilated convolution as a plain one on pixels that are moved
into the batch and back. Dilating it again saves both copies."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from opq_embed.readers.tflite.file import FileOperator, Subgraph

_PLAIN = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}


def with_dilations(subgraph: Subgraph) -> Subgraph:
    """Both moves stay, with blocks of one pixel, so that they only pad and crop."""
    tensors, operators = list(subgraph.tensors), list(subgraph.operators)
    readers = defaultdict(list)
    for place, operator in enumerate(operators):
        for index in operator.inputs:
            readers[index].append(place)

    def constant(values: np.ndarray, like: int) -> int:
        data = np.frombuffer(values.astype(np.int32).tobytes(), np.uint8)
        tensors.append(replace(tensors[like], type="int32", shape=values.shape, data=data))
        return len(tensors) - 1

    for start, first in enumerate(subgraph.operators):
        chain = [start]
        while (
            first.node.operator == "SPACE_TO_BATCH_ND" and len(chain) < 5 and not _ends(operators[chain[-1]])
        ):
            outputs = operators[chain[-1]].outputs
            if len(outputs) != 1 or len(readers[outputs[0]]) != 1 or outputs[0] in subgraph.outputs:
                break
            chain += readers[outputs[0]]
        if not (found := _dilated(subgraph, [operators[place] for place in chain])):
            continue
        (block, paddings, crops), last = found, operators[chain[-1]]
        # What is padded only to be cropped again need not be computed.
        spare, ones = np.minimum(paddings, crops), constant(np.ones_like(block), first.inputs[1])
        for place, operator, margins in ((start, first, paddings), (chain[-1], last, crops)):
            operators[place] = replace(
                operator, inputs=[operator.inputs[0], ones, constant(margins - spare, ones)]
            )
        for place in chain[1:-1]:
            node, (x, *_) = operators[place].node, operators[place].inputs
            if "CONV" in node.operator:
                factors = dict(
                    zip(("dilation_h_factor", "dilation_w_factor"), [1, *block.tolist()][-2:], strict=True)
                )
                operators[place] = replace(
                    operators[place], node=replace(node, attributes=node.attributes | factors)
                )
            else:
                is_before = place == chain[1]
                moved = replace(
                    node,
                    operator="EXPAND_DIMS" if is_before else "SQUEEZE",
                    attributes={} if is_before else {"squeeze_dims": [1]},
                )
                operators[place] = FileOperator(
                    moved, [x, constant(np.array(1), ones)] if is_before else [x], operators[place].outputs
                )
    return replace(subgraph, tensors=tensors, operators=operators)


def _ends(operator: FileOperator) -> bool:
    return operator.node.operator == "BATCH_TO_SPACE_ND"


def _dilated(subgraph: Subgraph, chain: list[FileOperator]) -> list[np.ndarray] | None:
    """The block, paddings and crops, if it is a dilated convolution. In 1-D, each side has a reshape."""
    if len(chain) not in (3, 5) or not _ends(chain[-1]) or len(chain[0].inputs + chain[-1].inputs) != 6:
        return None
    conv = chain[len(chain) // 2]
    if (
        conv.node.operator not in ("CONV_2D", "DEPTHWISE_CONV_2D")
        or not conv.node.attributes.items() >= _PLAIN.items()
    ):
        return None
    if any(later.inputs[0] != earlier.outputs[0] for earlier, later in itertools.pairwise(chain)):
        return None
    if len(chain) == 5:
        shapes = [subgraph.tensors[each.outputs[0]].shape for each in chain]
        are_reshapes = {chain[1].node.operator, chain[3].node.operator} <= {
            "EXPAND_DIMS",
            "RESHAPE",
            "SQUEEZE",
        }
        if not are_reshapes or any(
            shapes[b] != (*shapes[a][:1], 1, *shapes[a][1:]) for a, b in ((0, 1), (3, 2))
        ):
            return None
    given = [subgraph.tensors[index] for each in (chain[0], chain[-1]) for index in each.inputs[1:]]
    rank = 2 if len(chain) == 3 else 1
    if [(each.type, each.shape, each.data.size) for each in given] != 2 * [
        ("int32", (rank,), 4 * rank),
        ("int32", (rank, 2), 8 * rank),
    ]:
        return None
    block, paddings, again, crops = (each.data.view(np.int32).reshape(each.shape) for each in given)
    return [block, paddings, crops] if np.array_equal(block, again) else None
