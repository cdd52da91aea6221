"""opq-embed runtime"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", required=True, help="the folder to write")
    add("--name", default="opq", help="starts every file name and symbol (default: opq)")
    add("--arithmetic", choices=("fixed", "float"), help="keep only one (default: both)")
    add(
        "--fraction-bits",
        type=int,
        metavar="F",
        help="the Q format of the fixed x^0.4: 0 to 31 (default: 16)",
    )
    add("--bits", type=int, metavar="N", help="serve only this width, in less flash (default: 2 to 8)")


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.emit.library import write_files
    from opq_embed.emit.names import check_name
    from opq_embed.emit.runtime import render_runtime
    from opq_embed.folder.index import output_path
    from opq_embed.folder.staging import staged

    name = "opq" if arguments.name == "opq" else check_name(arguments.name)
    files = render_runtime(name, arguments.arithmetic, arguments.fraction_bits, arguments.bits)
    with staged(output_path(arguments.output, for_runtime=True)) as folder:
        write_files(folder, files)
    print(
        f"Wrote {arguments.output}: include {name}.h, and compile its .c files with the rest of the firmware."
    )
