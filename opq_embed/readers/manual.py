"""The manual's tables of operators, from the readers' own: `python -m opq_embed.readers.manual PAGE`."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

from opq_embed.readers.onnx import folding as onnx_folding
from opq_embed.readers.onnx import model as onnx_model
from opq_embed.readers.tflite import model as tflite_model
from opq_embed.readers.translation import Operator, Operators


def with_tables(page: str) -> str:
    """The page, with whatever is between its two markers written again."""
    folded = ", ".join(sorted(onnx_folding.FOLDED - set(onnx_model.OPERATORS)))
    tables = (
        f"### ONNX\n\n{_table(onnx_model.OPERATORS)}\n\nOnly of constants and shapes: {folded}.\n\n"
        f"### TFLite\n\n{_table(tflite_model.OPERATORS)}\n"
    )
    return re.sub(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)", lambda _: tables, page)


def _table(operators: Operators) -> str:
    names_by_row = defaultdict(list)
    for name in sorted(operators):
        names_by_row[_row(operators[name])].append(name)
    rows = [f"| {', '.join(names)} | {row} |" for row, names in names_by_row.items()]
    return "\n".join(
        ["| Operator | Attributes | Constant inputs | Notes |", "| --- | --- | --- | --- |", *rows]
    )


def _row(operator: Operator) -> str:
    def described(name: str) -> str:
        choices = ", ".join(filter(None, map(str, operator.choices.get(name, ()))))
        return f"`{name}` ({choices})" if choices else f"`{name}`"

    note = " ".join((inspect.getdoc(operator.function) or "").split())
    attributes = ", ".join(map(described, operator.attributes))
    return f"{attributes} | {', '.join(operator.constants.values())} | {note}"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
