#include "doctor/words.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

int64_t parse_version(const char *text) {
    int64_t parts[3] = {take_decimal(&text)};
    int count = 1;
    for (; count < 3 && *text == '.'; count++) {
        text++;
        parts[count] = take_decimal(&text);
    }
    bool is_valid = count >= 2 && *text && parts[0] >= 0 && parts[0] <= 9999;
    for (int i = 1; i < count; i++)
        is_valid &= parts[i] >= 0 && parts[i] <= 999;
    return is_valid ? VERSION(parts[0], parts[1], parts[2]) : UNKNOWN;
}

void copy_line(char *line, size_t capacity, const char *text) {
    size_t length = 0;
    for (; length + 1 < capacity && *text && *text != '\n' && *text != '\r'; text++)
        line[length++] = (char)(*text >= ' ' && *text <= '~' ? *text : '?');
    line[length] = '\0';
}

PRINTF_LIKE(1) static struct words say(const char *format, ...) {
    struct words words;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words.string, sizeof words.string, format, arguments);
    va_end(arguments);
    return words;
}

struct words version_words(int64_t version) {
    if (version == UNKNOWN)
        return say("unknown");
    return say("%" PRId64 ".%d.%d", version / 1000000, (int)(version / 1000 % 1000),
               (int)(version % 1000));
}

struct words size_words(int64_t bytes) {
    if (bytes == UNKNOWN)
        return say("unknown");
    if (bytes < GIB)
        return say("%.0f MiB", (double)bytes / MIB);
    return say("%.*f GiB", bytes % GIB != 0, (double)bytes / GIB);
}

struct words address_words(pci_address address) {
    struct words words = say("unknown");
    if (is_address(address))
        format_pci_address(address, words.string);
    return words;
}

struct words runtime_words(int64_t build) {
    static const struct {
        int build;
        const char *release;
    } releases[] = {{35563, "25.40"}, {36015, "25.44"}, {36300, "25.48"}, {36711, "26.01"},
                    {37020, "26.05"}, {37435, "26.09"}, {37833, "26.14"}, {38308, "26.18"},
                    {38646, "26.22"}, {39122, "26.27"}, {39395, "26.31"}, {39758, "26.35"}};
    for (size_t i = 0; i < COUNT_OF(releases); i++)
        if (releases[i].build == build)
            return say("%s.%d", releases[i].release, releases[i].build);
    return build == UNKNOWN ? say("unknown") : say("build %" PRId64, build);
}

struct words variable_words(const char *name) {
    const char *value = getenv(name);
    if (!value)
        return say("%s is not set", name);
    struct words words = say("%s=%s", name, value);
    copy_line(words.string, sizeof words.string, words.string);
    return words;
}
