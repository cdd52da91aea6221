"""Cycle models of cores on zero-wait-state memory: no caches, wait states or unaligned-access penalties.

They compare two programs. They are no board timing.
"""

import re
from collections.abc import Callable
from typing import NamedTuple


class Instruction(NamedTuple):
    address: int
    op: str
    operands: str
    function: str


class CycleModel(NamedTuple):
    cost: Callable[[Instruction, Instruction | None], int]  # of an instruction, given the one before it
    taken_branch: int  # the extra cycles


def _listed_registers(operands: str) -> int:
    """Number of 32-bit words in a register list such as {r4-r7, lr} or {d8-d9}."""
    words = 0
    for item in operands.partition("{")[2].partition("}")[0].split(","):
        ends = re.findall(r"\d+", item)
        count = int(ends[1]) - int(ends[0]) + 1 if len(ends) == 2 else 1
        words += count * (2 if item.strip().startswith("d") else 1)
    return words


def _is_single_load(this: Instruction) -> bool:
    return this.op.startswith(("ldr", "vldr")) and not this.op.startswith("ldrd")


def _waits_for_float(this: Instruction, before: Instruction) -> bool:
    computes = re.match(r"v(add|sub|n?mul|n?ml|fn?m|div|sqrt|cvt)", before.op)
    return bool(computes) and before.operands.split(",")[0] in re.findall(r"\w+", this.operands)[1:]


def _m0plus(this: Instruction, before: Instruction | None) -> int:
    if this.op.startswith(("ldm", "stm", "push", "pop")):
        return 1 + _listed_registers(this.operands)
    return 2 if this.op.startswith(("ldr", "str")) or this.op == "bl" else 1


def _m4(this: Instruction, before: Instruction | None) -> int:
    op = this.op
    if op.startswith(("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")):
        return 1 + _listed_registers(this.operands)
    if op.startswith(("ldrd", "strd")) or (op.startswith(("vldr", "vstr")) and this.operands[0] == "d"):
        return 3
    if op.startswith("vstr") or (op.startswith("str") and re.search(r"\[\w+, \w", this.operands)):
        return 2
    if _is_single_load(this):
        # Neighbouring loads pipeline, unless the second one's address comes from the first.
        address = re.findall(r"\w+", this.operands.partition("[")[2])
        pipelined = before and _is_single_load(before) and before.operands.split(",")[0] not in address
        return 1 if pipelined else 2
    if op.startswith(("sdiv", "udiv")):
        return 7
    stall = int(before is not None and _waits_for_float(this, before))
    if op.startswith(("vdiv", "vsqrt")):
        return 14 + stall
    if op.startswith(("vfm", "vfnm", "vmla", "vmls", "vnml")):
        return 3 + stall
    return (2 if op.startswith("vmov") and this.operands.count(",") > 1 else 1) + stall


def _helium_unit(this: Instruction | None) -> str | None:
    if this is None or not this.op.startswith("v") or not re.search(r"\bq\d", this.operands):
        return None
    if this.op.startswith(("vld", "vst")):
        return "memory"
    return "multiply" if re.match(r"v(q?r?d?m(ul|la|ls)|addl?v|.*\.f(16|32))", this.op) else "integer"


def _m55(this: Instruction, before: Instruction | None) -> int:
    """Rough: a vector instruction takes two cycles, and overlaps one with a different unit's."""
    unit = _helium_unit(this)
    if unit == "memory" and re.search(r"\[[^\]]*q\d", this.operands):
        return 64 // int(re.findall(r"8|16|32|64", this.op)[-1])  # gathers move two lanes a cycle
    if unit:
        return 2 if _helium_unit(before) == unit else 1
    if this.op.startswith(("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")):
        return (_listed_registers(this.operands) + 1) // 2
    if this.op in ("le", "letp"):
        return 0
    if this.op.startswith(("vdiv", "vsqrt")):
        return 14
    return 7 if this.op.startswith(("sdiv", "udiv")) else 1


def _rv32(this: Instruction, before: Instruction | None) -> int:
    """A generic in-order core with a single-cycle multiplier and one load-use stall."""
    if this.op.startswith(("div", "rem")):
        return 33
    loaded = before and before.op in ("lb", "lbu", "lh", "lhu", "lw") and before.operands.split(",")[0]
    return 2 if loaded and loaded in re.findall(r"\w+", this.operands) else 1


CYCLE_MODELS = {
    "m0plus": CycleModel(_m0plus, taken_branch=1),
    "m4": CycleModel(_m4, taken_branch=2),
    "m55": CycleModel(_m55, taken_branch=1),
    "rv32": CycleModel(_rv32, taken_branch=2),
}
