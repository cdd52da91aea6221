"""Input samples for calibration and evaluation, checked against a graph and converted a batch at a time."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph, Shape
from opq_embed.ir.sample_format import NO_OPTIONS, SampleFormat
from opq_embed.progress import Progress, quietly
from opq_embed.quant.checks import is_real
from opq_embed.readers.arrays import SUFFIXES, open_arrays
from opq_embed.readers.files import check_file
from opq_embed.readers.labels import LabelError, check_borne_out, read_labels
from opq_embed.readers.recorded import is_recorded, read_recorded
from opq_embed.readers.recorded.recording import long_axes
from opq_embed.readers.recorded.spool import SpooledArray

_ELEMENTS_AT_ONCE = 1 << 22
_NO_LABELS = (
    "No labels were found: they are a subfolder for each class, or the CSV column that --labels names."
)

Loader = Callable[[], np.ndarray]
SampleArray = np.ndarray | SpooledArray


@dataclass(frozen=True, eq=False)
class Samples:
    name: str  # the file as the user gave it, for messages
    arrays: tuple[SampleArray, ...]  # [samples, *shape] for each input, perhaps still on disk
    labels: np.ndarray | None  # int64 [samples]
    targets: np.ndarray | None = None  # [samples, values]: the right answers as numbers, labels or not
    format: SampleFormat = NO_OPTIONS  # how they were read, with what the files showed of classes and columns
    notes: tuple[str, ...] = ()
    target_names: tuple[str, ...] = ()  # the headings of a CSV file

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, indices: Sequence[int] | np.ndarray | slice) -> list[np.ndarray]:
        picked = indices if isinstance(indices, slice) else np.asarray(indices, np.intp)
        return [np.array(array[picked], np.float32, order="C") for array in self.arrays]

    def batches(self, size: int) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))


def read_samples(
    source: Any,
    graph: Graph,
    given: SampleFormat = NO_OPTIONS,
    stored: SampleFormat = NO_OPTIONS,
    progress: Progress = quietly,
    needs_labels: bool = False,
) -> Samples:
    """`source` is a path, a dict of arrays as in a file, an array, or a list with one for each input.

    `stored` fills in the options that were not given. Faulty labels are left out, unless they are needed.
    """
    if isinstance(source, Samples):
        return source
    is_path, format = isinstance(source, str | os.PathLike), given.over(stored)
    name = os.fspath(source) if is_path else "samples"
    candidates: list[_Candidate] = []
    if is_path and name and is_recorded(Path(name)):
        recording = read_recorded(Path(name), graph.shapes(graph.inputs), given, stored, progress)
        format = replace(format, headings=recording.headings)
        samples = Samples(name, recording.arrays, None, None, format, (recording.note,))
        for each in recording.answers:
            note = f"The labels are from {each.origin}."
            candidates.append(_Candidate(each.y.view, partial(recording.place, each), note, each.headings))
        if needs_labels and not candidates:
            samples = _noted(samples, _NO_LABELS)
        are_meant = bool(given.labels or given.classes)  # a subfolder or a column of text may be anything
    else:
        given.check_applies_to(None)
        arrays, load_y = _read_arrays(name, _loaders(name) if is_path else _given(source, graph), graph)
        samples, are_meant = Samples(name, arrays, None, None, format), True
        candidates += [_Candidate(load_y, "sample {}".format)] if load_y else []
    causes = []
    for candidate in candidates:
        try:
            return _labelled(samples, candidate, graph, is_doubted=not needs_labels)
        except (InputError, LabelError) as error:
            causes.append(str(error).removeprefix(f"{name}: ").rstrip("."))
    if causes and needs_labels and are_meant:
        raise InputError(f"{name}: {causes[0]}.")
    return _noted(samples, f"The labels were not used: {causes[0]}.") if causes else samples


@dataclass(frozen=True)
class _Candidate:
    """What may hold the labels."""

    load: Loader
    place: Callable[[int], str]  # of a sample, for messages
    note: str = ""
    headings: tuple[str, ...] = ()


def _labelled(samples: Samples, candidate: _Candidate, graph: Graph, is_doubted: bool) -> Samples:
    labels = read_labels(candidate.load(), len(samples), graph, samples.format.classes, candidate.place)
    if is_doubted and labels.numbers is not None and labels.targets is None:
        check_borne_out(labels.numbers, samples.take, graph)
    format = replace(samples.format, classes=labels.classes)
    samples = replace(samples, labels=labels.numbers, targets=labels.targets, format=format)
    return _noted(replace(samples, target_names=candidate.headings), candidate.note, labels.note)


def _noted(samples: Samples, *notes: str) -> Samples:
    return replace(samples, notes=(*samples.notes, *filter(None, notes)))


def _loaders(path: str) -> dict[str, Loader]:
    if check_file(path).suffix.lower() not in SUFFIXES:
        raise InputError(
            f"{path}: not a file of samples. Give {', '.join(SUFFIXES)}, .csv or .wav, or a folder of "
            "images, WAV files or CSV files."
        )
    loaders = {key: array.load for key, array in open_arrays(path, only_numbers=False).items()}
    return {"x": loaders.popitem()[1]} if path.lower().endswith(".npy") else loaders


def _read_arrays(
    name: str, loaders: dict[str, Loader], graph: Graph
) -> tuple[tuple[np.ndarray, ...], Loader | None]:
    """The inputs, and what loads any labels."""
    try:
        keys = _keys_of_inputs(list(loaders), graph.inputs)
        arrays = [_shaped(loaders[key](), key, graph.tensors[x].shape) for x, key in keys.items()]
        if len({len(array) for array in arrays}) > 1:
            counts = ", ".join(f"{len(array)} for '{x}'" for x, array in zip(keys, arrays, strict=True))
            raise _Fault(f"the inputs have different numbers of samples: {counts}. Give each as many")
        for key, array in zip(keys.values(), arrays, strict=True):
            _check_finite(array, key)
    except _Fault as fault:
        raise InputError(f"{name}: {fault}.") from None
    return tuple(arrays), None if "y" in keys.values() else loaders.get("y")


class _Fault(Exception):
    """An input error that has yet to be given the file's name."""


