import dataclasses
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.errors import CheckError, InputError, ToolError
from opq_embed.sizes import format_size, parse_size
from opq_embed.target import programs, toolchain
from opq_embed.target.board import board_names, cores, find_board, machines
from opq_embed.target.programs import MissingToolError
from opq_embed.target.runner import ProgramFailedError, run_program

MINE = 'core = "cortex-m4f"\nflash = "512K"\nram = "96K"\n'
ECHO = """#include "opq_board.h"
static int initialized = 5, zeroed;
static volatile float factor = 1.5f;
int main(void) {
    char text[8];
    const uint32_t count = opq_board_read(text, sizeof text);
    text[0] = (char)(text[0] + (int)(factor * (float)initialized++) + zeroed++);
    opq_board_write(text, count);
    return 0;
}
"""


def board_file(folder, text):
    path = folder / "my board.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def run(folder, board, text, **options):
    (folder / "main.c").write_text(text)
    return run_program(board, [folder / "main.c"], [], **options)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("49152", 49152),
        ("48K", 49152),
        (" 48 kB ", 49152),
        ("48KiB", 49152),
        ("1.5M", 3 << 19),
        ("0xC00B", 49163),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "K", "0", "-1K", "1.5", "1,024", "48G", "1e3", "9" * 5000, "True"])
def test_what_is_no_size(text):
    with pytest.raises(InputError, match="not a size"):
        parse_size(text)


@given(st.integers(1, 4096), st.sampled_from([0, 10, 20]))
def test_a_formatted_size_reads_back(count, shift):
    assert parse_size(format_size(count << shift)) == count << shift


@pytest.mark.parametrize("name", board_names())
def test_a_built_in_board_credits_its_figures_and_fits_its_stand_in(name):
    board = find_board(name)
    assert board.source and board.description and name == name.lower()
    assert board.flash <= machines()[board.machine]["flash"][1]
    assert board.ram <= machines()[board.machine]["ram"][1]


@pytest.mark.parametrize(
    "text",
    [
        MINE,
        "\ufeff" + MINE.replace("\n", "\r\n"),
        'core = "Cortex-M4F"\nflash = 0x80000\nram = "96 KB"',
        MINE + 'flags = "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"',
    ],
)
def test_a_users_board_takes_its_defaults_from_the_core(tmp_path, text):
    generic = find_board("cortex-m4f")
    expected = dataclasses.replace(
        generic, name="my board", flash=512 << 10, ram=96 << 10, description="", source=""
    )
    assert find_board(board_file(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINE.replace("flash", "falsh"), r"unknown key 'falsh' \(did you mean 'flash'"),
        (MINE.replace("cortex-m4f", "cortex-m4x"), "unknown core 'cortex-m4x'"),
        (MINE + 'machine = "virt"', "unknown machine 'virt'"),
        (MINE.replace('"512K"', "512K"), "not valid TOML.*line 2"),
        (MINE.replace('"96K"', "true"), "ram: 'True' is not a size"),
        (MINE + "flags = [1]", "flags must be a list"),
        (MINE + 'cache = "16K"', "give both flash_wait .cycles. and flash_line"),
        (MINE + 'flash_wait = 5\nflash_line = 16\ncache = "2M"', "cache is at most"),
        (MINE + "description = 1", "description must be text"),
        (MINE.encode("utf-16"), "save it as UTF-8"),
        ("[board]\n" + MINE, "unknown key 'board'"),
        ('core = "cortex-m4f"', "it lacks flash, ram"),
    ],
)
def test_a_fault_in_a_board_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"my board\.toml: .*{message}"):
        find_board(board_file(tmp_path, text))


def test_an_unknown_board_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="did you mean 'nucleo-f446re'"):
        find_board("nucleo_f446re")
    with pytest.raises(InputError, match=r"none\.toml: cannot read"):
        find_board(tmp_path / "none.toml")


@pytest.mark.parametrize("core", cores())
def test_a_program_runs_on_every_core(tmp_path, need_board, core):
    board = need_board(board_file(tmp_path, MINE.replace("cortex-m4f", core)))
    assert run(tmp_path, board, ECHO, input=b"abc") == b"hbc"


