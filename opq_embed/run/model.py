"""A compiled model, run on this machine through its generated C."""

from __future__ import annotations

import functools
import math
import os
import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cffi
import numpy as np
from numpy.typing import ArrayLike

from opq_embed.emit.library import Library, scratch_folder
from opq_embed.errors import InputError
from opq_embed.folder.contract import Port
from opq_embed.folder.index import ModelFolder
from opq_embed.kinds import checks_kinds
from opq_embed.target.toolchain import build_library

_ALIGNMENT = 16
# The library serves only this machine, whose vector units run it two to four times as fast.
_FLAGS = (
    "-O3",
    "-ffp-contract=off",
    "-fno-delete-null-pointer-checks",  # or GCC 12 can drop a call in the C of older folders: see opq_at
    *(["-march=native"] if platform.machine() in ("x86_64", "AMD64") else []),
)
_PROTOTYPES = {
    "run": "void {}(void *);",
    "reset": "void {}(void *);",
    "run_rows": "void {}(void *, void (*)(void *, uint32_t, void *), void *);",
}
_SAMPLES_A_THREAD = 16  # fewer do not pay for starting it


class Snapshot:
    """A library's text, read at once because its folder may be gone or compiled again by the first use."""

    def __init__(self, library: Library) -> None:
        self._name = library.name
        paths = [*library.sources, *library.path.glob(f"{library.name}*.h")]
        self._files = {path.name: path.read_bytes() for path in paths}

    def open(self, declarations: str) -> tuple[cffi.FFI, Any]:
        """Build it, and load it into this process."""
        ffi = cffi.FFI()
        ffi.cdef(declarations)
        with scratch_folder() as scratch:
            copy = Library(scratch, self._name)
            for file, content in self._files.items():
                (copy.path / file).write_bytes(content)
            return ffi, ffi.dlopen(str(build_library(copy.sources, copy.path, _FLAGS)))


