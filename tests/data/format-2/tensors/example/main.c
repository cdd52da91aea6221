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

static float values[1];

int main(void)
{
    const int fault = net_self_test();
    if (fault) return fault;

    net_row(&net_fc_bias, 0, values);
    for (uint32_t i = 0; i < net_fc_bias.columns && i < 16; i++) show(values[i]);
    return 0;
}
