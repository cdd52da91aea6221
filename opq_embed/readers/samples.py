"""Input samples for calibration and evaluation, checked against a graph and converted a batch at a time."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph, Shape
from opq_embed.quant.checks import is_real
from opq_embed.readers.arrays import open_arrays

_ELEMENTS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Samples:
    name: str  # the file as the user gave it, for messages
    arrays: tuple[np.ndarray, ...]  # [samples, *shape] for each input, in their own type, perhaps memory maps
    labels: np.ndarray | None  # int64 [samples]
    targets: np.ndarray | None = None  # [samples, ...]: the file's y if it is numbers, be they labels or not

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, indices: Sequence[int] | np.ndarray | slice) -> list[np.ndarray]:
        picked = indices if isinstance(indices, slice) else np.asarray(indices, np.intp)
        return [np.array(array[picked], np.float32, order="C") for array in self.arrays]

    def batches(self, size: int) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))


def read_samples(source: Any, graph: Graph) -> Samples:
    """`source` is a path, a dict of arrays as in a file, an array, or a list with one for each input."""
    if isinstance(source, Samples):
        return source
    if isinstance(source, str | os.PathLike):
        name, loaders = (
            os.fspath(source),
            {key: array.load for key, array in open_arrays(os.fspath(source)).items()},
        )
        if name.lower().endswith(".npy"):
            loaders = {"x": loaders.popitem()[1]}
    else:
        name, loaders = (
            "samples",
            {key: _given(key, array).view for key, array in _named(source, graph).items()},
        )
    try:
        keys = _keys_of_inputs(list(loaders), graph.inputs)
        arrays = [_shaped(loaders[key](), key, graph.tensors[x].shape) for x, key in keys.items()]
        if len({len(array) for array in arrays}) > 1:
            counts = ", ".join(f"{len(array)} for '{x}'" for x, array in zip(keys, arrays, strict=True))
            raise _Fault(f"the inputs have different numbers of samples: {counts}. Give each as many")
        for key, array in zip(keys.values(), arrays, strict=True):
            _check_finite(array, key)
        has_labels = "y" in loaders and "y" not in keys.values()
        y = loaders["y"]() if has_labels else None
        labels = None if y is None else _labels(y, len(arrays[0]))
        return Samples(name, tuple(arrays), labels, None if y is None else y.reshape(len(arrays[0]), -1))
    except _Fault as fault:
        raise InputError(f"{name}: {fault}.") from None


class _Fault(Exception):
    """An input error that has yet to be given the file's name."""


def _named(source: Any, graph: Graph) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if isinstance(source, list | tuple) and len(source) == len(graph.inputs):
        return dict(zip(graph.inputs, source, strict=True))
    return {"x": source}


def _given(key: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"samples: those in '{key}' differ in shape. Give each the input's shape.") from None
    if not is_real(array.dtype):
        raise InputError(
            f"samples: '{key}' holds {array.dtype} values, not real numbers. Give a numeric array."
        )
    return array


def short_name(port: str) -> str:
    """A TFLite tensor called serving_default_audio:0 is audio to Keras and in the model's signature."""
    return re.sub(r"^serving_default_|:0$", "", port)


def _keys_of_inputs(keys: list[str], inputs: Sequence[str]) -> dict[str, str]:
    by_name = {name: name if name in keys else short_name(name) for name in inputs}
    if len(set(by_name.values()).intersection(keys)) == len(inputs):
        return by_name
    candidates = ["x"] if "x" in keys else [key for key in keys if key != "y" or len(keys) == 1]
    if len(inputs) == len(candidates) == 1:
        return {inputs[0]: candidates[0]}
    found = ", ".join(f"'{key}'" for key in keys[:10]) or "nothing"
    if len(inputs) == 1:
        raise _Fault(f"it holds {found}. Call the samples 'x', and any labels 'y'")
    needed = ", ".join(f"'{name}'" for name in inputs)
    raise _Fault(f"it holds {found}, but the model needs an array named for each of its inputs: {needed}")


def _long_axes(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _shaped(array: np.ndarray, key: str, shape: Shape) -> np.ndarray:
    """Axes of extent 1 may come and go, as they cannot change the order of the values."""
    if not array.size:
        raise _Fault(f"'{key}' is empty. Save at least one sample")
    wanted = _long_axes(shape)
    if _long_axes(array.shape) == wanted:
        return array.reshape(1, *shape)
    if _long_axes(array.shape[1:]) == wanted:
        return array.reshape(len(array), *shape)
    if _long_axes(array.shape[1:]) == _long_axes(shape[1:]) and len(array) % shape[0] == 0:
        return array.reshape(-1, *shape)  # a model with a fixed batch takes several rows a run
    if array.ndim > 1 and array.shape[0] == 1:
        return _shaped(array[0], key, shape)
    expected = ", ".join(["N", *map(str, shape[1:] if shape[:1] == (1,) else shape)])
    raise _Fault(
        f"'{key}' has shape {list(array.shape)}, but the model expects [{expected}]. {_hint(array, shape)}"
    )


def _hint(array: np.ndarray, shape: Shape) -> str:
    given, wanted = _long_axes(array.shape[1:]), _long_axes(shape)
    to_last, to_first = given[1:] + given[:1] == wanted, given[-1:] + given[:-1] == wanted
    if to_last and to_first:
        return "Channels-first and channels-last seem to be swapped: use np.swapaxes on these two axes"
    if to_last:
        return "The samples seem to be channels-first, and the model channels-last: use np.moveaxis(x, 1, -1)"
    if to_first:
        return "The samples seem to be channels-last, and the model channels-first: use np.moveaxis(x, -1, 1)"
    if math.prod(given) == math.prod(wanted):
        return "The sizes agree, so reshape or transpose them to the model's layout"
    return "Prepare them exactly as the model's input"


def _check_finite(array: np.ndarray, key: str) -> None:
    if array.dtype.kind in "iub":
        return
    step = max(_ELEMENTS_AT_ONCE // array[0].size, 1)
    for start in range(0, len(array), step):
        with np.errstate(over="ignore"):
            part = array[start : start + step].astype(np.float32, copy=False)
        sound = np.isfinite(part).reshape(len(part), -1).all(axis=1)
        if not sound.all():
            raise _Fault(
                f"sample {start + sound.argmin()} of '{key}' holds NaN, infinity or a value past float32. "
                "Remove or repair it"
            )


def _labels(y: np.ndarray, count: int) -> np.ndarray | None:
    """Class numbers or one-hot rows. Anything else is a regression's target, which has no top-1."""
    if y.size == count:
        rows = y.reshape(count, 1).astype(np.float64)
    elif y.shape[:1] == (count,):
        rows = y.reshape(count, -1).astype(np.float64)
    else:
        raise _Fault(f"'y' has shape {list(y.shape)}, but there are {count} samples. Give one label for each")
    if not np.isfinite(rows).all():
        raise _Fault("'y' holds NaN or infinity. Remove the samples that have no label")
    if rows.shape[1] == 1:
        is_whole = (rows == np.rint(rows)).all() and np.abs(rows).max() < 2**31
        return rows[:, 0].astype(np.int64) if is_whole else None
    is_one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
    return rows.argmax(axis=1) if is_one_hot else None
