"""What `compile` and `profile` print for a file of tensors."""

from typing import Any

from opq_embed.cli.common import print_table


def print_summary(summary: dict[str, Any]) -> None:
    from opq_embed.report.summary import print_rows
    from opq_embed.report.tables import layer_rows

    tensors = summary["tensors"]
    print_rows(layer_rows({"layers": tensors, "activation_loss_share": None}))
    if quantized := [row for row in tensors if row["method"]]:
        weights, size = (sum(row[key] for row in quantized) for key in ("weights", "bytes"))
        print(f"{weights:,} weights in {size:,} bytes: {8 * size / weights:.2f} bits each, with scales.")
    for note in summary["notes"]:
        print(note)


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
        "Flash: {flash:,} bytes ({code:,} of code, {constants:,} of constants), with every function.\n"
        "RAM: {stack:,} bytes of stack, {static_ram:,} static.\n"
        "Instructions are exact, from QEMU for {board}. Cycles are a model, with no wait states.".format(
            **result
        )
    )
