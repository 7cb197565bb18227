#include "machine/parse.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static int64_t take_digits(const char **at, int base) {
    const char *start = *at;
    int64_t number = 0;
    bool overflows = false;
    for (int c; c = (unsigned char)**at, base == 16 ? isxdigit(c) : isdigit(c); ++*at)
        overflows |=
            __builtin_mul_overflow(number, base, &number) ||
            __builtin_add_overflow(number, isdigit(c) ? c - '0' : tolower(c) - 'a' + 10, &number);
    return *at == start || overflows ? UNKNOWN : number;
}

int64_t take_decimal(const char **at) {
    return take_digits(at, 10);
}

int64_t take_hex(const char **at) {
    if (starts_with(*at, "0x"))
        *at += 2;
    return take_digits(at, 16);
}

pci_address parse_pci_address(const char *text) {
    static const struct {
        int fewest_digits, most_digits, bits;
        const char *ends;
    } fields[] = {{4, 8, 32, ":"}, {2, 2, 8, ":"}, {2, 2, 5, "."}, {1, 1, 3, "\r\n/"}};
    pci_address address = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++, text++) {
        const char *start = text;
        int64_t value = take_digits(&text, 16);
        bool ends_well = *text ? strchr(fields[i].ends, *text) != NULL : i == COUNT_OF(fields) - 1;
        if (text - start < fields[i].fewest_digits || text - start > fields[i].most_digits ||
            value >> fields[i].bits || !ends_well)
            return UNKNOWN;
        address = address << fields[i].bits | value;
    }
    return address;
}

const char *format_pci_address(pci_address address, char text[PCI_ADDRESS_BYTES]) {
    snprintf(text, PCI_ADDRESS_BYTES, "%04x:%02x:%02x.%x", (unsigned)(address >> 16),
             pci_bus(address), (unsigned)(address >> 3 & 0x1f), pci_function(address));
    return text;
}

bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *next_line(const char *text) {
    text += strcspn(text, "\n");
    return text + (*text != '\0');
}

const char *value_after(const char *text, const char *key) {
    for (; *text; text = next_line(text))
        if (starts_with(text, key)) {
            text += strlen(key);
            return text + strspn(text, " \t");
        }
    return "";
}

static bool ends_word(char c) {
    return !c || isspace((unsigned char)c);
}

void copy_word(char *word, size_t capacity, const char *text, const char *others) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr(others, text[length])))
        length++;
    if (length >= capacity || !ends_word(text[length]))
        length = 0;
    memmove(word, text, length);
    word[length] = '\0';
}

int parse_id(const char *text, int digits) {
    const char *start = starts_with(text, "0x") ? text + 2 : text, *end = start;
    int64_t id = take_digits(&end, 16);
    return end - start == digits && ends_word(*end) ? (int)id : UNKNOWN;
}

int64_t parse_bytes(const char *text) {
    int64_t bytes = starts_with(text, "0x") ? take_hex(&text) : take_decimal(&text);
    return *text == '\n' || *text == '\r' ? bytes : UNKNOWN;
}

int64_t parse_bar_bytes(const char *text, int bar) {
    while (bar--)
        text = next_line(text);
    int64_t start = take_hex(&text);
    text += strspn(text, " ");
    int64_t end = take_hex(&text);
    if (start < 0 || end <= start || *text != ' ' || end == INT64_MAX)
        return UNKNOWN;
    int64_t bytes = end - start + 1;
    return bytes & (bytes - 1) ? UNKNOWN : bytes;
}