def _given(source: Any, graph: Graph) -> dict[str, Loader]:
    if isinstance(source, list | tuple) and len(source) == len(graph.inputs):
        source = dict(zip(graph.inputs, source, strict=True))
    named = source if isinstance(source, Mapping) else {"x": source}
    return {key: partial(_as_array, key, values) for key, values in named.items()}


def _as_array(key: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"samples: '{key}' is not an array ({error}). Give each the same shape.") from None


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


def _shaped(array: np.ndarray, key: str, shape: Shape) -> np.ndarray:
    """Axes of extent 1 may come and go, as they cannot change the order of the values."""
    if not is_real(array.dtype):
        raise _Fault(f"'{key}' holds {array.dtype} values, not real numbers. Give a numeric array")
    if not array.size:
        raise _Fault(f"'{key}' is empty. Save at least one sample")
    wanted = long_axes(shape)
    if long_axes(array.shape) == wanted:
        return array.reshape(1, *shape)
    if long_axes(array.shape[1:]) == wanted:
        return array.reshape(len(array), *shape)
    if long_axes(array.shape[1:]) == long_axes(shape[1:]) and len(array) % shape[0] == 0:
        return array.reshape(-1, *shape)  # a model with a fixed batch takes several rows a run
    if array.ndim > 1 and array.shape[0] == 1:
        return _shaped(array[0], key, shape)
    expected = ", ".join(["N", *map(str, shape[1:] if shape[:1] == (1,) else shape)])
    raise _Fault(
        f"'{key}' has shape {list(array.shape)}, but the model expects [{expected}]. {_hint(array, shape)}"
    )


def _hint(array: np.ndarray, shape: Shape) -> str:
    given, wanted = long_axes(array.shape[1:]), long_axes(shape)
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
