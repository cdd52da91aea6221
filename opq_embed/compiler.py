"""The whole job: read, optimize, fit, lower, render, check and store. The folder appears at the end."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from opq_embed import __version__
from opq_embed.backend.schedule import Request, check_before_fitting, schedule
from opq_embed.emit.camera import camera_helper
from opq_embed.emit.classes import class_names
from opq_embed.emit.library import Library, rendered, scratch_folder, write_files
from opq_embed.emit.model import ModelPrinter, Origin
from opq_embed.emit.names import check_name, default_name
from opq_embed.emit.project import LAYOUTS, project_files, render_project
from opq_embed.emit.self_test import render_self_test
from opq_embed.emit.tensors import write_tensors
from opq_embed.emit.timing import render_timing
from opq_embed.errors import CheckError, InputError
from opq_embed.fit import fit
from opq_embed.fit.state import closed, named_pairs
from opq_embed.fit.tensors import fit_tensors
from opq_embed.folder.contract import ModelContract
from opq_embed.folder.index import INDEX, Folder, ModelFolder, TensorFolder, save_folder
from opq_embed.folder.staging import staged
from opq_embed.folder.tensors import TensorContract
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.ir.sample_format import NO_OPTIONS, SampleFormat
from opq_embed.ir.tensors import PackedTensor
from opq_embed.options import Options, Pin, parse_pin
from opq_embed.passes import optimize
from opq_embed.progress import Progress, quietly
from opq_embed.readers import MODEL_SUFFIXES, arrays, read_model
from opq_embed.readers.files import check_file
from opq_embed.readers.labels import check_class_count
from opq_embed.readers.recorded.pixels import Pixels
from opq_embed.readers.samples import read_samples
from opq_embed.readers.tensors import TensorSource
from opq_embed.report.html import render_report
from opq_embed.run.compare import reference_answers
from opq_embed.run.verify import check_folder
from opq_embed.sizes import parse_size
from opq_embed.target import footprint
from opq_embed.target.board import DEFAULT_BOARD, Board, find_board
from opq_embed.target.programs import MissingToolError


@dataclass(frozen=True)
class Job:
    source: Path | Mapping[str, Any]
    output: Path
    options: Options
    name: str | None = None
    board: Board | str | os.PathLike[str] | None = None
    calibration: Any = None  # a path or arrays
    dimensions: Mapping[str, int] | None = None
    layout: str = "plain"
    check: bool = True
    constants: Mapping[str, float] | None = None
    signature: str | None = None
    cut_at: tuple[str, ...] = ()
    sample_format: SampleFormat = NO_OPTIONS
    request: Request = field(default_factory=Request)


def options_from(given: Mapping[str, Any]) -> Options:
    """Pick the options out of a command's or a call's arguments, where sizes and pins may be text."""
    values = {field.name: given[field.name] for field in fields(Options)}
    flash, pins = values["flash"], values["pins"]
    values["flash"] = parse_size(flash) if isinstance(flash, str) else flash
    pins = [pins] if isinstance(pins, str | Pin) else pins or ()
    values["pins"] = tuple(pin if isinstance(pin, Pin) else parse_pin(pin) for pin in pins)
    values["state"] = tuple(values["state"])
    return Options(**values)


def request_from(given: Mapping[str, Any]) -> Request:
    """The same for the options that bear on the schedule."""
    ram, hop, axis = given["ram"], given["hop"], given["time_axis"]
    numbers = parse_size(ram) if isinstance(ram, str) else ram, hop, axis
    ram, hop, axis = (None if each is None else int(each) for each in numbers)
    return Request(ram=ram, rows=bool(given["rows"]), hop=hop, time_axis=axis)


def compile_folder(job: Job, progress: Progress = quietly) -> tuple[Folder, str]:
    """The folder, and a line on how its C was checked."""
    is_model = _is_model(job)
    if job.calibration is None:
        job.sample_format.check_without_samples("a model with --calibration", is_model)
    stem = job.source.stem if isinstance(job.source, Path) else "tensors"
    name = default_name(stem) if job.name is None else check_name(job.name)
    board = None if job.board is None else find_board(job.board)
    if job.layout not in LAYOUTS:
        raise InputError(f"--layout takes one of {', '.join(LAYOUTS)}, not {job.layout!r}")

    with staged(job.output, [INDEX, f"{name}.c", f"{name}.h", *project_files(name, job.layout)]) as path:
        if is_model:
            folder: Folder = _compile_model(job, path, name, board, progress)
        else:
            with _blaming(job):
                folder = compile_tensors(job.source, path, name, job.options, progress, board)
        with ThreadPoolExecutor(2) as pool:  # each waits on a C compiler
            measured = pool.submit(_memory, folder)
            checked = pool.submit(_check, folder) if job.check else None
            for _ in progress([measured], "Building and checking the C"):
                with _blaming(job):
                    folder = replace(folder, summary=folder.summary | {"memory": measured.result()})
                verdict = checked.result() if checked else "The C was not checked, as asked."
        _write_project(folder, job.layout)
        folder = save_folder(folder)
    return replace(folder, path=job.output.absolute()), verdict


def _is_model(job: Job) -> bool:
    if isinstance(job.source, Path):
        suffix = check_file(job.source).suffix.lower()
        if suffix in MODEL_SUFFIXES:
            return True
        if suffix not in arrays.SUFFIXES:
            known = ", ".join((*MODEL_SUFFIXES, *arrays.SUFFIXES))
            raise InputError(f"{job.source}: the name must end in one of {known}. Rename or export it.")
    with _blaming(job):
        for option, value in (
            ("--calibration", job.calibration),
            ("--dimension", job.dimensions or None),
            ("--constant", job.constants or None),
            ("--signature", job.signature),
            ("--cut-at", job.cut_at or None),
            ("--ram", job.request.ram),
            ("--rows", job.request.rows or None),
            ("--hop", job.request.hop),
        ):
            if value is not None:
                raise InputError(f"these are tensors, and {option} applies only to a model; drop it")
    return False


@contextlib.contextmanager
def _blaming(job: Job) -> Iterator[None]:
    """Name the source in errors from stages that do not know it."""
    try:
        yield
    except (InputError, CheckError) as error:
        if not isinstance(job.source, Path) or str(error).startswith(str(job.source)):
            raise
        raise (InputError if isinstance(error, InputError) else CheckError)(
            f"{job.source}: {error}"
        ) from None


def _compile_model(job: Job, path: Path, name: str, board: Board | None, progress: Progress) -> ModelFolder:
    assert isinstance(job.source, Path)
    target, options, format = board or find_board(DEFAULT_BOARD), job.options, job.sample_format
    request = replace(job.request, board_ram=board.ram if board else None)

    def linked_bytes(graph: Graph, plan: Plan) -> int:
        program = schedule(graph, plan, target.core, request).program
        with rendered(program) as library:
            return footprint.measure(library, ModelContract.of(program).entry_points, target).flash

    with _blaming(job):
        source_graph = optimize(
            read_model(
                job.source,
                job.dimensions,
                constants=job.constants,
                signature=job.signature,
                cut_at=job.cut_at,
                stream=options.stream,
            )
        )
        source_graph = closed(source_graph, named_pairs(source_graph, options.state))
        if format.classes:
            check_class_count(format.classes, source_graph)
        pixels = (
            Pixels.of(source_graph.shapes(source_graph.inputs)[0], format) if format.scales_pixels else None
        )
        if job.calibration is not None or not all(op.source_weights for op in source_graph.layers.values()):
            check_before_fitting(source_graph, options.arithmetic, target.core, request)  # as fitting is slow
    if job.calibration is None and source_graph.states:  # --stream has done its work, in the reader
        options = replace(options, stream=False)
    samples = None
    if job.calibration is not None:
        samples = read_samples(job.calibration, source_graph, format, progress=progress)
    with _blaming(job):
        fitted = fit(source_graph, samples, options, linked_bytes, progress, target.core)
        scheduled = schedule(fitted.graph, fitted.plan, target.core, request)
    program = scheduled.program
    printer = ModelPrinter(program, name)
    report = render_report(printer, fitted.summary, fitted.graph, fitted.plan, scheduled)
    helpers = camera_helper(name, pixels, program) if pixels else ""
    helpers += class_names(name, (samples.format if samples else format).classes or source_graph.classes)
    library = printer.files(helpers, _origin(job, board))
    write_files(path, library | render_self_test(printer) | {"report.html": report})
    contract, answers = ModelContract.of(program, printer.arrays), reference_answers(program)
    write_files(path, render_timing(name, contract))
    doubts = pixels.doubts(samples.take(slice(16))[0]) if pixels and samples else []
    summary = fitted.summary | {
        "schedule": scheduled.figures(fitted.graph, fitted.plan, target.core),
        "sample_format": (samples.format if samples else format).given(),
        "notes": [*(samples.notes if samples else ()), *doubts, *fitted.summary["notes"]],
    }
    return ModelFolder(path, name, board, summary, contract, answers, source_graph, fitted.graph, fitted.plan)


def _origin(job: Job, board: Board | None) -> Origin:
    """The options are written as keywords of `opq_embed.compile`. Paths are left out."""
    assert isinstance(job.source, Path)
    with job.source.open("rb") as source:
        sha256 = hashlib.file_digest(source, "sha256").hexdigest()
    given = (
        {"board": board and board.name} | vars(job.options) | vars(job.request) | job.sample_format.given()
    )
    given |= {"dimensions": job.dimensions, "constants": job.constants, "signature": job.signature}
    given |= {"cut_at": job.cut_at}
    settings = [f"{key}={value!r}" for key, value in given.items() if value or type(value) in (int, float)]
    return Origin(__version__, sha256, ", ".join(settings), is_for_one_family=board is not None)


def compile_tensors(
    source: TensorSource,
    folder: Path,
    name: str,
    options: Options,
    progress: Progress = quietly,
    board: Board | None = None,
) -> TensorFolder:
    """Write the library into `folder`. A flash budget is measured for `board`."""

    def linked_bytes(packed: list[PackedTensor]) -> int:
        with scratch_folder() as scratch:
            write_tensors(scratch, "net", packed, options.arithmetic)
            return footprint.measure(Library(scratch, "net"), (), board or find_board(DEFAULT_BOARD)).flash

    fitted = fit_tensors(source, options, linked_bytes, progress)
    symbols = write_tensors(folder, name, fitted.packed, options.arithmetic)
    contract = TensorContract(options.arithmetic, fitted.packed)
    summary = {
        "arithmetic": options.arithmetic or "both",
        "constant_bytes": contract.constant_bytes,
        "tensors": [row | {"symbol": symbol} for row, symbol in zip(fitted.rows, symbols, strict=True)],
        "notes": fitted.notes,
    }
    return TensorFolder(folder, name, board, summary, contract, contract.answers())


def _memory(folder: Folder) -> dict[str, int | None]:
    """What the library takes, which must fit the board. Without a link, its flash is unknown."""
    board, contract = folder.board, folder.contract
    flash, constant_bytes = None, contract.constant_bytes
    if board and constant_bytes <= board.flash:
        with contextlib.suppress(MissingToolError):
            flash = footprint.measure(folder, contract.entry_points, board).flash
    if board and (flash or constant_bytes) > board.flash:
        raise CheckError(
            f"it needs {f'{flash:,}' if flash else f'over {constant_bytes:,}'} bytes of flash and "
            f"{board.name} has {board.flash:,}. Use fewer --bits, a --flash budget, or a larger board"
        )
    return {"flash": flash, "constants": constant_bytes, "arena": contract.arena_bytes}


def _check(folder: Folder) -> str:
    try:
        compared = check_folder(folder)
    except MissingToolError as error:
        return f"The C was not checked. {error}"
    return f"Checked on the host: the C and the reference agree on all {compared:,} values."


def _write_project(folder: Folder, layout: str) -> None:
    files = render_project(
        folder.name,
        layout,
        headers=[path.name for path in folder.path.glob("*.h")],
        board=folder.board,
        model=folder.contract if isinstance(folder, ModelFolder) else None,
        summary=folder.summary,
    )
    write_files(folder.path, files)
