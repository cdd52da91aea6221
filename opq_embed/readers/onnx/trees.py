"""Decision trees. All go down one level at a time, by look-ups in tables of their nodes."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import capacity, formulas, indexing, layers, moves
from opq_embed.readers.onnx.classical import Floats, classified
from opq_embed.readers.onnx.types import as_float, reads_like
from opq_embed.readers.translation import require
from opq_embed.readers.values import Value, reshape

_RELATIONS = {
    "BRANCH_LEQ": "less_equal",
    "BRANCH_LT": "less",
    "BRANCH_GTE": "greater_equal",
    "BRANCH_GT": "greater",
}
_DEEPEST = 256


def _totals(
    x: Value,
    outputs: int,
    votes: tuple[list[int], list[int], list[int], list[float]],  # each one's tree, node, output and weight
    /,
    *,
    nodes_treeids: list[int],
    nodes_nodeids: list[int],
    nodes_modes: list[str],
    nodes_featureids: list[int],
    nodes_values: list[float],
    nodes_truenodeids: list[int],
    nodes_falsenodeids: list[int],
    nodes_missing_value_tracks_true: list[int] | None = None,
    nodes_hitrates: Floats = None,
    base_values: Floats = None,
) -> Value:
    x, modes = moves.with_rank(as_float(x), 2), sorted(set(nodes_modes) - {"LEAF"}) or ["BRANCH_LEQ"]
    require(nodes_modes=(modes, [[each] for each in _RELATIONS]))
    is_leaf = np.array(nodes_modes) == "LEAF"
    order = np.argsort(~is_leaf, stable=True)  # leaves first, so that only they need a row of weights
    places = {(nodes_treeids[each], nodes_nodeids[each]): place for place, each in enumerate(order)}
    links = np.zeros((len(order), 3), np.int64)  # the feature, and where to go if the test holds and if not
    for place, each in enumerate(order):
        sides = (places[nodes_treeids[each], ids[each]] for ids in (nodes_truenodeids, nodes_falsenodeids))
        links[place] = (0, place, place) if is_leaf[each] else (nodes_featureids[each], *sides)
    if len(places) < len(order) or not 0 <= links[:, 0].min() <= links[:, 0].max() < x.shape[1]:
        raise InputError("its nodes repeat, or test a feature that its input lacks")
    capacity.check_shape([leaves := int(is_leaf.sum()), outputs])
    weights = np.zeros((leaves, outputs))
    for tree, node, output, weight in zip(*votes, strict=True):
        weights[places[tree, node], output] += weight

    roots = np.argsort(order)[np.unique(nodes_treeids, return_index=True)[1]]
    thresholds, holds_for_nan = np.array(nodes_values)[order], np.array(nodes_missing_value_tracks_true or [])
    reached: Value = np.tile(roots, (x.shape[0], 1))
    for _ in range(_depth(links, roots, leaves)):
        rows = _look_up(links, reached)
        feature, if_true, if_false = (moves.take(rows, -1, np.array(column)) for column in range(3))
        values = indexing.gather_elements(x, feature, 1)
        holds = formulas.compare(_RELATIONS[modes[0]], values, _look_up(thresholds, reached))
        if holds_for_nan.any():
            is_nan = formulas.compare("not_equal", values, values)
            holds = formulas.select(is_nan, _look_up(holds_for_nan[order], reached), holds)
        reached = formulas.select(holds, if_true, if_false)
    totals = layers.product(np.ones(len(roots), np.float32), _look_up(weights, reached))
    return layers.binary("add", totals, np.array(base_values or 0.0))


def _look_up(table: np.ndarray, places: Value) -> Value:
    """Unlike an embedding, it is never quantized."""
    if isinstance(places, np.ndarray):
        return table[places]
    y = formulas.pick_rows(table.reshape(len(table), -1), reshape(places, (-1,)))
    return reshape(y, places.shape + table.shape[1:])


def _depth(links: np.ndarray, reached: np.ndarray, leaves: int) -> int:
    for depth in range(_DEEPEST):
        if reached.max() < leaves:
            return depth
        reached = np.unique(links[reached, 1:])
    raise InputError(f"a tree is past the limit of {_DEEPEST} levels")


@reads_like(_totals, "TreeEnsembleRegressor", label="trees")
def regressor(
    x: Value,
    /,
    *,
    n_targets: int,
    target_treeids: list[int],
    target_nodeids: list[int],
    target_ids: list[int],
    target_weights: list[float],
    aggregate_function: Literal["SUM"] = "SUM",
    post_transform: Literal["NONE"] = "NONE",
    **nodes: Any,
) -> Value:
    """All its tests are of one relation. `nodes_hitrates` is only a hint."""
    return _totals(x, n_targets, (target_treeids, target_nodeids, target_ids, target_weights), **nodes)


@reads_like(_totals, "TreeEnsembleClassifier", label="trees")
def classifier(
    x: Value,
    /,
    *,
    class_treeids: list[int],
    class_nodeids: list[int],
    class_ids: list[int],
    class_weights: list[float],
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: Literal["NONE", "LOGISTIC", "SOFTMAX"] = "NONE",
    **nodes: Any,
) -> list[Value]:
    """As the regressor. Two classes have one score: a probability, or with any negative weight a logit."""
    labels = classlabels_strings or classlabels_int64s or []
    votes, is_binary = (class_treeids, class_nodeids, class_ids, class_weights), len(labels) == 2
    if is_binary:
        is_share = min(class_weights) >= 0
        require(
            class_ids=(set(class_ids), [{0}]),
            base_values=(len(nodes.get("base_values", ())), [0, 1]),
            post_transform=(post_transform, ["NONE"] if is_share else ["NONE", "LOGISTIC"]),
        )
        scores = layers.affine(_totals(x, 1, votes, **nodes), np.array([-1.0, 1]), np.array([is_share, 0.0]))
    else:
        scores = _totals(x, len(labels), votes, **nodes)
    return classified(scores, labels, post_transform)
