/* QEMU plugin behind `profile`. It counts how often each translated block runs, and how often it ends in
 * a jump, and writes the counts to the file "blocks" whenever the program reaches the address `mark`.
 * Distributions do not ship qemu-plugin.h, so the few entry points in use are declared here. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t plugin_id_t;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id_t, void (*)(plugin_id_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
size_t qemu_plugin_tb_n_insns(const void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
uint64_t qemu_plugin_insn_vaddr(const void *);
size_t qemu_plugin_insn_size(const void *);

int qemu_plugin_version = PLUGIN_VERSION;

typedef struct block {
    uint64_t start, end, length, runs, jumps;
    struct block *next;
} block_t;

static block_t *blocks, *previous;
static uint64_t mark, span;
static FILE *out;

static void end_span(void)
{
    for (block_t *block = blocks; block; block = block->next) {
        if (!block->runs) continue;
        fprintf(out, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", span,
                block->start, block->end, block->length, block->runs, block->jumps);
        block->runs = block->jumps = 0;
    }
    fflush(out);
    span++;
}

static void on_run(unsigned cpu, void *data)
{
    block_t *block = data;
    (void)cpu;
    if (previous && previous->end != block->start) previous->jumps++;
    if (block->start == mark) end_span();
    previous = block;
    block->runs++;
}

static void on_translate(plugin_id_t id, void *translated)
{
    block_t *block = calloc(1, sizeof *block);
    const size_t length = qemu_plugin_tb_n_insns(translated);
    const void *last = qemu_plugin_tb_get_insn(translated, length - 1);
    (void)id;
    if (!block) abort();
    block->length = length;
    block->start = qemu_plugin_tb_vaddr(translated);
    block->end = qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last);
    block->next = blocks;
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_run, 0, block);
}

int qemu_plugin_install(plugin_id_t id, const void *info, int argc, char **argv)
{
    (void)info;
    if (argc != 1 || !(out = fopen("blocks", "w"))) return -1;
    mark = strtoull(argv[0] + strlen("mark="), NULL, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return 0;
}
