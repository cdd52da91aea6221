"""One writer at a time in a folder. The system ends a lock with its process, however that ends."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for the folder's other users, in this process or another. It leaves no file behind."""
    if sys.platform == "win32":  # which cannot lock a folder, but removes a lock file safely
        import filelock

        with filelock.FileLock(folder / ".opq-embed-lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
