"""Quantizing a layer's weights without looking at samples."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from opq_embed.backend.weights.rules import level_rule
from opq_embed.fit.ties import tied_layers
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import LayerWeights
from opq_embed.options import UNQUANTIZED, WIDTHS, Options
from opq_embed.quant.compensation import Scheme
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.methods import Recipe

_LARGE_DENSE = 4096  # weights
_TABLE_SHARE = 0.03


class Rounder:
    def __init__(self, graph: Graph, options: Options, arithmetic: str) -> None:
        self.layers, self.uses = graph.layers, graph.weight_uses()
        self.options, self.arithmetic = options, arithmetic
        self.ties = tied_layers(graph, lambda name: (options.width(name), options.recipe(name, WIDTHS[-1])))
        self.stored = [name for name, family in self.ties.items() if name == family[0]]
        self._known: dict[tuple[str, int], LayerWeights] = {}

    def scheme(self, name: str, bits: int) -> Scheme:
        recipe = self.options.recipe(name, bits)
        if self.arithmetic == "float":
            # Only the plain line needs no table, and at many bits a curve gains little.
            table_bytes, code_bytes = 2 << bits, self.layers[name].weights.size * bits / 8
            is_dear = bits > 5 and table_bytes > _TABLE_SHARE * code_bytes
            return Scheme(recipe, 1 << (bits - 1), linear=True) if is_dear else Scheme(recipe)
        rule = level_rule(self.layers[name], self.uses[name], bits)
        if recipe.method == "power" and recipe.alpha in (None, 1) and rule.limit < 1 << (bits - 1):
            recipe = replace(
                recipe, method="symmetric", alpha=None
            )  # the same line, without its lowest level
        # A large dense or recurrent layer spends its time decoding, which is much faster without a table.
        op = self.layers[name]
        is_large_dense = (self.uses[name] == 1 or op.builds_state) and op.weights.size >= _LARGE_DENSE
        return Scheme(recipe, rule.limit, rule.linear, likes_lines=is_large_dense)

    def own_weights(self, name: str, bits: int) -> QuantizedMatrix | None:
        """A quantized source's weights, unless the user asks for something else."""
        source = self.layers[name].source_weights
        is_wanted = source is not None and self.options.recipe(name, bits) == Recipe(source.bits)
        return source if is_wanted else None

    def own_bits(self, name: str) -> int:
        """The width that loses next to nothing."""
        source = self.layers[name].source_weights
        return source.bits if source and self.own_weights(name, source.bits) else WIDTHS[-1]

    def code_bytes(self, widths: dict[str, int], layers: Iterable[str] | None = None) -> int:
        stored = (name for name in layers or self.layers if name == self.ties[name][0])
        sizes = (self.layers[name].weights.size * widths.get(name, UNQUANTIZED) for name in stored)
        return sum(-(-bits // 8) for bits in sizes)

    def mean_bits(self, widths: dict[str, int]) -> float:
        return 8 * self.code_bytes(widths) / max(self.weight_count, 1)

    @property
    def weight_count(self) -> int:
        return sum(self.layers[name].weights.size for name in self.stored)

    def tied(self, widths: dict[str, int]) -> dict[str, int]:
        """Layers that share their weights all take the most bits that any is given."""
        most = {name: max(widths.get(each, UNQUANTIZED) for each in self.ties[name]) for name in self.stored}
        return {name: bits for name in widths if (bits := most[self.ties[name][0]]) != UNQUANTIZED}

    def round(self, name: str, bits: int) -> LayerWeights:
        if (name, bits) not in self._known:
            op, first = self.layers[name], self.ties[name][0]
            matrix = self.own_weights(name, bits) or (
                self.scheme(name, bits).round(op.weights) if name == first else self.round(first, bits).matrix
            )
            self._known[name, bits] = LayerWeights(matrix, op.bias)
        return self._known[name, bits]

    def error(self, name: str, bits: int) -> float:
        """The squared error of plain rounding, relative to the weights."""
        return relative_error(self.layers[name].weights, self.round(name, bits).matrix.dequantize()) ** 2


def relative_error(exact: np.ndarray, approximate: np.ndarray) -> float:
    """The root mean square of the error, over that of the exact values."""
    exact = exact.astype(np.float64)
    return float(np.linalg.norm(approximate - exact) / max(float(np.linalg.norm(exact)), 1e-300))
