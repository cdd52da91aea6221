"""A model of what each mix of widths costs and loses, which adds up over layers."""

import numpy as np

from opq_embed.backend.weights.decoding import MACS_FOR_EACH_WEIGHT
from opq_embed.fit.planner import Planner, Widths
from opq_embed.options import WIDTHS
from opq_embed.quant.allocation import frontier

_FIRST_BITS = 4
_DECODER_BYTES = 300  # of code, for each width that a convolution of some size uses
# Wider weights multiply more slowly on cores without SIMD. A whole model at such a width is charged this
# share of its size at 4 bits.
_SLOWNESS = {5: 0.1, 6: 0.4, 7: 0.4, 8: 0.4}
_PRIOR = 0.25  # of the median sensitivity of a weight, which every weight is taken to have besides its own


class Mixes:
    """`fixed` widths are settled; those of the `free` layers are chosen, from `least_bits` up."""

    def __init__(
        self, planner: Planner, fixed: Widths, free: list[str], minds_speed: bool, least_bits: int = WIDTHS[0]
    ) -> None:
        rounder = planner.rounder
        self._fixed, self._free, self._order = fixed, free, list(rounder.layers)
        self.widths = WIDTHS[WIDTHS.index(least_bits) :]
        self.first = planner.attempt(self.uniform(_FIRST_BITS))

        sizes = np.array([rounder.layers[name].weights.size for name in free], float)
        products = sizes * [rounder.uses[name] for name in free]
        is_conv = np.array([rounder.layers[name].sums_channels for name in free])
        self._has_decoder = is_conv & (sizes * MACS_FOR_EACH_WEIGHT >= products.sum())
        self._costs = np.ceil(np.outer(sizes, self.widths) / 8)
        if minds_speed:
            shares = products / max(products.sum(), 1) * is_conv * (products > sizes)
            slowness = [_SLOWNESS.get(bits, 0) for bits in self.widths]
            self._costs += np.outer(shares, slowness) * sizes.sum() / 2

        errors = np.array([[rounder.error(name, bits) for bits in self.widths] for name in free])
        sensitivities = np.array(planner.sensitivities(free))
        # A layer that the samples hardly exercise may matter on other inputs, so lean towards equal widths.
        sensitivities += _PRIOR * sizes * np.median(sensitivities / (sizes + 1))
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

    def cheapest(self, loss: float) -> Widths:
        """The cheapest that loses no more, or failing that the widest."""
        enough = np.flatnonzero(self._frontier.losses <= loss)
        return self[enough[0]] if len(enough) else self.uniform(self.widths[-1])

    def best(self, cost: float) -> Widths:
        """The most faithful that costs no more, or failing that the narrowest."""
        affordable = np.flatnonzero(self._frontier.costs <= cost)
        return self[affordable[-1]] if len(affordable) else self.uniform(self.widths[0])

    def _complete(self, chosen: list[int]) -> Widths:
        widths = self._fixed | dict(zip(self._free, chosen, strict=True))
        return {name: widths[name] for name in self._order if name in widths}

    def _total(self, table: np.ndarray, widths: Widths) -> float:
        return float(
            sum(row[self.widths.index(widths[name])] for row, name in zip(table, self._free, strict=True))
        )
