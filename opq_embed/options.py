"""The compile options that bear on quantization."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.tensors import UNQUANTIZED
from opq_embed.quant.methods import Recipe

WIDTHS = (2, 3, 4, 5, 6, 7, 8)


def _check_bits(bits: object, option: str) -> None:
    if bits is not None and not (isinstance(bits, Integral) and bits in (*WIDTHS, UNQUANTIZED)):
        raise InputError(f"{option} takes 2 to 8 bits, or 32 for unquantized weights, not {bits!r}")


@dataclass(frozen=True)
class Pin:
    """Settings for the layers whose names match a shell-style pattern. Later pins win."""

    pattern: str
    bits: int | None = None
    method: str | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        _check_bits(self.bits, f"--pin {self.pattern!r}")
        if (self.bits, self.method, self.alpha) == (None, None, None):
            raise InputError(f"--pin {self.pattern!r} sets nothing: give bits, method or alpha")
        if self.bits == UNQUANTIZED and (self.method, self.alpha) != (None, None):
            raise InputError(f"--pin {self.pattern!r}: unquantized weights have no method or alpha")
        Recipe(4, self.method or "power", self.alpha)

    def matches(self, name: str) -> bool:
        return name == self.pattern or fnmatchcase(name, self.pattern)  # a name may itself hold brackets


@dataclass(frozen=True)
class Options:
    """None means that the option was not given."""

    bits: int | None = None
    flash: int | None = None  # bytes
    arithmetic: str | None = None
    method: str | None = None
    alpha: float | None = None
    clip: float | None = None
    granularity: str | None = None
    group_size: int | None = None
    fidelity: float | None = None
    pins: tuple[Pin, ...] = ()
    stream: bool = False  # the samples are consecutive, so state carries from one to the next
    state: tuple[str, ...] = ()  # pairs of ports, as INPUT:OUTPUT

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # as from np.arange; summaries must be plain JSON
                object.__setattr__(self, name, value.item())
        _check_bits(self.bits, "--bits")
        given = [f"--{name}" for name in ("bits", "flash", "fidelity") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each decide the widths: give only one")
        if self.flash is not None and not (isinstance(self.flash, Integral) and self.flash > 0):
            raise InputError(f"--flash takes a positive size such as 48K, not {self.flash!r}")
        if self.fidelity is not None and not (isinstance(self.fidelity, Real) and 0 < self.fidelity < 1):
            raise InputError(
                f"--fidelity takes a number between 0 and 1 such as 0.995, not {self.fidelity!r}"
            )
        if self.arithmetic not in (None, "fixed", "float"):
            raise InputError(f"--arithmetic takes fixed or float, not {self.arithmetic!r}")
        if self.granularity is not None and self.group_size is not None:
            raise InputError("--granularity and --group-size both say what shares a scale: give only one")
        if self.arithmetic == "fixed" and UNQUANTIZED in (self.bits, *(pin.bits for pin in self.pins)):
            raise InputError("32 bits leaves weights in floating point, which needs --arithmetic float")
        if self.bits == UNQUANTIZED and self._shared() and not any(pin.bits in WIDTHS for pin in self.pins):
            option = next(iter(self._shared())).replace("_", "-")
            raise InputError(
                f"--bits 32 leaves the weights unquantized, so --{option} has no effect: drop one"
            )
        Recipe(4, **self._shared())

    def _shared(self) -> dict[str, Any]:
        names = "method", "alpha", "clip", "granularity", "group_size"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def shapes_weights(self) -> bool:
        """Whether the user has said how weights are to be quantized, so that none may be left in float."""
        return bool(self._shared() or self.bits or self.flash or self.fidelity or self.pins)

    def width(self, layer: str) -> int | None:
        """The width that the user asked of a layer, if any."""
        pinned = [pin.bits for pin in self.pins if pin.bits is not None and pin.matches(layer)]
        return pinned[-1] if pinned else self.bits

    def recipe(self, layer: str, bits: int | None = None) -> Recipe:
        """How to quantize a layer: at `bits`, else at the width asked of it, else at 8."""
        settings = self._shared()
        for pin in (pin for pin in self.pins if pin.matches(layer)):
            if pin.method is not None:
                settings["method"] = pin.method
                if pin.method in ("symmetric", "affine"):
                    settings.pop("alpha", None)
            if pin.alpha is not None:
                settings["alpha"] = pin.alpha
        try:
            return Recipe(bits or self.width(layer) or 8, **settings)
        except InputError as error:
            raise InputError(f"layer {layer!r}: {error}") from None

    def check_pins(self, layers: Collection[str]) -> None:
        for pin in self.pins:
            if not any(pin.matches(layer) for layer in layers):
                names = ", ".join(map(repr, list(layers)[:12])) + (", ..." if len(layers) > 12 else "")
                raise InputError(f"--pin {pin.pattern!r} matches no layer with weights; they are {names}")
            if pin.bits is None and all(
                self.width(layer) == UNQUANTIZED for layer in layers if pin.matches(layer)
            ):
                raise InputError(f"--pin {pin.pattern!r} matches only unquantized layers: give it bits too")


def parse_pin(text: str) -> Pin:
    """From such as `conv*:bits=4,alpha=0.6`. The last colon ends the pattern."""
    pattern, _, settings = text.rpartition(":")
    types = {"bits": int, "method": str, "alpha": float}
    try:
        pairs = [setting.split("=") for setting in settings.split(",")]
        values = {key.strip(): types[key.strip()](value.strip()) for key, value in pairs}
    except (KeyError, ValueError):
        values = {}
    if not pattern or not values or len(values) != len(pairs):
        raise InputError(
            f"--pin {text!r}: write PATTERN:SETTINGS with bits, method or alpha: 'conv*:bits=4,alpha=0.6'"
        )
    return Pin(pattern, **values)
