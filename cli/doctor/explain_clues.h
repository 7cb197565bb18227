/* Finds the table's clues in a log, in memory that does not depend on its size. */
#pragma once

#include "doctor/explain_evidence.h"
#include "doctor/known_failures.h"

enum { MAX_CLUES = 128, MAX_SIGNS = 640, MAX_SIGHTINGS = 16, HASH_BITS = 14 };

struct clue_record {
    const struct clue *clue;
    /* The first sighting, or the first for each device. */
    struct sighting sightings[MAX_SIGHTINGS];
    int count;
    /* The sighting of the clue's `after` that made it count. */
    struct sighting opening;
    /* Another clue's `after` or `until` keeps its latest sighting instead of its first. */
    bool keeps_latest;
};

struct indexed_sign {
    const char *pattern;
    uint32_t start;
    uint16_t record, next;
};

struct clues {
    struct clue_record records[MAX_CLUES];
    int count;
    bool has_text; /* more than spaces and line ends */

    struct text_reader reader;
    struct squeezed squeezed;
    struct place counted; /* lines have been counted up to here */
    /* A hash table of the signs by their first characters. Its chains number the signs from 1. */
    uint16_t first_sign[1 << HASH_BITS], sign_count;
    struct indexed_sign signs[MAX_SIGNS + 1];
};

/* Starts a search. Then pass the log to text_read and text_finish, with `clues->reader`. */
void clues_begin(struct clues *clues);
/* Gives NULL if the log lacks the clue, or `clue` is NULL. */
const struct clue_record *clues_find(const struct clues *clues, const struct clue *clue);
/* Gives the line's number as `grep -n` counts, unless the log's only line ends are carriage
 * returns. */
uint64_t clues_line_number(const struct clues *clues, const struct sighting *sighting);
