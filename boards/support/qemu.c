/* Start-up code and opq_board.h for Cortex-M and RV32 in QEMU, through semihosting.
 * QEMU exits with the status that main returns, or with 70 after a fault. */
#include "opq_board.h"

enum { OPEN = 1, WRITE_TEXT = 4, WRITE = 5, READ = 6, EXIT_WITH_STATUS = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 70 };

extern uint32_t opq_bss_start[], opq_bss_end[], opq_data_start[], opq_data_end[], opq_data_load[];
extern uint32_t opq_stack_top[];
int main(void);
void opq_board_start(void);
void opq_board_fault(void);

#ifdef __riscv
/* The raw word is `csrw mtvec, t0`, which assemblers disagree about allowing in RV32IMC. */
__asm(".section .boot,\"ax\"\n"
      "lla sp, opq_stack_top\nlla t0, 1f\n.word 0x30529073\ntail opq_board_start\n"
      ".balign 4\n1: tail opq_board_fault\n"
      ".text");
#define CALL_HOST                                                                                            \
    ".balign 16\n.option push\n.option norvc\nslli x0, x0, 0x1f\nebreak\nsrai x0, x0, 7\n.option pop"
#define ARGUMENT(n) __asm("a" #n)
#else
__attribute__((section(".boot"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {opq_stack_top, {opq_board_start, opq_board_fault, opq_board_fault}};
#define CALL_HOST "bkpt 0xab"
#define ARGUMENT(n) __asm("r" #n)
#endif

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

__attribute__((used)) void opq_board_fault(void)
{
    semihost(WRITE_TEXT, "the core faulted\n");
    semihost3(EXIT_WITH_STATUS, APPLICATION_EXIT, FAULT_STATUS, 0);
}

__attribute__((used)) void opq_board_start(void)
{
    /* Through a pointer, or link-time optimization could move main's use of the FPU before it is on. */
    int (*volatile entry)(void) = main;
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    *(volatile uint32_t *)0xE000ED88 |= 15u << 20; /* CPACR: enable the FPU and Helium */
    __asm volatile("dsb\nisb" ::: "memory");
#endif
    for (volatile uint32_t *word = opq_bss_start; word < opq_bss_end;) *word++ = 0;
    for (volatile uint32_t *word = opq_data_start, *from = opq_data_load; word < opq_data_end;)
        *word++ = *from++;
    semihost3(EXIT_WITH_STATUS, APPLICATION_EXIT, (uintptr_t)entry(), 0);
}
