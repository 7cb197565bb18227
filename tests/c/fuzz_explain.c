/* Whatever a log holds, its clues are printable and do not depend on how it is read. Runs seeded
 * mutations, or is a libFuzzer target when built with -DLIBFUZZER. */
#include "check.h"
#include "doctor/explain_clues.h"

#include <locale.h>
#include <wchar.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static struct clues whole, in_pieces;

static void read_in_pieces(struct clues *clues, const uint8_t *bytes, size_t count, size_t piece) {
    clues_begin(clues);
    for (size_t at = 0; at < count; at += piece)
        lines_add(&clues->reader, bytes + at, MIN(piece, count - at));
    lines_end(&clues->reader);
}

static void check_printable(const char *text) {
    wchar_t characters[2 * EVIDENCE_BYTES];
    size_t count = mbstowcs(characters, text, COUNT_OF(characters));
    CHECK_THAT(count > 0 && count < COUNT_OF(characters), "%s", text);
    for (size_t i = 0; i < count; i++)
        CHECK_THAT(characters[i] >= ' ' && (characters[i] < 0x7f || characters[i] > 0x9f), "%s",
                   text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    static bool has_locale;
    CHECK(has_locale || (has_locale = setlocale(LC_CTYPE, "C.UTF-8")));
    read_in_pieces(&whole, bytes, count, count);
    read_in_pieces(&in_pieces, bytes, count, 1 + count % 13);
    for (int clue = 0; clue < CLUE_COUNT; clue++) {
        CHECK(whole.counts[clue] == in_pieces.counts[clue]);
        for (int i = 0; i < whole.counts[clue]; i++) {
            const struct sighting *one = &whole.sightings[clue][i];
            const struct sighting *other = &in_pieces.sightings[clue][i];
            CHECK(clues_line_number(&whole, one) == clues_line_number(&in_pieces, other));
            CHECK(strcmp(one->text, other->text) == 0 && strcmp(one->device, other->device) == 0);
            check_printable(one->text);
        }
    }
    return 0;
}

#ifndef LIBFUZZER
enum { ROUNDS = 2000, MAX_BYTES = 3 * LINE_BYTES };

static const char *const noise[] = {
    "\n",   "\r",       "\x1b[1;31m",   "\x1b]0;",          "\x1b",          "\xff\xfe", "\xc2\x9b",
    "\xc3", "\xc3\xa9", "\xe2\x96\x88", "\xf0\x9f\x98\x80", " 0000:18:00.0", "0:00.",    " "};

static size_t make_log(uint8_t *log, uint64_t *state) {
    size_t count = 0, wanted = next_random(state) % (next_random(state) % 8 ? 600 : MAX_BYTES);
    bool one_line = next_random(state) % 2, wide = next_random(state) % 4 == 0;
    while (count < wanted) {
        const struct sign *sign = &signs[next_random(state) % sign_count];
        uint64_t choice = next_random(state) % (2 * COUNT_OF(noise));
        const char *text = choice < COUNT_OF(noise)    ? noise[one_line ? MAX(choice, 2) : choice]
                           : choice % 3 || !sign->with ? sign->fragment
                                                       : sign->with;
        for (; *text && count < wanted; text++) {
            log[count++] = next_random(state) % 200 ? (uint8_t)*text : (uint8_t)next_random(state);
            if (wide)
                log[count++] = 0;
        }
    }
    return count;
}

/* A sign is found wherever it lies against the cuts in a long line. */
static void check_signs_across_cuts(uint8_t *log) {
    for (size_t n = 0; n < sign_count; n++) {
        const struct sign *sign = &signs[n];
        CHECK(strlen(sign->fragment) >= SHORTEST_FRAGMENT);
        if (sign->clue >= CLUE_KERNEL_SHORTAGE && sign->clue <= CLUE_XE_POPULATE)
            continue; /* these count only together */
        for (int at = LINE_BYTES - LINE_CONTEXT - 60; at < LINE_BYTES + 20; at += 7) {
            int count = snprintf((char *)log, MAX_BYTES, "%*s%s%s%*s", at, "", sign->fragment,
                                 sign->with ? sign->with : "", LINE_CONTEXT, "");
            read_in_pieces(&whole, log, (size_t)count, (size_t)count);
            CHECK_THAT(whole.counts[sign->clue] == 1, "%s at %d", sign->fragment, at);
        }
    }
}

int main(void) {
    static uint8_t log[MAX_BYTES + 1];
    check_signs_across_cuts(log);
    uint64_t state = 1;
    for (int round = 0; round < ROUNDS; round++)
        LLVMFuzzerTestOneInput(log, make_log(log, &state));
    return 0;
}
#endif
