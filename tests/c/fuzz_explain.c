/* Whatever a log holds, its clues are printable and do not depend on how it is read. Runs seeded
 * mutations, or is a libFuzzer target when built with -DLIBFUZZER. */
#include "check.h"
#include "doctor/explain_clues.h"

#include <locale.h>
#include <unistd.h>
#include <wchar.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static struct clues whole, in_pieces;

static void read_in_pieces(struct clues *clues, const uint8_t *bytes, size_t count, size_t piece) {
    clues_begin(clues);
    for (size_t at = 0; at < count; at += piece)
        text_read(&clues->reader, bytes + at, MIN(piece, count - at));
    text_finish(&clues->reader);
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
    for (int clue = 0; clue < whole.count; clue++) {
        CHECK(whole.records[clue].count == in_pieces.records[clue].count);
        for (int i = 0; i < whole.records[clue].count; i++) {
            const struct sighting *one = &whole.records[clue].sightings[i];
            const struct sighting *other = &in_pieces.records[clue].sightings[i];
            CHECK(clues_line_number(&whole, one) == clues_line_number(&in_pieces, other));
            CHECK(strcmp(one->text, other->text) == 0 && strcmp(one->device, other->device) == 0);
            check_printable(one->text);
        }
    }
    return 0;
}

#ifndef LIBFUZZER
enum { ROUNDS = 2000, MAX_BYTES = 3 * WINDOW_BYTES };

static const char *const noise[] = {
    "\n",   "\r",       "\x1b[1;31m",   "\x1b]0;",          "\x1b",          "\xff\xfe", "\xc2\x9b",
    "\xc3", "\xc3\xa9", "\xe2\x96\x88", "\xf0\x9f\x98\x80", " 0000:18:00.0", "0:00.",    " "};

enum { EXAMPLE_BYTES = 200 };

/* Writes a text that the pattern matches. */
static const char *example_of(const char *pattern, char example[EXAMPLE_BYTES]) {
    char *end = example;
    for (; *pattern; pattern++) {
        bool is_field = *pattern == '%';
        pattern += is_field;
        *end++ = (char)(!is_field ? *pattern : *pattern == 's' ? '~' : '7');
    }
    *end = 0;
    return example;
}

static size_t make_log(uint8_t *log, uint64_t *state) {
    size_t count = 0, wanted = next_random(state) % (next_random(state) % 8 ? 600 : MAX_BYTES);
    bool one_line = next_random(state) % 2, wide = next_random(state) % 4 == 0;
    while (count < wanted) {
        char example[EXAMPLE_BYTES];
        const char *pattern = whole.signs[1 + next_random(state) % whole.sign_count].pattern;
        uint64_t choice = next_random(state) % (2 * COUNT_OF(noise));
        const char *text = choice < COUNT_OF(noise) ? noise[one_line ? MAX(choice, 2) : choice]
                                                    : example_of(pattern, example);
        for (; *text && count < wanted; text++) {
            log[count++] = next_random(state) % 200 ? (uint8_t)*text : (uint8_t)next_random(state);
            if (wide)
                log[count++] = 0;
        }
    }
    return count;
}

static void check_table(void) {
    clues_begin(&whole);
    CHECK(whole.count < MAX_CLUES && whole.sign_count > 0 && whole.sign_count < MAX_SIGNS);
    for (size_t row = 0; row < known_failure_count; row++) {
        const struct known_failure *failure = &known_failures[row];
        CHECK_THAT(failure->message && failure->fix && failure->source, "%s", failure->id);
        /* A source that is no link is a path from the repository's root, where this test runs. */
        CHECK_THAT(strncmp(failure->source, "https://", 8) == 0 ||
                       access(failure->source, R_OK) == 0,
                   "%s", failure->source);
    }
}

/* A sign is found wherever it lies against the cut between windows, and wherever it is wrapped. */
static void check_sign(uint8_t *log, struct indexed_sign sign) {
    char example[EXAMPLE_BYTES];
    int length = (int)strlen(example_of(sign.pattern, example));
    for (int wrap = 0; wrap < length; wrap += 3) {
        int at = WINDOW_BYTES - (wrap % 2 ? WINDOW_CONTEXT : 0) - wrap;
        int count = snprintf((char *)log, MAX_BYTES, "%*s%.*s\r\n  %s%*s", at, "", wrap, example,
                             example + wrap, WINDOW_CONTEXT, "");
        read_in_pieces(&whole, log, (size_t)count, (size_t)count);
        CHECK_THAT(whole.records[sign.record].count == 1, "%s at %d", sign.pattern, wrap);
    }
}

int main(void) {
    static uint8_t log[MAX_BYTES + 1];
    check_table();
    for (int n = 1; n <= whole.sign_count; n++)
        if (!whole.records[whole.signs[n].record].clue->after)
            check_sign(log, whole.signs[n]);
    uint64_t state = 1;
    for (int round = 0; round < ROUNDS; round++)
        LLVMFuzzerTestOneInput(log, make_log(log, &state));
    return 0;
}
#endif
