"""NAME_time_steps on emulated chips, whose counters follow the instructions, and `profile` reading it."""

import json
import re

import onnx
import pytest
import tiny_model

import opq_embed
from opq_embed.cli import main
from opq_embed.errors import CheckError, InputError
from opq_embed.run.timing import read_timing
from opq_embed.target.runner import Qemu, run_program

FIRMWARE = """#include "opq_board.h"
#include "tiny.h"
#include "tiny_timing.h"
static uint8_t arena[TINY_ARENA_BYTES] __attribute__((aligned(16)));
static void print(const char *text) { while (*text) { opq_board_write(text++, 1); } }
static uint32_t cycles(void)
{
    static uint32_t count = 0xFFFFFF00u;
#if defined(__riscv)
    uint32_t now;
    __asm volatile(".insn i 0x73, 2, %0, x0, -1024" : "=r"(now)); /* rdcycle */
    return count + now;
#elif defined(__arm__)
    static uint32_t last;
    volatile uint32_t *systick = (volatile uint32_t *)0xE000E010;
    uint32_t now;
    systick[1] = 0xFFFFFF;
    systick[0] = 5;
    now = systick[2];
    count += (last - now) & 0xFFFFFF;
    last = now;
    return count;
#else
    static uint32_t reads;
    return count += 10 * ++reads;
#endif
}
int main(void) { return tiny_time_steps(arena, cycles, print); }
"""


def sources(folder, scratch):
    (scratch / "main.c").write_text(FIRMWARE)
    return [scratch / "main.c", *folder.glob("*.c")]


# An instruction takes 2 ** shift ns. RISC-V counts those, and the M4's SysTick counts 40 of them.
@pytest.mark.parametrize(("name", "shift", "ticks"), [("rv32imc", 0, 1), ("cortex-m4f", 6, 1.6)])
def test_a_chips_log_stands_beside_the_model(tiny, tmp_path, need_board, capsys, name, shift, ticks):
    folder, chip = tiny / "out put", Qemu(need_board(name), ["-icount", f"shift={shift}"])
    log = chip.run(chip.build(sources(folder, tmp_path), [folder], tmp_path, [], None))
    (tmp_path / "log.txt").write_bytes(log)
    words = ["profile", str(folder), "--board", name, "--timing", str(tmp_path / "log.txt")]
    assert main([*words, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    for layer in result["layers"]:
        assert layer["layer"].encode() in log
        assert layer["measured"] / ticks == pytest.approx(layer["instructions"], rel=0.1, abs=20)
    assert main(words) == 0
    assert re.search(f"^total .* {result['measured']:,} ", capsys.readouterr().out, re.M)


@pytest.fixture(scope="module")
def timed(tiny, tmp_path_factory):
    """A folder, and its log from the host under the sanitizers."""
    folder = opq_embed.load(tiny / "out put").folder
    files = sources(folder.path, tmp_path_factory.mktemp("timed"))
    return folder, run_program(None, files, [folder.path], ["-fsanitize=address,undefined"]).decode()


def test_a_log_is_read_as_terminals_save_it(timed, tmp_path):
    folder, log = timed
    stamped = "".join(
        f"\x1b[0;32m12:00:01.{at:03} -> {line}\nwifi: up\n" for at, line in enumerate(log.splitlines())
    )
    for text in (
        log,
        log.replace("\r", ""),
        stamped,
        log[:90] + log + log[:90],
        log.replace(" cyc", "0 cyc") + log,
    ):
        (tmp_path / "log").write_bytes(b"\xff\xfe boot noise\n" + text.encode())
        assert read_timing(tmp_path / "log", folder) == list(map(int, re.findall(r"(\d+) cycles", log)))


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("timing of tiny", "timing of other", InputError, "no line 'opq-embed timing of tiny'"),
        (r"build \w+", "build 0", InputError, "another build"),
        ("step 1", "st", InputError, "text was lost"),
        (r"\d+ cycles", "0 cycles", InputError, "Start the cycle counter"),
        ("self-test 0", "self-test 2", CheckError, "the self-test gave 2"),
    ],
)
def test_a_log_that_cannot_serve_is_refused(timed, tmp_path, old, new, error, message):
    (tmp_path / "log").write_text(re.sub(old, new, timed[1]))
    with pytest.raises(error, match=f"log: .*{message}"):
        read_timing(tmp_path / "log", timed[0])


def test_a_model_that_takes_rows_is_timed_too(tiny, tmp_path):
    options = {"calibration": tiny / "x.npy", "bits": 4, "rows": True, "check": False}
    folder = opq_embed.compile(tiny / "tiny.onnx", tmp_path / "out", **options).folder
    log = run_program(None, sources(folder.path, tmp_path), [folder.path], ["-fsanitize=address,undefined"])
    (tmp_path / "log").write_bytes(log)
    assert all(read_timing(tmp_path / "log", folder))


def test_a_layers_name_stays_text(tmp_path):
    source = onnx.load(tiny_model.write(tmp_path / "tiny.onnx"))
    for index, node in enumerate(source.graph.node):
        node.name = f'{index}") ??/\n%s α\\'
    onnx.save(source, tmp_path / "tiny.onnx")
    folder = opq_embed.compile(tmp_path / "tiny.onnx", tmp_path / "out", bits=32, check=False).folder
    log = run_program(None, sources(folder.path, tmp_path), [folder.path], ["-std=c99", "-Werror"]).decode()
    assert "') ? ?/" in log and len(log.splitlines()) == 1 + len(folder.contract.steps)
