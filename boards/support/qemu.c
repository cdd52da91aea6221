/* Start-up code and opq_board.h for Cortex-M and RV32 in QEMU, through semihosting.
 * QEMU exits with the status that main returns, or with 70 after a fault or a lost register. */
#include "opq_board.h"

enum { OPEN = 1, WRITE_TEXT = 4, WRITE = 5, READ = 6, EXIT_WITH_STATUS = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 70 };

extern uint32_t opq_bss_start[], opq_bss_end[], opq_data_start[], opq_data_end[], opq_data_load[];

/* Link-time optimization cannot see into assembly, and would hide main from it. */
int main(void);
__attribute__((used)) int (*const opq_board_main)(void) = main;

/* The start is assembly, which no flag can change. It gives main the address of the global offset table in
 * every register that main must preserve. That is what -msingle-pic-base wants in r9, and it shows whether
 * anything overwrote a register that a flag reserves. */
/* clang-format off */
#ifdef __riscv
#define EACH_KEPT(line) ".irp kept, gp, tp, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11\n" line "\n.endr\n"
/* The raw word is `csrw mtvec, t0`, which assemblers disagree about allowing in RV32IMC. */
__asm(".pushsection .boot,\"ax\"\n"
      "tail opq_board_start\n"
      ".popsection\n"
      ".pushsection .text.opq_board_start,\"ax\"\n"
      ".globl opq_board_start\n"
      "opq_board_start: lla sp, opq_stack_top\n lla t0, 2f\n .word 0x30529073\n"
      "call opq_board_prepare\n"
      "lla t0, opq_offset_table\n" EACH_KEPT("mv \\kept, t0")
      "lw t1, opq_board_main\n jalr t1\n"
      "lla t0, opq_offset_table\n li a1, 1\n" EACH_KEPT("bne \\kept, t0, 1f") "li a1, 0\n"
      "1: tail opq_board_finish\n"
      ".balign 4\n"
      "2: tail opq_board_fault\n"
      ".popsection");
#define CALL_HOST ".balign 16\n.option push\n.option norvc\nslli x0, x0, 0x1f\nebreak\nsrai x0, x0, 7\n.option pop"
#define ARGUMENT(n) __asm("a" #n)
#else
#define EACH_KEPT(line) ".irp kept, r4, r5, r6, r7, r8, r9, r10, r11\n" line "\n.endr\n"
__asm(".pushsection .boot,\"a\"\n"
      ".word opq_stack_top, opq_board_start, opq_board_fault, opq_board_fault\n"
      ".popsection\n"
      ".pushsection .text.opq_board_start,\"ax\"\n"
      ".syntax unified\n .thumb\n .balign 4\n .globl opq_board_start\n .thumb_func\n"
      "opq_board_start: ldr r2, 2f\n" EACH_KEPT("mov \\kept, r2")
      "bl opq_board_prepare\n"
      "ldr r2, 3f\n ldr r2, [r2]\n blx r2\n"
      "ldr r2, 2f\n movs r1, #1\n" EACH_KEPT("cmp \\kept, r2\n bne 1f") "movs r1, #0\n"
      "1: mov r9, r2\n bl opq_board_finish\n"
      ".balign 4\n"
      "2: .word opq_offset_table\n3: .word opq_board_main\n"
      ".popsection");
#define CALL_HOST "bkpt 0xab"
#define ARGUMENT(n) __asm("r" #n)
#endif
/* clang-format on */

static uintptr_t semihost(uintptr_t operation, const void *argument)
{
    register uintptr_t first ARGUMENT(0) = operation;
    register const void *second ARGUMENT(1) = argument;
    __asm volatile(CALL_HOST : "+r"(first) : "r"(second) : "memory");
    return first;
}

static uintptr_t semihost3(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    const uintptr_t block[3] = {a, b, c};
    return semihost(operation, block);
}

uint32_t opq_board_read(void *bytes, uint32_t count)
{
    static uintptr_t file;
    if (!file) file = semihost3(OPEN, (uintptr_t)"input", READ_BINARY, sizeof "input" - 1);
    return count - semihost3(READ, file, (uintptr_t)bytes, count);
}

void opq_board_write(const void *bytes, uint32_t count)
{
    static uintptr_t file;
    if (!file) file = semihost3(OPEN, (uintptr_t)"output", WRITE_BINARY, sizeof "output" - 1);
    semihost3(WRITE, file, (uintptr_t)bytes, count);
}

__attribute__((noinline)) void opq_board_mark(void) { __asm volatile("" ::: "memory"); }

static void stop(const char *cause)
{
    semihost(WRITE_TEXT, cause);
    semihost3(EXIT_WITH_STATUS, APPLICATION_EXIT, FAULT_STATUS, 0);
}

__attribute__((used)) void opq_board_fault(void) { stop("the core faulted\n"); }

__attribute__((used)) void opq_board_prepare(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    *(volatile uint32_t *)0xE000ED88 |= 15u << 20; /* CPACR: enable the FPU and Helium */
    __asm volatile("dsb\nisb" ::: "memory");
#endif
    for (volatile uint32_t *word = opq_bss_start; word < opq_bss_end;) {
        *word++ = 0;
    }
    for (volatile uint32_t *word = opq_data_start, *from = opq_data_load; word < opq_data_end;) {
        *word++ = *from++;
    }
}

__attribute__((used)) void opq_board_finish(uintptr_t status, int lost_a_register)
{
    if (lost_a_register) {
        stop("a register that the compiler reserves was overwritten\n");
    }
    semihost3(EXIT_WITH_STATUS, APPLICATION_EXIT, status, 0);
}

/* What a firmware supplies for stack protectors and instrumentation. */
#define HOOK __attribute__((used, weak, no_instrument_function))

__attribute__((used, weak)) uintptr_t __stack_chk_guard;
HOOK void __stack_chk_fail(void) { stop("the stack protector found its canary overwritten\n"); }
HOOK void __cyg_profile_func_enter(void *function, void *caller) { (void)function, (void)caller; }
HOOK void __cyg_profile_func_exit(void *function, void *caller) { (void)function, (void)caller; }