@pytest.mark.parametrize("name", ["cortex-m4f", "rv32imc", "esp32"])
def test_the_start_up_code_survives_link_time_optimization(tmp_path, need_board, name):
    clobbering = ECHO.replace(
        "char text", '\n#ifdef __ARM_FP\n__asm volatile("" ::: "s16");\n#endif\nchar text'
    )
    assert run(tmp_path, need_board(name), clobbering, flags=["-flto"], input=b"a") == b"h"


def test_a_failed_program_keeps_its_status_and_output(tmp_path, need_board):
    with pytest.raises(ProgramFailedError) as failure:
        run(tmp_path, need_board("rv32imc"), ECHO.replace("return 0", "return 9"), input=b"a")
    assert (failure.value.status, failure.value.output) == (9, b"h")


@pytest.mark.parametrize("name", ["cortex-m0plus", "esp32"])
def test_a_core_that_faults_on_unaligned_access_does_so_in_qemu(tmp_path, need_board, name):
    text = "int words[2]; char *volatile at = (char *)words + 1; int main(void) { return *(int *)at; }"
    assert run(tmp_path, need_board("cortex-m4f"), text) == b""
    with pytest.raises(ProgramFailedError, match="the core faulted"):
        run(tmp_path, need_board(name), text)


def test_the_pico_2_links_with_what_its_sdk_builds(tmp_path, need_board):
    board = need_board("pico2")
    sdk = ["-mcpu=cortex-m33", "-mthumb", "-march=armv8-m.main+fp+dsp", "-mfloat-abi=softfp", "-mcmse"]
    (tmp_path / "sdk.c").write_text("float half(float x) { return x / 2; }")
    programs.run_tool([toolchain.cross_compiler(board).command[0], *sdk, "-c", "sdk.c"], tmp_path)
    text = "float half(float); int main(void) { return half(3) != 1.5f; }"
    assert run(tmp_path, board, text, flags=[str(tmp_path / "sdk.o")]) == b""


def test_a_program_too_large_for_qemu_fails_a_check(tmp_path, need_board):
    text = "volatile char large[17 << 20]; int main(void) { return large[0]; }"
    with pytest.raises(CheckError, match="bytes more RAM than mps2-an386 has"):
        run(tmp_path, need_board("cortex-m4f"), text)


def test_cc_may_have_spaces_and_flags(tmp_path, monkeypatch):
    link = tmp_path / "my tools" / "cc"
    link.parent.mkdir()
    link.write_text(f'#!/bin/sh\nexec "{toolchain.host_compiler()[0]}" "$@"\n')
    link.chmod(0o755)
    monkeypatch.setenv("CC", str(link))
    assert toolchain.host_compiler() == (str(link),)
    monkeypatch.setenv("CC", f'"{link}" -DSTATUS=0')
    assert run(tmp_path, None, "int main(void) { return STATUS; }") == b""


@pytest.mark.parametrize("variable", ["CC", "CROSS_COMPILE"])
def test_a_named_compiler_that_is_absent_is_not_replaced_by_another(monkeypatch, variable):
    monkeypatch.setenv(variable, "absent-")
    with pytest.raises(ToolError, match=variable) as failure:
        toolchain.host_compiler(), toolchain.cross_compiler(find_board("pico"))
    assert not isinstance(failure.value, MissingToolError)


@pytest.mark.parametrize(
    ("platform", "manager", "command"),
    [
        ("linux", "apt-get", "apt-get install gcc-arm-none-eabi"),
        ("linux", "dnf", "dnf install arm-none-eabi-gcc-cs"),
        ("darwin", "", "brew install"),
        ("win32", "", "winget install"),
        ("freebsd", "", "developer.arm.com"),
    ],
)
def test_a_missing_compiler_comes_with_this_systems_install_command(monkeypatch, platform, manager, command):
    monkeypatch.delenv("CROSS_COMPILE", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setattr(programs.shutil, "which", lambda name: name == manager)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(MissingToolError, match=f"arm-none-eabi-gcc is not on PATH.*{command}.*ziglang"):
        toolchain.cross_compiler(find_board("pico"))


def test_a_changed_header_gives_a_new_library(tmp_path):
    (tmp_path / "a.c").write_text('#include "a.h"\nint answer(void) { return ANSWER; }')
    libraries = []
    for answer in (1, 2, 1):
        (tmp_path / "a.h").write_text(f"#define ANSWER {answer}\n")
        libraries.append(toolchain.build_library([tmp_path / "a.c"], tmp_path))
    assert libraries[0] == libraries[2] != libraries[1]
