"""How files that are not arrays become a model's inputs. No scale is ever guessed."""

from __future__ import annotations

import csv
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from opq_embed.errors import InputError

IMAGES, SOUNDS, TABLES = "image files", "WAV files", "CSV files"
# The kinds of sample that each option bears on. The rest also describe a camera, or any labels.
_APPLIES_TO = {
    "resize": (IMAGES,),
    "sample_rate": (SOUNDS,),
    "full_scale": (SOUNDS,),
    "columns": (TABLES,),
    "labels": (TABLES,),
    "window_step": (SOUNDS, TABLES),
}
_PIXEL_SCALE = ("pixels", "pixel_mean", "pixel_deviation")
_HIGHEST_RATE = 1_000_000


@dataclass(frozen=True)
class SampleFormat:
    """The options of that name. None means that one was not given."""

    pixels: tuple[float, float] | None = None
    pixel_mean: tuple[float, ...] | None = None
    pixel_deviation: tuple[float, ...] | None = None
    colors: str | None = None
    resize: str | None = None
    sample_rate: int | None = None
    full_scale: float | None = None
    columns: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    window_step: int | None = None
    classes: tuple[str, ...] | None = None
    headings: tuple[str, ...] | None = None  # no option: those of the calibration file's input columns

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> SampleFormat:
        """Picked out of a command's or a call's arguments, or a stored summary. Lists may be text."""
        values = {}
        for name in (field.name for field in fields(cls)):
            if given.get(name) is not None:
                parse, rule = _RULES[name]
                try:
                    values[name] = parse(given[name])
                except (ArithmeticError, TypeError, ValueError, csv.Error):
                    raise InputError(f"{_option(name)} takes {rule}, not {given[name]!r}") from None
        return cls(**values)

    def __post_init__(self) -> None:
        if (self.pixel_mean is None) != (self.pixel_deviation is None):
            raise InputError("--pixel-mean and --pixel-deviation go together; for no change give 0 or 1")
        if self.pixels is None and max((*(self.pixel_mean or ()), *(self.pixel_deviation or ()), 0)) > 1:
            raise InputError(
                "--pixel-mean and --pixel-deviation are of pixels from 0 to 1, and these are larger; "
                "add --pixels 0:255 if that is what they are of"
            )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, stored: SampleFormat) -> SampleFormat:
        """These options, and `stored` where they are silent. A scale of pixels is replaced as a whole."""
        return replace(stored, **dict.fromkeys(_PIXEL_SCALE * self.scales_pixels) | self.given())

    @property
    def scales_pixels(self) -> bool:
        return self.pixels is not None or self.pixel_mean is not None

    def check_applies_to(self, kind: str | None) -> None:
        for name in self.given():
            if kind not in _APPLIES_TO.get(name, (kind,)):
                kinds = " or ".join(_APPLIES_TO[name])
                raise InputError(f"{_option(name)} applies only to samples that are {kinds}; drop it")

    def check_without_samples(self, missing: str, is_model: bool = False) -> None:
        """A model's header has a use for the classes, and for how a camera's pixels are scaled."""
        allowed = ("classes", *(*_PIXEL_SCALE, "colors") * self.scales_pixels) if is_model else ()
        for name in (name for name in self.given() if name not in allowed):
            raise InputError(f"{_option(name)} says how samples are read; drop it, or give {missing}")


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def _numbers(value: Any, separator: str = ",") -> tuple[float, ...]:
    items = (
        value.split(separator) if isinstance(value, str) else value if hasattr(value, "__len__") else [value]
    )
    numbers = tuple(map(float, items))
    return _require(bool(numbers) and all(math.fabs(each) < 1e30 for each in numbers), numbers)


def _positive(value: Any) -> tuple[float, ...]:
    return _require(min(numbers := _numbers(value)) > 1e-8, numbers)


def _range(value: Any) -> tuple[float, float]:
    low, high = _numbers(value, ":")
    return _require(low != high, (low, high))


def _one_positive(value: Any) -> float:
    (number,) = _positive(value)
    return number


def _count(value: Any, most: int = 1 << 31) -> int:
    number = _one_positive(value)
    return _require(number.is_integer() and number <= most, int(number))


def _names(value: Any) -> tuple[str, ...]:
    is_list = not isinstance(value, str) and hasattr(value, "__len__")
    items = value if is_list else next(csv.reader([str(value)], skipinitialspace=True))
    names = tuple(str(each).strip() for each in items)
    return _require(bool(names) and all(names) and len(set(names)) == len(names), names)


def _one_of(*choices: str) -> tuple[Callable[[Any], str], str]:
    return lambda value: _require(str(value).lower() in choices, str(value).lower()), " or ".join(choices)


_COLUMNS = _names, "different headings or column numbers, as in ax,ay,az or 2-4"
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "pixels": (_range, "LOW:HIGH, the real values of pixels 0 and 255, as in 0:1 or -1:1"),
    "pixel_mean": (_numbers, "one number, or one for each channel, as in 0.485,0.456,0.406"),
    "pixel_deviation": (_positive, "one positive number, or one for each channel, as in 0.229,0.224,0.225"),
    "colors": _one_of("rgb", "bgr"),
    "resize": _one_of("stretch", "crop"),
    "sample_rate": (lambda value: _count(value, _HIGHEST_RATE), "the model's rate in Hz, as in 16000"),
    "full_scale": (_one_positive, "the real value of the loudest sound, as in 1 or 32768"),
    "columns": _COLUMNS,
    "labels": _COLUMNS,
    "window_step": (_count, "a positive whole number"),
    "classes": (_names, "the different names of the classes in the model's order, as in yes,no,other"),
    "headings": (tuple, "a list"),
}

NO_OPTIONS = SampleFormat()
