"""A model of what each mix of widths costs and loses, which adds up over layers."""

import numpy as np

from opq_embed.backend.weights.decoding import MACS_FOR_EACH_WEIGHT
from opq_embed.fit import policy
from opq_embed.fit.planner import Planner, Widths
from opq_embed.options import WIDTHS
from opq_embed.quant.allocation import frontier

_DECODER_BYTES = 300  # of code, for each width that a convolution of some size uses
_CODE_BYTES, _ROW_BYTES = 4096, 6  # what a model takes besides its codes, roughly


class Mixes:
    """`fixed` widths are settled; those of the `free` layers are chosen, from `least_bits` up."""

    def __init__(
        self, planner: Planner, fixed: Widths, free: list[str], minds_speed: bool, least_bits: int = WIDTHS[0]
    ) -> None:
        rounder = planner.rounder
        self._ties = ties = rounder.ties
        free = [name for name in free if name == ties[name][0]]
        self._fixed, self._free = fixed, free
        self.widths = WIDTHS[WIDTHS.index(least_bits) :]

        sizes = np.array([rounder.layers[name].weights.size for name in free], float)
        products = sizes * [rounder.uses[name] * len(ties[name]) for name in free]
        is_conv = np.array([rounder.layers[name].sums_channels for name in free])
        self._has_decoder = is_conv & (sizes * MACS_FOR_EACH_WEIGHT >= products.sum())
        self._costs = np.ceil(np.outer(sizes, self.widths) / 8)
        self.overhead = _CODE_BYTES + _ROW_BYTES * sum(
            len(rounder.layers[name].bias) for name in rounder.stored
        )
        if minds_speed:  # one percent of the time is worth one percent of the flash, as both are at 4 bits
            by_width = {bits: planner.cycles(bits, planner.wide) for bits in self.widths}
            cycles = np.array(
                [[by_width[bits][name] * len(ties[name]) for bits in self.widths] for name in free]
            )
            price = (self.overhead + sizes.sum() / 2) / max(sum(by_width[4].values()), 1)
            self._costs += price * (cycles - cycles.min(axis=1, keepdims=True))

        errors = np.array([[rounder.error(name, bits) for bits in self.widths] for name in free])
        sensitivities = np.array(planner.sensitivities(free))
        # A layer that the samples hardly exercise may matter on other inputs, so lean towards equal widths.
        sensitivities += policy.SENSITIVITY_PRIOR * sizes * np.median(sensitivities / (sizes + 1))
        self._losses = sensitivities[:, None] * np.maximum(errors, 1e-15)
        self._frontier = frontier(self._costs, self._losses, _DECODER_BYTES, self._has_decoder)

    def __len__(self) -> int:
        return len(self._frontier.costs)

    def __getitem__(self, index: int) -> Widths:
        """The mixes that no other beats, by rising cost and falling loss."""
        return self._complete([self.widths[choice] for choice in self._frontier.choices[index]])

    def uniform(self, bits: int) -> Widths:
        return self._complete([bits] * len(self._free))

    def cost(self, widths: Widths) -> float:
        decoders = {widths[name] for name, pays in zip(self._free, self._has_decoder, strict=True) if pays}
        return self._total(self._costs, widths) + _DECODER_BYTES * len(decoders)

    def loss(self, widths: Widths) -> float:
        return self._total(self._losses, widths)

    def best(self, cost: float) -> Widths:
        """The most faithful that costs no more, or failing that the narrowest."""
        affordable = np.flatnonzero(self._frontier.costs <= cost)
        return self[affordable[-1]] if len(affordable) else self.uniform(self.widths[0])

    def _complete(self, chosen: list[int]) -> Widths:
        widths = self._fixed | {
            name: bits for first, bits in zip(self._free, chosen, strict=True) for name in self._ties[first]
        }
        return {name: widths[name] for name in self._ties if name in widths}

    def _total(self, table: np.ndarray, widths: Widths) -> float:
        return float(
            sum(row[self.widths.index(widths[name])] for row, name in zip(table, self._free, strict=True))
        )
