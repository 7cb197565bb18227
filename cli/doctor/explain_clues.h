/* Finds the clues in a log, in memory that does not depend on its size. */
#pragma once

#include "doctor/explain_lines.h"
#include "doctor/known_failures.h"

enum { MAX_SIGHTINGS = 16, EVIDENCE_BYTES = 400, HASH_BITS = 14 };

struct sighting {
    uint64_t line_feeds, returns;
    char device[20]; /* a PCI address, or empty */
    char text[EVIDENCE_BYTES + sizeof "......"];
};

struct clues {
    /* Each clue's first sighting, or for some clues the first for each device. */
    struct sighting sightings[CLUE_COUNT][MAX_SIGHTINGS];
    int counts[CLUE_COUNT];

    struct line_reader reader;
    /* The kernel's latest complaint of a shortage, while its call trace lasts. */
    bool in_shortage;
    struct sighting shortage;
    /* A hash table of the signs by their first bytes. Its chains number the signs from 1. */
    uint8_t first_sign[1 << HASH_BITS], next_sign[MAX_SIGNS + 1];
    size_t lengths[MAX_SIGNS + 1];
};

/* Starts a search. Then pass the log to lines_add and lines_end, with `clues->reader`. */
void clues_begin(struct clues *clues);
/* Gives the line's number as `grep -n` counts, unless the log's only line ends are carriage
 * returns. */
uint64_t clues_line_number(const struct clues *clues, const struct sighting *sighting);
