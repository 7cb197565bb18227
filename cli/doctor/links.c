#include "doctor/links.h"

#include <string.h>

enum { VENDOR_QEMU = 0x1b36, VENDOR_VMWARE = 0x15ad };

static const char *const speeds[] = {"2.5", "5.0", "8.0", "16.0", "32.0", "64.0"};
static const struct link no_link = {UNKNOWN, UNKNOWN};

int parse_link_speed(const char *text) {
    size_t length = strspn(text, "0123456789.");
    if (!starts_with(text + length, " GT/s"))
        return UNKNOWN;
    for (int i = 0; i < (int)COUNT_OF(speeds); i++) {
        /* Older kernels write "8 GT/s". */
        const char *rest = strncmp(text, speeds[i], length) == 0 ? speeds[i] + length : "?";
        if (!*rest || strcmp(rest, ".0") == 0)
            return i + 1;
    }
    return UNKNOWN;
}

int parse_link_width(const char *text) {
    int64_t width = take_decimal(&text);
    bool is_whole =
        *text == '\n' || *text == '\r' || (!*text && width != 1); /* "1" may be a cut "16" */
    bool is_valid = width == 12 || (width >= 1 && width <= 32 && !(width & (width - 1)));
    return is_whole && is_valid ? (int)width : UNKNOWN;
}

const char *link_speed_text(int generation) {
    return speeds[generation - 1];
}

struct words link_words(struct link link) {
    struct words words = {"unknown"};
    if (link.generation != UNKNOWN && link.width != UNKNOWN)
        snprintf(words.string, sizeof words.string, "Gen%d x%d", link.generation, link.width);
    else if (link.generation != UNKNOWN)
        snprintf(words.string, sizeof words.string, "Gen%d x?", link.generation);
    else if (link.width != UNKNOWN)
        snprintf(words.string, sizeof words.string, "Gen? x%d", link.width);
    return words;
}

static bool is_intel_card(const struct gpu *gpu) {
    return gpu->ids.vendor == PCI_VENDOR_INTEL && gpu->kind != GPU_INTEGRATED;
}

int card_edge(const struct survey *survey, int gpu) {
    int last = survey->details[gpu].hop_count - 1;
    return is_intel_card(&survey->machine.gpus[gpu]) && last >= 2 ? last - 2 : last;
}

/* Whether a link reads as Gen1 x1, even if only its generation or its width could be read. */
static bool may_be_gen1_x1(struct link link) {
    return link.generation <= 1 && link.width <= 1 && (link.generation == 1 || link.width == 1);
}

static bool is_believable(const struct survey *survey, int gpu, int index) {
    const struct gpu_details *details = &survey->details[gpu];
    const struct hop *hop = &details->hops[index];
    if (hop->ids.vendor == VENDOR_QEMU || hop->ids.vendor == VENDOR_VMWARE ||
        may_be_gen1_x1(hop->best))
        return false;
    /* Where the card's switch is hidden, as from a guest, a port repeats the GPU's reading. */
    return !is_intel_card(&survey->machine.gpus[gpu]) || index < details->hop_count - 2 ||
           !may_be_gen1_x1(hop->current);
}

struct span span_above(const struct survey *survey, int gpu, int hop) {
    const struct hop *hops = survey->details[gpu].hops;
    struct span span = {no_link, no_link, no_link};
    if (is_believable(survey, gpu, hop)) {
        span.current = hops[hop].current;
        span.device_best = hops[hop].best;
    }
    if (hop > 0 && is_believable(survey, gpu, hop - 1)) {
        const struct hop *port = &hops[hop - 1];
        span.current.generation =
            (int)lower_known(span.current.generation, port->current.generation);
        span.current.width = (int)lower_known(span.current.width, port->current.width);
        span.port_best = port->best;
    }
    return span;
}

int shared_hops(const struct survey *survey, gpu_set gpus) {
    const struct gpu_details *first = &survey->details[__builtin_ctzll(gpus)];
    int shared = first->hop_count;
    FOR_EACH_GPU (i, gpus) {
        const struct gpu_details *other = &survey->details[i];
        int same = 0;
        while (same < MIN(shared, other->hop_count) &&
               other->hops[same].address == first->hops[same].address)
            same++;
        shared = same;
    }
    return shared;
}
