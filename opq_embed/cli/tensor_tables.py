"""What `compile` and `profile` print for a file of tensors."""

from typing import Any

from opq_embed.cli.common import print_table


def print_summary(summary: dict[str, Any]) -> None:
    tensors = summary["tensors"]
    rows = [
        [
            row["name"],
            row["weights"],
            row["bits"],
            row["method"] or "-",
            row["alpha"],
            row["bytes"],
            100 * row["error"],
        ]
        for row in tensors
    ]
    weights, size = (sum(row[key] for row in tensors) for key in ("weights", "bytes"))
    mean_bits = sum(row["bits"] * row["weights"] for row in tensors) / weights if weights else None
    total = ["total", weights, mean_bits, "", None, size, None]
    print_table(("tensor", "weights", "bits", "method", "alpha", "bytes", "error %"), [*rows, total])
    print(
        "The error is the root mean square of the change, over that of the weights.",
        *summary["notes"],
        sep="\n",
    )


def print_profile(result: dict[str, Any]) -> None:
    columns = ("tensor", "function", "weights", "instructions", "cycles")
    print_table(
        (*columns, "cycles/weight"),
        (
            [
                *(call[column] for column in columns),
                call["cycles"] / call["weights"] if call["cycles"] else None,
            ]
            for call in result["calls"]
            if call["weights"]
        ),
    )
    print(
        "Flash: {flash:,} bytes ({code:,} of code, {constants:,} of constants); --gc-sections drops what is unused.\n"
        "RAM: {stack:,} bytes of stack, {static_ram:,} static.\n"
        "Instructions are exact, from QEMU for {board}. Cycles are a model, with no wait states.".format(
            **result
        )
    )
