/* However a snapshot's files and the environment are damaged, doctor ends, its findings are
 * printable, and a saved copy gives the same ones. An input is a list of edits.
 *
 *   FUZZ_SNAPSHOT=DIR fuzz_machine ROUNDS
 *
 * runs seeded edits on DIR, and writes DIR.copy. With -DLIBFUZZER it is a libFuzzer target. */
#include "check.h"
#include "doctor/links.h"
#include "doctor/report.h"
#include "doctor/snapshot.h"

#include <fcntl.h>
#include <ftw.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

enum { MAX_FILES = 1024, MAX_EDITS = 16, FILE_BYTES = 8192, OPEN_DIRECTORIES = 32 };
enum { REPLACE, OVERWRITE, INSERT, CUT_SHORT, SET_VARIABLE, ONLY_PARSE, WAY_COUNT };

struct edit {
    uint16_t target, offset;
    uint8_t way, length; /* so many bytes follow */
};

static struct file {
    char *path;
    size_t length;
    char content[FILE_BYTES];
} files[MAX_FILES];
static size_t file_count, variable_count;
static const char *snapshot;
static char copy[PATH_MAX];

static int keep_file(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)walk;
    if (type != FTW_F)
        return 0;
    CHECK(file_count < MAX_FILES);
    struct file *file = &files[file_count++];
    FILE *stream = fopen(path, "r");
    CHECK(stream && (file->path = strdup(path)));
    file->length = fread(file->content, 1, FILE_BYTES, stream);
    return fclose(stream);
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int by_path(const void *one, const void *other) {
    return strcmp(((const struct file *)one)->path, ((const struct file *)other)->path);
}

static void start(void) {
    CHECK((snapshot = getenv("FUZZ_SNAPSHOT")));
    snprintf(copy, sizeof copy, "%s.copy", snapshot);
    CHECK(nftw(snapshot, keep_file, OPEN_DIRECTORIES, FTW_PHYS) == 0 && file_count);
    qsort(files, file_count, sizeof *files, by_path);
    while (variables_of_interest[variable_count])
        variable_count++;
    CHECK(freopen("/dev/null", "w", stdout));
}

static void write_edited(const struct file *file, struct edit edit, const uint8_t *bytes) {
    size_t head = edit.way == REPLACE ? 0 : edit.offset % (file->length + 1);
    size_t tail = edit.way == INSERT      ? head
                  : edit.way == OVERWRITE ? MIN(head + edit.length, file->length)
                                          : file->length;
    FILE *stream = fopen(file->path, "r+"); /* some file systems flush what "w" has emptied */
    CHECK(stream);
    fwrite(file->content, 1, head, stream);
    fwrite(bytes, 1, edit.way == CUT_SHORT ? 0 : edit.length, stream);
    fwrite(file->content + tail, 1, file->length - tail, stream);
    CHECK(fflush(stream) == 0 && ftruncate(fileno(stream), ftell(stream)) == 0);
    CHECK(fclose(stream) == 0);
}

/* With nothing after the text, so that a sanitizer sees any read past its end. */
static void parse_directly(const char *text) {
    char word[8];
    int64_t bar = parse_bar_bytes(text, 2);
    CHECK(bar == UNKNOWN || (bar > 0 && !(bar & (bar - 1))));
    CHECK(parse_pci_address(text) >= UNKNOWN && parse_bytes(text) >= UNKNOWN);
    CHECK(parse_id(text, 4) <= 0xffff && parse_version(text) >= UNKNOWN);
    CHECK(parse_link_speed(text) <= 6 && parse_link_width(text) <= 32);
    copy_word(word, sizeof word, value_after(text, "a"), ".");
    CHECK(strlen(word) < sizeof word);
}

static void examine(const char *directory, struct survey *survey, struct findings *findings) {
    OK(survey_take(survey, directory, 0));
    findings_make(findings, survey);
    report_as_text(survey, findings);
    report_as_json(survey, findings);
    for (int i = 0; i < findings->count; i++)
        for (const char *at = findings->at[i].evidence.string; *at; at++)
            CHECK_THAT(*at >= ' ' && *at <= '~', "%s", findings->at[i].evidence.string);
}

static struct text summarize(const struct findings *findings) {
    struct text text = {0};
    for (const struct finding *at = findings->at; at < findings->at + findings->count; at++)
        text_add(&text, "%s %d %s; ", at->diagnosis.id, at->diagnosis.severity,
                 address_words(at->device).string);
    return text;
}

static void check_snapshot(bool also_saves) {
    static struct survey survey;
    static struct findings findings;
    examine(snapshot, &survey, &findings);
    if (!also_saves)
        return;
    struct text original = summarize(&findings);
    nftw(copy, remove_file, OPEN_DIRECTORIES, FTW_PHYS | FTW_DEPTH);
    OK(snapshot_prepare(copy));
    OK(snapshot_save(&survey, copy));
    examine(copy, &survey, &findings);
    struct text saved = summarize(&findings);
    CHECK_THAT(strcmp(original.string, saved.string) == 0, "%.1000s became %.1000s",
               original.string, saved.string);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    if (!snapshot)
        start();
    const struct file *edited[MAX_EDITS];
    int edit_count = 0;
    bool also_saves = count % 8 == 0, has_changed = false;
    for (struct edit edit; count >= sizeof edit && edit_count < MAX_EDITS;) {
        memcpy(&edit, bytes, sizeof edit);
        bytes += sizeof edit;
        count -= sizeof edit;
        edit.way %= WAY_COUNT;
        edit.length = (uint8_t)MIN(edit.length, count);
        char *text = strndup((const char *)bytes, edit.length);
        CHECK(text);
        parse_directly(text);
        has_changed |= edit.way != ONLY_PARSE;
        if (edit.way == SET_VARIABLE)
            setenv(variables_of_interest[edit.target % variable_count], text, true);
        else if (edit.way != ONLY_PARSE)
            write_edited(edited[edit_count++] = &files[edit.target % file_count], edit, bytes);
        free(text);
        bytes += edit.length;
        count -= edit.length;
    }
    if (has_changed)
        check_snapshot(also_saves);
    while (edit_count)
        write_edited(edited[--edit_count], (struct edit){.way = INSERT}, bytes);
    for (size_t i = 0; i < variable_count; i++)
        unsetenv(variables_of_interest[i]);
    return 0;
}

#ifndef LIBFUZZER
static const char *const noise[] = {
    "",    "\n",         "0",        "1\n",          "-1\n",    "99999999999999999999",
    "0x",  "0x8086\n",   "0xe211\n", "0x030000\n",   "\x1b[2J", "\xff\xfe",
    " kB", "2.5 GT/s\n", "0,1",      "level_zero:1", "%n%s",    "0000:18:00.0"};

int main(int count, char **arguments) {
    uint64_t rounds, state = 1;
    CHECK(count == 2 && parse_number(arguments[1], &rounds));
    while (rounds--) {
        uint8_t input[MAX_EDITS * 64];
        size_t length = 0;
        for (int i = 0; i < MAX_EDITS; i++) {
            const char *text = noise[next_random(&state) % COUNT_OF(noise)];
            struct edit edit = {(uint16_t)next_random(&state), (uint16_t)next_random(&state),
                                (uint8_t)next_random(&state), (uint8_t)strlen(text)};
            memcpy(input + length, &edit, sizeof edit);
            memcpy(input + length + sizeof edit, text, edit.length);
            length += sizeof edit + edit.length;
        }
        LLVMFuzzerTestOneInput(input, length);
    }
    return 0;
}
#endif
