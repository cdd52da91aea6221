/* Start-up code and opq_board.h for Cortex-M, RV32 and Xtensa in QEMU, through semihosting.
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
#elif defined(__XTENSA__)
#define EACH_KEPT(line) ".irp kept, a12, a13, a14, a15\n" line "\n.endr\n"
/* The core starts at the first vector. Every exception's lies at a multiple of 64 bytes in the first 1024. */
__asm(".pushsection .boot,\"ax\"\n"
      "2: j opq_board_start\n"
      ".rept 15\n .balign 64\n j 3f\n .endr\n"
      ".popsection\n"
      ".pushsection .text.opq_board_start,\"ax\"\n"
      "3: call0 opq_board_fault\n"
      ".balign 4\n .globl opq_board_start\n"
      "opq_board_start: movi sp, opq_stack_top\n movi a4, 2b\n wsr a4, vecbase\n"
      "call0 opq_board_prepare\n"
      EACH_KEPT("movi \\kept, opq_offset_table")
      "movi a4, opq_board_main\n l32i a4, a4, 0\n callx0 a4\n"
      "movi a4, opq_offset_table\n movi a3, 1\n" EACH_KEPT("bne \\kept, a4, 1f") "movi a3, 0\n"
      "1: call0 opq_board_finish\n"
      ".popsection");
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

#ifdef __XTENSA__
/* Xtensa's host calls are POSIX's, with the arguments in registers. The bytes are `simcall`. */
static uintptr_t simcall(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    register uintptr_t a2 __asm("a2") = operation, a3 __asm("a3") = a, a4 __asm("a4") = b, a5 __asm("a5") = c;
    __asm volatile(".byte 0x00, 0x51, 0x00" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory");
    return a2;
}

static uintptr_t semihost3(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    enum { SIM_EXIT = 1, SIM_READ = 3, SIM_WRITE = 4, SIM_OPEN = 5 };
    switch (operation) {
    case OPEN:
        return simcall(SIM_OPEN, a, b == WRITE_BINARY, 0);
    case READ:
        return c - simcall(SIM_READ, a, b, c);
    case WRITE:
        return c - simcall(SIM_WRITE, a, b, c);
    default:
        return simcall(SIM_EXIT, b, 0, 0);
    }
}

static void write_text(const char *text)
{
    enum { STANDARD_ERROR = 2 };
    for (; *text; text++) {
        semihost3(WRITE, STANDARD_ERROR, (uintptr_t)text, 1);
    }
}
#else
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

static void write_text(const char *text) { semihost(WRITE_TEXT, text); }
#endif

uint32_t opq_board_read(void *bytes, uint32_t count)
{
    static uintptr_t file;
    if (!file) {
        file = semihost3(OPEN, (uintptr_t)"input", READ_BINARY, sizeof "input" - 1);
    }
    return count - semihost3(READ, file, (uintptr_t)bytes, count);
}

void opq_board_write(const void *bytes, uint32_t count)
{
    static uintptr_t file;
    if (!file) {
        file = semihost3(OPEN, (uintptr_t)"output", WRITE_BINARY, sizeof "output" - 1);
    }
    semihost3(WRITE, file, (uintptr_t)bytes, count);
}

__attribute__((noinline)) void opq_board_mark(void) { __asm volatile("" ::: "memory"); }

static void stop(const char *cause)
{
    write_text(cause);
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
