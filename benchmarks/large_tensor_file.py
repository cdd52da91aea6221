"""Time and peak memory of `opq-embed compile` on a file of 100 million weights. Needs a Unix.

Arguments that it does not know go to `compile`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

COLUMNS = 2000
COMMAND = (sys.executable, "-c", "import sys; from opq_embed.cli import main; sys.exit(main())", "compile")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=int, default=100_000_000)
    parser.add_argument("--tensors", type=int, default=25)
    arguments, options = parser.parse_known_args()
    rows, random = arguments.weights // arguments.tensors // COLUMNS, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "large.npz")
        with zipfile.ZipFile(source, "w") as archive:
            for index in range(arguments.tensors):
                with archive.open(f"layer{index}.npy", "w", force_zip64=True) as file:
                    np.save(file, random.standard_normal((rows, COLUMNS), np.float32))
        child = subprocess.Popen(
            [*COMMAND, source, "-o", Path(scratch, "out"), *options], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{seconds:.1f} s of CPU; the largest process, C compiler included, took {peak / 1e9:.2f} GB")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())
