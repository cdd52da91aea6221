"""The stand-alone runtime as C: x^0.4, the encoder and decoder, and the tensor functions."""

from opq_embed.emit.c_text import identifier, render
from opq_embed.emit.tensors import Kind, function_context
from opq_embed.errors import InputError
from opq_embed.quant import newton
from opq_embed.quant.checks import check_bits, is_whole
from opq_embed.quant.levels import paper_levels
from opq_embed.quant.paper import DEVICE_ALPHA, decision_points


def render_runtime(
    name: str = "opq",
    arithmetic: str | None = None,
    fraction_bits: int | None = None,
    bits: int | None = None,
) -> dict[str, str]:
    """The text of each file, by file name. By default both arithmetics, Q16.16 and every width."""
    if name != identifier(name):
        raise InputError(f"the name {name!r} is not a plain C identifier; try {identifier(name)}")
    if arithmetic not in (None, "fixed", "float"):
        raise InputError(f"--arithmetic takes fixed or float, not {arithmetic!r}")
    if fraction_bits is None:
        fraction_bits = 16
    elif arithmetic == "float":
        raise InputError("--fraction-bits sets the fixed-point format, which --arithmetic float leaves out")
    if not is_whole(fraction_bits) or not 0 <= fraction_bits <= newton.MAX_FRACTION_BITS:
        raise InputError(f"--fraction-bits takes 0 to {newton.MAX_FRACTION_BITS}, not {fraction_bits!r}")
    if bits is not None:
        check_bits(bits)

    widths = list(range(2, 9)) if bits is None else [bits]
    kinds = [Kind(32), *(Kind(width, affine) for width in widths for affine in (False, True))]
    word_bits = newton.word_bits(fraction_bits)
    context = function_context(name, arithmetic, kinds, ["tensors/encode.h"]) | {
        "widths": widths,
        "steps": newton.STEPS,
        "float_guess": newton.FLOAT_GUESS,
        "fraction_bits": fraction_bits,
        "word_bits": word_bits,
        "fixed_guess": newton.FIXED_GUESS,
        "powers_of_two": newton.powers_of_two(word_bits),
        "levels": {width: paper_levels(width, DEVICE_ALPHA) for width in widths},
        "decision_points": {width: decision_points(width) for width in widths},
    }
    endings = [
        ".h",
        "_tables.c",
        "_tensor.c",
        *["_float.c"] * (arithmetic != "fixed"),
        *["_fixed.c"] * (arithmetic != "float"),
    ]
    templates = {name + ending: f"runtime/opq{ending}" for ending in endings}
    return render(name, templates | {f"{name}_kernels.h": "tensors/kernels.h"}, context)
