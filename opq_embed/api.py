"""`opq_embed.compile` and `opq_embed.load`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opq_embed.folder.index import Folder, ModelFolder, open_folder, output_path
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.kinds import checks_kinds
from opq_embed.options import Pin
from opq_embed.run.model import Model
from opq_embed.target.board import Board

if TYPE_CHECKING:
    from opq_embed.run.tensors import Tensors

StrPath = str | os.PathLike[str]
Numbers = Any  # one, a list or an array of them, or text such as "0.5,0.4,0.3"
Names = Any  # one, a list or an array of them, or text such as "x,y,z"


@checks_kinds
def compile(
    source: StrPath | Mapping[str, Any],
    output: StrPath,
    *,
    name: str | None = None,
    board: StrPath | Board | None = None,
    calibration: Any = None,
    pixels: Numbers = None,
    pixel_mean: Numbers = None,
    pixel_deviation: Numbers = None,
    colors: str | None = None,
    resize: str | None = None,
    sample_rate: int | None = None,
    full_scale: float | None = None,
    columns: Names = None,
    labels: Names = None,
    window_step: int | None = None,
    classes: Names = None,
    bits: int | None = None,
    flash: int | str | None = None,
    fidelity: float | None = None,
    arithmetic: str | None = None,
    method: str | None = None,
    alpha: float | None = None,
    clip: float | None = None,
    granularity: str | None = None,
    group_size: int | None = None,
    pins: Iterable[Pin | str] = (),
    stream: bool = False,
    state: Iterable[str] = (),
    dimensions: Mapping[str, int] | None = None,
    constants: Mapping[str, float] | None = None,
    signature: str | None = None,
    cut_at: Iterable[str] = (),
    ram: int | str | None = None,
    rows: bool = False,
    hop: int | None = None,
    time_axis: int | None = None,
    layout: str = "plain",
    check: bool = True,
) -> Model | Tensors:
    """Write the C for a model, a file of tensors or a dict of arrays into the folder `output`, and load it.

    The keywords are the options of `opq-embed compile`. `calibration` is a path, an array of samples, or a
    dict with an array for each input.
    """
    # Slow to import, and `load` needs none of it.
    from opq_embed.compiler import Job, compile_folder, options_from, request_from

    options = options_from(locals())
    origin = source if isinstance(source, Mapping) else Path(source)
    job = Job(
        origin,
        output_path(output),
        options,
        name,
        board,
        calibration,
        dimensions,
        layout,
        check,
        constants=constants,
        signature=signature,
        cut_at=(cut_at,) if isinstance(cut_at, str) else tuple(cut_at),
        sample_format=SampleFormat.of(locals()),
        request=request_from(locals()),
    )
    return _loaded(compile_folder(job)[0])


@checks_kinds
def load(directory: StrPath) -> Model | Tensors:
    """What `compile` returned when it wrote the folder."""
    return _loaded(open_folder(directory))


def _loaded(folder: Folder) -> Model | Tensors:
    if isinstance(folder, ModelFolder):
        return Model(folder)
    from opq_embed.run.tensors import Tensors  # slow to import, and no model needs it

    return Tensors(folder)