class Model:
    """Real values in and out, in the source model's layout and order. The C is built on first use."""

    def __init__(self, folder: ModelFolder) -> None:
        self.folder = folder
        self.name, self.summary = folder.name, folder.summary
        self.inputs, self.outputs = folder.contract.inputs, folder.contract.outputs
        self._snapshot = Snapshot(folder)

    def __repr__(self) -> str:
        return f"<opq_embed.Model {self.name} in {self.folder.path}>"

    def reset(self) -> None:
        """Return the state, if the model has any, to where it started."""
        self._instance.reset()

    def run(self, inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
        """One sample: an array for each input, and one back for each output. State carries over.

        A model with a hop takes the new steps, or a whole window, which it goes through hop by hop.
        """
        stored = self._instance.run(self._encode(inputs, batched=False), stream=True)
        return [values[0] for values in self._decode(stored)]

    @checks_kinds
    def run_batch(self, inputs: Sequence[ArrayLike], stream: bool = False) -> list[np.ndarray]:
        """The same with a leading axis of samples, each from a fresh state unless they are a stream."""
        return self._decode(self.run_stored(self._encode(inputs, batched=True), stream))

    def run_stored(self, inputs: Sequence[np.ndarray], stream: bool = False) -> list[np.ndarray]:
        """`run_batch` on stored values, [samples, elements] for each input and output."""
        threads = min(os.cpu_count() or 1, len(inputs[0]) // _SAMPLES_A_THREAD)
        if stream and self.folder.contract.has_state:
            return self._instance.run(inputs, stream=True)
        if threads < 2:
            return self._new_instance().run(inputs, stream=False)
        shares = zip(*(np.array_split(values, threads) for values in inputs), strict=True)
        instances = [self._new_instance() for _ in range(threads)]
        with ThreadPoolExecutor(threads) as pool:  # cffi lets go of the interpreter lock
            results = list(pool.map(_Instance.run, instances, shares, [False] * threads))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    @functools.cached_property
    def library(self) -> tuple[cffi.FFI, Any]:
        """The C, built and opened."""
        # Ports are declared as plain bytes: their types come from the contract, as the header's do.
        functions = [
            _PROTOTYPES.get(function, "void *{}(void *);").format(f"{self.name}_{function}")
            for function in self.folder.contract.entry_points
        ]
        return self._snapshot.open("".join(functions))

    @functools.cached_property
    def _instance(self) -> _Instance:
        return self._new_instance()

    def _new_instance(self) -> _Instance:
        return _Instance(self.folder, *self.library)

    def _encode(self, inputs: Sequence[ArrayLike], batched: bool) -> list[np.ndarray]:
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self.inputs):
            names = ", ".join(repr(port.name) for port in self.inputs)
            raise InputError(f"{self.name} takes a list with one array for each of its inputs: [{names}]")
        contract, ports = self.folder.contract, list(self.inputs)
        window = contract.feed.shape if contract.feed and contract.feed.hop else None
        real = [_real(ports[i], values, batched, None if i else window) for i, values in enumerate(inputs)]
        for port, values in zip(ports, real, strict=True):
            if self.folder.graph.tensors[port.name].is_whole and (values != np.rint(values)).any():
                raise InputError(
                    f"input {port.name!r} takes whole numbers, such as tokens, and these have fractions"
                )
        if real and real[0].shape[1] > ports[0].size:  # whole windows, which the instance cuts into hops
            stored = [port.encoding.encode(values) for port, values in zip(ports, real, strict=True)]
        else:
            stored = contract.stored_inputs(real)
        if len({len(values) for values in stored}) > 1:
            raise InputError(
                f"the inputs have different numbers of samples: {[len(each) for each in stored]}"
            )
        return stored

    def _decode(self, stored: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            port.encoding.decode(values).reshape(len(values), *port.shape)
            for port, values in zip(self.outputs, stored, strict=True)
        ]


class _Instance:
    """An arena, and views of the ports in it."""

    def __init__(self, folder: ModelFolder, ffi: cffi.FFI, library: Any) -> None:
        contract = folder.contract
        self._memory = np.zeros(contract.arena_bytes + _ALIGNMENT, np.uint8)
        self._arena = ffi.from_buffer(self._memory[-self._memory.ctypes.data % _ALIGNMENT :])
        self._contract, self._run = contract, getattr(library, f"{folder.name}_{contract.entry_points[0]}")
        self._reset = getattr(library, f"{folder.name}_reset") if contract.has_state else None

        def view(function: str, port: Port) -> np.ndarray:
            start = getattr(library, f"{folder.name}_{function}")(self._arena)
            return np.frombuffer(
                ffi.buffer(start, port.size * port.encoding.dtype.itemsize), port.encoding.type
            )

        ports = list(enumerate(contract.inputs))[contract.takes_rows :]
        self._inputs, self._supply = [view(f"input{index}", port) for index, port in ports], []
        if contract.feed and contract.takes_rows:
            image = np.empty(contract.inputs[0].size, contract.inputs[0].encoding.type)
            rows = image.reshape(contract.feed.rows, -1)

            def fill(_: Any, row: int, destination: Any) -> None:
                ffi.memmove(destination, rows[row], rows[row].nbytes)

            self._inputs.insert(0, image)
            self._supply = [ffi.callback("void(void *, uint32_t, void *)", fill), ffi.NULL]
        self._outputs = [view(f"output{index}", port) for index, port in enumerate(contract.outputs)]
        self.reset()

    def reset(self) -> None:
        if self._reset:
            self._reset(self._arena)

    def run(self, inputs: Sequence[np.ndarray], stream: bool) -> list[np.ndarray]:
        samples = len(inputs[0])
        results = [np.empty((samples, view.size), view.dtype) for view in self._outputs]
        firsts = (
            self._contract.hops_of(inputs[0]) if inputs[0][:1].size > self._inputs[0].size else inputs[:1]
        )
        for sample in range(samples):
            if not stream:
                self.reset()
            for first in firsts:
                for view, values in zip(self._inputs, (first, *inputs[1:]), strict=True):
                    view[:] = values[sample]
                self._run(self._arena, *self._supply)
            for view, values in zip(self._outputs, results, strict=True):
                values[sample] = view
        return results


def _real(port: Port, values: ArrayLike, batched: bool, window: tuple[int, ...] | None) -> np.ndarray:
    """[samples, elements], of the port or else of the whole `window` that its hops make."""
    try:
        real = np.asarray(values)
    except ValueError as error:
        raise InputError(f"input {port.name!r} is not an array: {error}") from None
    if not np.can_cast(real.dtype, np.float64, "same_kind"):
        raise InputError(f"input {port.name!r} takes real numbers, not {real.dtype}")
    batch = real if batched else real[None]
    # Axes of 1 may come and go, and a flat array is unambiguous; any other shape is another layout.
    given, *wanted = (
        [extent for extent in shape if extent != 1]
        for shape in (batch.shape[1:], port.shape, (port.size,), window or port.shape)
    )
    if batch.ndim == 0 or given not in wanted:
        expected = ["samples", *port.shape] if batched else port.shape
        raise InputError(
            f"input {port.name!r} takes shape [{', '.join(map(str, expected))}], not {list(real.shape)}"
        )
    if not port.encoding.is_float and np.isnan(batch).any():
        raise InputError(f"input {port.name!r} holds NaN, which fixed-point arithmetic cannot store")
    return batch.reshape(len(batch), math.prod(given))
