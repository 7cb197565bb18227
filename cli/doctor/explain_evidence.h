/* What a finding quotes from the log: the line of a match, and the card that the line is about. */
#pragma once

#include "doctor/explain_patterns.h"

enum { EVIDENCE_BYTES = 400 };

/* The characters [begin, end) of `squeezed`. */
struct hit {
    const struct window *window;
    const struct squeezed *squeezed;
    size_t begin, end;
};

struct sighting {
    struct place place;
    char device[20]; /* a PCI address, or empty */
    char text[EVIDENCE_BYTES + sizeof "......"];
};

/* Sets the sighting's text. A hit that runs over a line end gets those lines, joined. */
void quote_line(const struct hit *hit, struct sighting *sighting);
/* Sets the sighting's device to the nearest PCI address. The kernel puts it before its complaint,
 * and the runtime after. */
void find_device(const struct hit *hit, struct sighting *sighting);
