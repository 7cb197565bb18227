/* Versions, sizes and foreign text, as the report shows them. */
#pragma once

#include "base/numbers.h"
#include "machine/parse.h"

/* A version of up to three parts, as one number that sorts. */
#define VERSION(major, minor, patch)                                                               \
    (INT64_C(1000000) * (major) + INT64_C(1000) * (minor) + (patch))

/* A short text, returned by value so that several can stand in one printf. */
struct words {
    char string[160];
};

/* Parses a version. It needs at least two parts, and a character after them to show that it is
 * whole. */
int64_t parse_version(const char *text);
/* Copies up to the end of the line, with ? for whatever is not printable ASCII. */
void copy_line(char *line, size_t capacity, const char *text);

/* These functions give "unknown" for UNKNOWN. */
struct words version_words(int64_t version);
struct words size_words(int64_t bytes);
struct words address_words(pci_address address);
/* "26.27.39122" for Intel's build 39122. */
struct words runtime_words(int64_t build);
/* "NAME=value", or "NAME is not set". */
struct words variable_words(const char *name);

/* Cards whose driver gives no PCI address are numbered from here. */
#define FIRST_NON_ADDRESS (INT64_C(0xffffffff) << 16)

static inline bool is_address(pci_address address) {
    return address != UNKNOWN && address < FIRST_NON_ADDRESS;
}
