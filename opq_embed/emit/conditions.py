"""Leave out of the runtime's text what only other cores compile."""

import re
from collections.abc import Collection

# The macros of core/base.h that are zero on every core of a family.
ABSENT = {
    "dsp": ("OPQ_HAS_HELIUM", "OPQ_IS_THUMB1"),
    "scalar": ("OPQ_HAS_HELIUM", "OPQ_HAS_DSP"),
    "helium": ("OPQ_IS_THUMB1",),
}


def without(text: str, macros: Collection[str]) -> str:
    """As if the macros were zero, which they then are on any core, so that the plain C serves there."""
    lines: list[str] = []
    # For each open #if: whether its present branch is kept, one was printed, and one always holds.
    levels: list[list[bool]] = []
    for line in text.split("\n"):
        directive, _, condition = line.partition(" ")
        if directive in ("#if", "#ifdef", "#ifndef"):
            levels.append([True, False, False])
        is_shown = all(level[0] for level in levels[:-1])
        if directive in ("#if", "#ifdef", "#ifndef", "#elif", "#else"):
            _, was_printed, is_settled = levels[-1]
            holds = (
                _known(condition, macros) if directive in ("#if", "#elif") else directive == "#else" or None
            )
            is_kept = not is_settled and holds is not False
            is_printed = is_kept and (holds is None or was_printed)
            if is_shown and is_printed:
                lines.append("#else" if holds else line if was_printed else line.replace("#elif", "#if", 1))
            levels[-1] = [is_kept, was_printed or is_printed, is_settled or bool(holds)]
        elif directive == "#endif":
            lines += [line] if levels.pop()[1] and is_shown else []
        elif all(level[0] for level in levels):
            lines.append(line)
    defined = re.compile(rf"^(#define (?:{'|'.join(macros)})) 1$", re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", defined.sub(r"\1 0 /* its code is left out */", "\n".join(lines)))


def _known(condition: str, macros: Collection[str]) -> bool | None:
    """None if it depends on the core, or has brackets or more lines."""
    condition = condition.partition("/*")[0]
    if "(" in condition or "\\" in condition:
        return None
    values = dict.fromkeys(macros, False) | {f"!{macro}": True for macro in macros}
    terms = [[values.get(name.strip()) for name in term.split("&&")] for term in condition.split("||")]
    return True if any(map(all, terms)) else False if all(False in term for term in terms) else None
