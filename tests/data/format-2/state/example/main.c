/* How firmware uses net. Copy this file before you change it. */
#include "net.h"
#include "net_self_test.h"

#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
#include <stdio.h>
static void show(float value) { printf("%g\n", (double)value); }
#else
static volatile float shown; /* for a debugger to watch */
static void show(float value) { shown = value; }
#endif

static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(16)));

int main(void)
{
    const int fault = net_self_test(arena);
    if (fault) return fault;
    net_reset(arena);

    /* Your own real values go in place of these zeros. */
    for (uint32_t i = 0; i < NET_INPUT0_COUNT; i++)
        net_input0(arena)[i] = net_input0_from_real(0.0f);
    net_run(arena);
    for (uint32_t i = 0; i < 4; i++) /* of NET_OUTPUT0_COUNT */
        show(net_output0_to_real(net_output0(arena)[i]));
    return 0;
}
