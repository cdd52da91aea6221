"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`.

They import what is slow inside `run`, so that --help answers at once.
"""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from opq_embed import __version__
from opq_embed.cli.samples import SIGNED
from opq_embed.errors import OpqError

COMMANDS = {
    "compile": "turn a model or a file of tensors into a folder of C",
    "verify": "compare the C with the Python reference, on the host or in QEMU",
    "evaluate": "measure the accuracy of the C beside the source model's",
    "profile": "count instructions a layer, and flash, RAM and stack as linked",
    "analyze": "show error by method, width and alpha; without a source, the paper's tables",
    "runtime": "write the runtime alone, as opq.h and its sources",
    "boards": "list the built-in boards",
    "cmake": "print the path of the CMake module that regenerates C from a model",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opq-embed",
        description="Compile neural networks to small, fast, bit-exact C for microcontrollers.",
        epilog="Exit status: 0 done; 1 a check failed or the budget cannot be met; 2 bad usage or input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        module = importlib.import_module(f"{__name__}.{name}")
        description = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=description, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # tensor names need not suit the terminal
    arguments = build_parser().parse_args(_with_flags_attached(sys.argv[1:] if argv is None else argv))
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {  # nohup ignores a hang-up, and must go on doing so
        each: signal.signal(each, _terminate) for each in endings if signal.getsignal(each) != signal.SIG_IGN
    }
    try:
        arguments.run(arguments)
        print(end="", flush=True)  # sys.stdout is None if the caller closed it
    except OpqError as error:
        print(f"opq-embed: error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("opq-embed: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; without this Python complains again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:  # such as a full disk under the temporary folder
        print(f"opq-embed: error: {error}", file=sys.stderr)
        return OpqError.exit_status
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    return 0


def _with_flags_attached(words: Sequence[str]) -> list[str]:
    """argparse would take the value in `--cflags -Os` or `--pixels -1:1` for an option."""
    rest = iter(words)
    return [f"{word}={next(rest, '')}" if word in ("--cflags", *SIGNED) else word for word in rest]


def _terminate(number: int, frame: FrameType | None) -> None:
    """Unwind, so that temporary files go and a half-replaced folder is restored."""
    raise SystemExit(128 + number)
