"""Pure functions from graph to graph."""

from collections.abc import Callable

from opq_embed.ir.graph import Graph, Node
from opq_embed.passes import arithmetic, attention, clamps, encodings, formulas, fourier, sound, views
from opq_embed.passes.dead_channels import remove_dead_channels
from opq_embed.passes.editor import Editor

__all__ = ["optimize", "remove_dead_channels"]

# Each tries one node, and says whether it changed anything.
REWRITES: list[Callable[[Editor, Node], bool]] = [
    arithmetic.fold_constants,
    clamps.drop_idle_clamp,
    clamps.drop_copy,
    views.merge_views,
    views.skip_concat,
    views.merge_concats,
    views.fold_transpose_into_dense,
    views.fold_padding,
    arithmetic.fuse_hard_swish,
    fourier.absorb_framing,
    sound.fuse_power,
    sound.fuse_bank,
    sound.fuse_logarithm,
    sound.fold_after_logarithm,
    sound.keep_bank_exact,
    attention.fold_scale_before_product,
    attention.fold_scale_after_product,
    arithmetic.fold_into_previous_layer,
    arithmetic.fold_scale_into_next_layer,
]


# These go first, while each formula is whole and none of its constants has moved into a layer.
RECOGNITIONS: list[Callable[[Editor, Node], bool]] = [
    arithmetic.fold_constants,
    formulas.recognise_gated,
    formulas.recognise_normalization,
    formulas.drop_token_arithmetic,
    formulas.fold_into_labels,
    fourier.recognise_sizes,
    fourier.recognise_matrix_transform,
    attention.fuse_mask,
    attention.drop_guard_against_nan,
]


def optimize(graph: Graph) -> Graph:
    """The same function of the inputs, to float rounding, in fewer nodes."""
    editor = Editor(graph)
    for recognise in RECOGNITIONS:
        for node in editor.nodes():
            recognise(editor, node)
    changes = 1
    while changes:
        changes = sum(clamps.hoist_clamp(editor, node) for node in reversed(list(editor.nodes())))
        changes += sum(_rewrite(editor, node.outputs[0]) for node in editor.nodes())
    for node in editor.nodes():
        encodings.inherit_encoding(editor, node)
    return editor.finish()


def _rewrite(editor: Editor, tensor: str) -> bool:
    """Rewrite whatever computes a tensor until nothing more applies."""
    changed = False
    while (node := editor.producers.get(tensor)) and any(rewrite(editor, node) for rewrite in REWRITES):
        changed = True
    return changed
