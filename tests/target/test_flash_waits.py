"""The plugin's model of a flash and its caches."""

import dataclasses
import subprocess

import pytest

from opq_embed.folder.index import open_model
from opq_embed.run.profile import profile_folder
from opq_embed.target.board import SUPPORT
from opq_embed.target.counting import count_spans
from opq_embed.target.toolchain import host_compiler

TWO_PASSES = """#include "opq_board.h"
__attribute__((aligned(4096))) static const uint8_t table[4096] = {1};
__attribute__((noinline)) static void pass(void)
{
    for (int i = 0; i < 4096; i++) { (void)*(const volatile uint8_t *)&table[i]; }
}
int main(void) { opq_board_mark(); pass(); opq_board_mark(); pass(); opq_board_mark(); return 0; }
"""


@pytest.mark.parametrize(
    ("caches", "second_pass"),
    [
        ({"cache": 16384, "cache_ways": 2}, 0),
        ({"cache": 2048}, 256),
        ({"cache": 16384, "data_cache": 128}, 256),
    ],
)
def test_a_table_is_read_again_only_if_it_outgrows_its_cache(tmp_path, need_board, caches, second_pass):
    board = dataclasses.replace(need_board("cortex-m4f"), flash_wait=5, flash_line=16, **caches)
    (tmp_path / "main.c").write_text(TWO_PASSES)
    (_, first, second), _ = count_spans(board, [tmp_path / "main.c"], [])
    assert 256 <= first.misses <= 260  # 4096 / 16, and the code
    assert second_pass <= second.misses <= second_pass + 3


def test_profile_prices_the_waits_of_a_warm_cache(tiny, need_board):
    folder, pico = open_model(tiny / "out put"), need_board("pico")
    plain, large, small = (
        profile_folder(folder, dataclasses.replace(pico, **changes))
        for changes in ({"flash_wait": 0}, {"cache": 1 << 20}, {"cache": 256})
    )
    assert plain["cycles"] == large["cycles"] == small["cycles"]
    assert (plain["waits"], large["waits"]) == (None, 0)
    assert (
        small["waits"] == sum(layer["waits"] for layer in small["layers"]) > small["constants"] // 8 * 56 // 2
    )


# A stand-in for QEMU 11.1: one block of two instructions runs, and then the mark.
QEMU_11 = """#include <stdint.h>
#include <stddef.h>
int qemu_plugin_install(uint64_t, const void *, int, char **);
extern int qemu_plugin_version;
static void (*translate)(void *, void *), (*execute)(unsigned, void *), *translate_data, *execute_data;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(void *, void *), void *data)
{ translate = call; translate_data = data; }
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*call)(unsigned, void *), int flags, void *data)
{ execute = call; execute_data = data; }
void qemu_plugin_register_vcpu_mem_cb(void) {}
size_t qemu_plugin_tb_n_insns(const uint64_t *block) { return 2; }
uint64_t qemu_plugin_tb_vaddr(const uint64_t *block) { return block[0]; }
void *qemu_plugin_tb_get_insn(uint64_t *block, size_t index) { return block + index; }
uint64_t qemu_plugin_insn_vaddr(const uint64_t *instruction) { return *instruction; }
size_t qemu_plugin_insn_size(const uint64_t *instruction) { return 2; }
int main(int count, char **words)
{
    uint64_t blocks[2][2] = {{100, 102}, {200, 202}};
    if (qemu_plugin_version != 7 || qemu_plugin_install(9, NULL, count - 1, words + 1)) { return 1; }
    for (int i = 0; i < 2; i++) { translate(blocks[i], translate_data); execute(0, execute_data); }
    return 0;
}
"""


def test_the_plugin_follows_version_7_of_qemus_interface(tmp_path):
    (tmp_path / "qemu.c").write_text(QEMU_11)
    build = [*host_compiler(), "-DPLUGIN_VERSION=7", "qemu.c", SUPPORT / "block_counts.c", "-o", "qemu"]
    subprocess.run(build, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "qemu", "mark=200"], cwd=tmp_path, check=True)
    assert (tmp_path / "blocks").read_text() == "0 100 104 2 1 1 0\n"
