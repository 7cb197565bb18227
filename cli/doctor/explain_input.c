#include "doctor/explain_input.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *magic, *format, *command;
} compressions[] = {
    {"\x1f\x8b", "gzip", "zcat"},          {"\x28\xb5\x2f\xfd", "zstd", "zstdcat"},
    {"\3757zXZ", "xz", "xzcat"},           {"BZh", "bzip2", "bzcat"},
    {"\x04\x22\x4d\x18", "lz4", "lz4cat"}, {"PK\3\4", "zip", "unzip -p"},
    {"7z\xbc\xaf", "7-Zip", "7z e -so"},
};

static ferry_result check_not_compressed(const char *name, const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < COUNT_OF(compressions); i++) {
        size_t length = strlen(compressions[i].magic);
        if (count >= length && memcmp(bytes, compressions[i].magic, length) == 0)
            return fail(FERRY_INVALID_ARGUMENT,
                        "%s is compressed with %s; use `%s FILE | ferry doctor --explain -`", name,
                        compressions[i].format, compressions[i].command);
    }
    return FERRY_OK;
}

static ferry_result read_blocks(FILE *log, const char *name, struct text_reader *reader) {
    static uint8_t block[64 * KIB];
    for (bool is_first = true; !feof(log); is_first = false) {
        size_t count = fread(block, 1, sizeof block, log);
        if (ferror(log))
            return fail(FERRY_SYSTEM_ERROR, "cannot read %s: %m%s", name,
                        errno == EISDIR ? "; name a log in it, or use --root for a snapshot" : "");
        if (is_first)
            TRY(check_not_compressed(name, block, count));
        text_read(reader, block, count);
    }
    text_finish(reader);
    return FERRY_OK;
}

ferry_result read_log(const char *path, struct clues *clues) {
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "the input" : path;
    FILE *log = is_stdin ? stdin : fopen(path, "rb");
    if (!log)
        return fail(FERRY_SYSTEM_ERROR, "cannot read %s: %m", name);
    clues_begin(clues);
    ferry_result result = read_blocks(log, name, &clues->reader);
    if (!is_stdin)
        fclose(log);
    TRY(result);
    /* Random bytes leave more than one stray byte for two of text. */
    if (clues->reader.stray_bytes > clues->reader.end.offset / 3)
        return fail(FERRY_INVALID_ARGUMENT, "%s is binary, not a text log; save the log as UTF-8",
                    name);
    if (!clues->has_text)
        return fail(FERRY_INVALID_ARGUMENT,
                    "%s is empty, so there is nothing to explain; errors go to stderr, which "
                    "`COMMAND > job.log 2>&1` saves too",
                    name);
    return FERRY_OK;
}
