/* The kernel's text formats. Any text may have been cut short, so a number counts only if what
 * follows it, or its width, shows that it is whole. */
#pragma once

#include "ferry.h"

/* The value of any number that could not be read. */
enum { UNKNOWN = -1 };
#define GIB (INT64_C(1) << 30)

/* Domain, bus, device and function in one number, which sorts in PCI order. */
typedef int64_t pci_address;
enum { PCI_ADDRESS_BYTES = 20 };

static inline int pci_bus(pci_address address) {
    return (int)(address >> 8 & 0xff);
}

static inline int pci_function(pci_address address) {
    return (int)(address & 7);
}

/* Parses an address such as "0000:18:00.0", which must end the text, the line or a part of a
 * path. */
pci_address parse_pci_address(const char *text);
const char *format_pci_address(pci_address address, char text[PCI_ADDRESS_BYTES]);

/* These two move `*at` past the digits. */
int64_t take_decimal(const char **at);
int64_t take_hex(const char **at);

bool starts_with(const char *text, const char *prefix);
/* What follows `key` and any blanks on the first line that starts with it, or "". */
const char *value_after(const char *text, const char *key);
/* Copies the leading letters, digits and `others`, if the line or a word ends after them. Otherwise
 * `word` is "". */
void copy_word(char *word, size_t capacity, const char *text, const char *others);

/* Parses an id such as "0x8086", with exactly `digits` digits. */
int parse_id(const char *text, int digits);
/* Parses a count of bytes, decimal or with 0x. It must be alone on a line that has its line end. */
int64_t parse_bytes(const char *text);
/* The size of one BAR in a `resource` file. */
int64_t parse_bar_bytes(const char *text, int bar);
