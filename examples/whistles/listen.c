/* Firmware that listens for whistles. Its microphone is a WAV file, and it prints what it hears. */
#include <string.h>

#include "opq_board.h"
#include "whistles.h"

enum { RATE = 8000, WINDOW = 4992, HOP = WHISTLES_INPUT0_COUNT };
enum { HOPS_TO_AGREE = 4 }; /* in a row, before a decision changes */

static const char *const CLASSES[WHISTLES_OUTPUT0_COUNT] = {"background", "rising", "falling", "double"};
static uint8_t arena[WHISTLES_ARENA_BYTES] __attribute__((aligned(16)));

static void print(const char *text) { opq_board_write(text, (uint32_t)strlen(text)); }

static void print_number(uint32_t number)
{
    const char digit = (char)('0' + number % 10);
    if (number >= 10) {
        print_number(number / 10);
    }
    opq_board_write(&digit, 1);
}

/* Reads up to the first sample, and returns how many there are: 0 unless they are what the model takes. */
static uint32_t open_microphone(void)
{
    const struct {
        uint16_t coding, channels;
        uint32_t rate, bytes_a_second;
        uint16_t bytes, bits;
    } wanted = {1, 1, RATE, 2 * RATE, 2, 16};
    struct {
        char name[4];
        uint32_t size;
    } chunk;
    uint8_t bytes[sizeof wanted];
    int is_right = 0;
    if (opq_board_read(bytes, 12) != 12 || memcmp(bytes + 8, "WAVE", 4)) {
        return 0;
    }
    while (opq_board_read(&chunk, sizeof chunk) == sizeof chunk) {
        if (!memcmp(chunk.name, "data", 4)) {
            return is_right ? chunk.size / 2 : 0;
        }
        uint32_t left = chunk.size + chunk.size % 2;
        if (!memcmp(chunk.name, "fmt ", 4) && left >= sizeof bytes) {
            left -= opq_board_read(bytes, sizeof bytes);
            is_right = !memcmp(bytes, &wanted, sizeof bytes);
        }
        while (left && opq_board_read(bytes, 1)) {
            left--;
        }
    }
    return 0;
}

static int most_likely(const whistles_output0_t *scores)
{
    int best = 0;
    for (int index = 1; index < WHISTLES_OUTPUT0_COUNT; index++) {
        best = scores[index] > scores[best] ? index : best;
    }
    return best;
}

int main(void)
{
    const uint32_t samples = open_microphone();
    int decision = 0, latest = 0, agreeing = 0;
    if (!samples) {
        print("The input must be a WAV file of 16-bit mono sound at 8000 Hz.\n");
        return 1;
    }
    whistles_reset(arena);
    /* The input's scale is 1, so samples go in as they are. */
    for (uint32_t heard = HOP; heard <= samples; heard += HOP) {
        if (opq_board_read(whistles_input0(arena), 2 * HOP) != 2 * HOP) {
            break;
        }
        whistles_run(arena);
        const int best = heard < WINDOW ? 0 : most_likely(whistles_output0(arena));
        agreeing = best == latest ? agreeing + (agreeing < HOPS_TO_AGREE) : 1;
        latest = best;
        if (agreeing == HOPS_TO_AGREE && best != decision) {
            decision = best;
            if (decision) {
                print_number(heard / (RATE / 1000));
                print(" ms: "), print(CLASSES[decision]), print("\n");
            }
        }
    }
    return 0;
}
