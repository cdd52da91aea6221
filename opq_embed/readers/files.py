"""What is checked of any file before it is parsed."""

from pathlib import Path

from opq_embed.errors import InputError
from opq_embed.readers.refusals import EXPORT_LINES

_FROM_TORCH = (
    "a PyTorch file is a pickle, which can run code, so it is never opened. Export the model with "
    f"{EXPORT_LINES['torch']}, or its tensors with safetensors.torch.save_file"
)
_FROM_KERAS = f"Keras and TensorFlow files are not read. Convert the model with {EXPORT_LINES['keras']}"
_FROM_PICKLE = (
    "a pickle can run code, so it is never opened. Export a scikit-learn model with "
    f"{EXPORT_LINES['sklearn']}, or save arrays with numpy.savez"
)
_ADVICE_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt"), _FROM_TORCH),
    **dict.fromkeys((".h5", ".hdf5", ".keras", ".pb"), _FROM_KERAS),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _FROM_PICKLE),
}
_ADVICE_BY_START = {
    b"version https://git-lfs": "this is a Git LFS pointer. Fetch the real file with `git lfs pull`",
    b"\x89HDF\r\n": _FROM_KERAS,
    b"<!doctype html": "this is a web page, not the file itself. Download the raw file",
    b"<html": "this is a web page, not the file itself. Download the raw file",
    b"\x1f\x8b\x08\x08": "this file is compressed with gzip. Unpack it first",
}


def check_file(path: str | Path, limit: int | None = None) -> Path:
    """Refuse what is missing, empty, longer than `limit` bytes, or plainly another kind of file."""
    path = Path(path)
    try:
        problem = _problem(path, limit)
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    if problem:
        raise InputError(f"{path}: {problem}.")
    return path


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(128)


def _problem(path: Path, limit: int | None) -> str | None:
    if not path.exists():
        return "no such file. Check the path"
    if path.is_dir():
        saved_model = (path / "saved_model.pb").exists()
        return _FROM_KERAS if saved_model else "this is a folder. Name the file inside it"
    if not path.is_file():
        return "this is a pipe or a device. Save its contents to a file first"
    if advice := _ADVICE_BY_SUFFIX.get(path.suffix.lower()):
        return advice
    size = path.stat().st_size
    if size == 0:
        return "the file is empty. Save or download it again"
    if limit is not None and size > limit:
        return f"its {size:,} bytes are past the limit of {limit:,}. Use a smaller model"
    start = first_bytes(path).lstrip().lower()
    if start.startswith(b"pk") and b"/data.pkl" in start:
        return _FROM_TORCH
    return next(
        (advice for magic, advice in _ADVICE_BY_START.items() if start.startswith(magic.lower())), None
    )
