/* QEMU plugin behind `profile`. It counts how often each translated block runs, ends in a jump and waits for
 * the flash, and writes the counts to the file "blocks" whenever the program reaches the address `mark`.
 * Distributions do not ship qemu-plugin.h, so the few entry points in use are declared here. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t plugin_id_t;
#if PLUGIN_VERSION >= 7
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id_t, void (*)(void *, void *), void *);
#else
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id_t, void (*)(plugin_id_t, void *));
#endif
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int,
                                      void *);
size_t qemu_plugin_tb_n_insns(const void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
uint64_t qemu_plugin_insn_vaddr(const void *);
size_t qemu_plugin_insn_size(const void *);
enum { NO_REGISTERS = 0, LOADS_AND_STORES = 3 };

int qemu_plugin_version = PLUGIN_VERSION;

typedef struct block {
    uint64_t start, end, length, runs, jumps, misses;
    struct block *next;
} block_t;

/* Each set holds the numbers of its lines plus one, the most recently used first. */
typedef struct {
    uint64_t sets, ways, *lines;
} cache_t;

static block_t *blocks, *previous;
static uint64_t mark, span;
static uint64_t flash_start, flash_bytes, line_bytes; /* without lines, the flash never waits */
static cache_t code_cache, own_data_cache, *data_cache = &code_cache;
static FILE *out;

static int misses(cache_t *cache, uint64_t line)
{
    uint64_t *set = cache->lines + line % cache->sets * cache->ways, way = 0;
    int missed;
    while (way + 1 < cache->ways && set[way] != line + 1) {
        way++;
    }
    missed = set[way] != line + 1;
    memmove(set + 1, set, way * sizeof *set);
    set[0] = line + 1;
    return missed;
}

static void end_span(void)
{
    for (block_t *block = blocks; block; block = block->next) {
        if (block->runs) {
            fprintf(out,
                    "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
                    span, block->start, block->end, block->length, block->runs, block->jumps, block->misses);
            block->runs = block->jumps = block->misses = 0;
        }
    }
    fflush(out);
    span++;
}

static void on_run(unsigned cpu, void *data)
{
    block_t *block = data;
    (void)cpu;
    if (previous && previous->end != block->start) {
        previous->jumps++;
    }
    if (block->start == mark) {
        end_span();
    }
    previous = block;
    block->runs++;
    if (line_bytes) {
        for (uint64_t line = block->start / line_bytes; line * line_bytes < block->end; line++) {
            block->misses += misses(&code_cache, line);
        }
    }
}

static void on_access(unsigned cpu, uint32_t kind, uint64_t address, void *data)
{
    (void)cpu;
    (void)kind;
    if (address - flash_start < flash_bytes) {
        ((block_t *)data)->misses += misses(data_cache, address / line_bytes);
    }
}

#if PLUGIN_VERSION >= 7
static void on_translate(void *translated, void *unused)
#else
static void on_translate(plugin_id_t unused, void *translated)
#endif
{
    block_t *block = calloc(1, sizeof *block);
    const size_t length = qemu_plugin_tb_n_insns(translated);
    const void *last = qemu_plugin_tb_get_insn(translated, length - 1);
    (void)unused;
    if (!block) {
        abort();
    }
    block->length = length;
    block->start = qemu_plugin_tb_vaddr(translated);
    block->end = qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last);
    block->next = blocks;
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_run, NO_REGISTERS, block);
    for (size_t index = 0; line_bytes && index < length; index++) {
        void *instruction = qemu_plugin_tb_get_insn(translated, index);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, LOADS_AND_STORES, block);
    }
}

/* The value of the argument "name=value", or 0. */
static uint64_t setting(int argc, char **argv, const char *name)
{
    const size_t length = strlen(name);
    for (int index = 0; index < argc; index++) {
        if (!strncmp(argv[index], name, length) && argv[index][length] == '=') {
            return strtoull(argv[index] + length + 1, NULL, 0);
        }
    }
    return 0;
}

/* With no bytes it is the one line that any flash keeps. With no ways, a line may go anywhere. */
static cache_t new_cache(uint64_t bytes, uint64_t ways)
{
    const uint64_t lines = bytes > line_bytes ? bytes / line_bytes : 1;
    cache_t cache = {0, ways && ways < lines ? ways : lines, calloc(lines, sizeof(uint64_t))};
    if (!cache.lines) {
        abort();
    }
    cache.sets = lines / cache.ways;
    return cache;
}

int qemu_plugin_install(plugin_id_t id, const void *info, int argc, char **argv)
{
    (void)info;
    if (!(out = fopen("blocks", "w"))) {
        return -1;
    }
    mark = setting(argc, argv, "mark");
    flash_start = setting(argc, argv, "flash_start");
    flash_bytes = setting(argc, argv, "flash_bytes");
    if ((line_bytes = setting(argc, argv, "line"))) {
        code_cache = new_cache(setting(argc, argv, "cache"), setting(argc, argv, "ways"));
        if (setting(argc, argv, "data_cache")) {
            own_data_cache = new_cache(setting(argc, argv, "data_cache"), setting(argc, argv, "ways"));
            data_cache = &own_data_cache;
        }
    }
#if PLUGIN_VERSION >= 7
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate, NULL);
#else
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
#endif
    return 0;
}
