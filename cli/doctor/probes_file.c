#include "doctor/probes.h"
#include "doctor/words.h"

#include <inttypes.h>
#include <string.h>

struct field {
    const char *key;
    size_t offset, capacity; /* a capacity of 0 marks a number */
};

#define NUMBER(member)                                                                             \
    { #member "=", offsetof(struct probes, member), 0 }
#define TEXT(member)                                                                               \
    { #member "=", offsetof(struct probes, member), sizeof((struct probes *)0)->member }

static const struct field fields[] = {
    TEXT(ze.version),           TEXT(ze.failure),
    TEXT(cuda.version),         TEXT(cuda.failure),
    NUMBER(runtime_build),      NUMBER(plain.has_context),
    NUMBER(plain.device_bytes), NUMBER(plain.host_bytes),
    TEXT(plain.failure),        NUMBER(cured.has_context),
    NUMBER(cured.device_bytes), NUMBER(cured.host_bytes),
    TEXT(cured.failure),        NUMBER(logged_guc_version),
    NUMBER(denied_nodes),       NUMBER(has_pidfd_getfd),
    NUMBER(shm_bytes),          NUMBER(shm_free_bytes),
    NUMBER(torch_version),      NUMBER(torch_is_for_xpu),
    NUMBER(oneccl_version),     NUMBER(cured_keeps_peer_access),
};

/* The file's last line. Without it the file was cut short, so its lists of cards may be
 * incomplete. */
static const char last_line[] = "\nend\n";

void probes_clear(struct probes *probes) {
    *probes = (struct probes){0};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!fields[i].capacity)
            *(int64_t *)((char *)probes + fields[i].offset) = UNKNOWN;
}

/* Each line has the address, 1 if integrated, the memory or 0, and the name. */
static void read_cards(struct listing *listing, const char *text, const char *key) {
    while (listing->count < MAX_GPUS && *(text = value_after(text, key))) {
        struct listed_card *card = &listing->cards[listing->count];
        char address[PCI_ADDRESS_BYTES];
        copy_word(address, sizeof address, text, ":.");
        card->address = parse_pci_address(address);
        text += strlen(address);
        if (card->address == UNKNOWN || !(starts_with(text, " 0 ") || starts_with(text, " 1 ")))
            continue;
        card->is_integrated = text[1] == '1';
        text += 3;
        int64_t bytes = take_decimal(&text);
        card->memory_bytes = bytes > 0 && bytes <= 1024 * GIB ? bytes : UNKNOWN;
        copy_line(card->name, sizeof card->name, text + (*text == ' '));
        listing->count++;
    }
}

void probes_read(struct probes *probes, const struct root *root) {
    static char text[64 * KIB];
    probes_clear(probes);
    root_read(root, "", PROBES_FILE, text, sizeof text);
    if (!strstr(text, last_line))
        return;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *place = (char *)probes + fields[i].offset;
        const char *value = value_after(text, fields[i].key);
        if (fields[i].capacity)
            copy_line(place, fields[i].capacity, value);
        else
            *(int64_t *)place = parse_bytes(value);
    }
    read_cards(&probes->ze, text, "ze.card=");
    read_cards(&probes->cuda, text, "cuda.card=");
}

static void write_cards(const struct listing *listing, FILE *file, const char *key) {
    for (int i = 0; i < listing->count; i++) {
        const struct listed_card *card = &listing->cards[i];
        char address[PCI_ADDRESS_BYTES];
        fprintf(file, "%s%s %d %" PRId64 " %s\n", key, format_pci_address(card->address, address),
                card->is_integrated, MAX(card->memory_bytes, 0), card->name);
    }
}

/* A path may contain blanks, so this drops everything from the first slash to the last word that
 * has one. */
static void write_without_paths(const char *text, FILE *file) {
    const char *first = strchr(text, '/'), *last = strrchr(text, '/');
    if (!first) {
        fputs(text, file);
        return;
    }
    while (first > text && first[-1] != ' ')
        first--;
    fprintf(file, "%.*s*%s", (int)(first - text), text, last + strcspn(last, " :"));
}

void probes_write(const struct probes *probes, FILE *file) {
    fputs("What `ferry doctor` learnt from drivers and from the system.\n", file);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *place = (const char *)probes + fields[i].offset;
        if (fields[i].capacity ? !*place : *(const int64_t *)place == UNKNOWN)
            continue;
        fputs(fields[i].key, file);
        if (fields[i].capacity)
            write_without_paths(place, file);
        else
            fprintf(file, "%" PRId64, *(const int64_t *)place);
        fputc('\n', file);
    }
    write_cards(&probes->ze, file, "ze.card=");
    write_cards(&probes->cuda, file, "cuda.card=");
    fputs(last_line + 1, file);
}
