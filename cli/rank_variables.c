#include "rank_variables.h"

#include "base/numbers.h"
#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

int read_rank(const char *text) {
    uint64_t number;
    return text && parse_number(text, &number) && number <= INT_MAX ? (int)number : -1;
}

int find_local_rank(void) {
    static const char *const names[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                        "MPI_LOCALRANKID"};
    int rank = -1;
    for (size_t i = 0; i < COUNT_OF(names) && rank < 0; i++)
        rank = read_rank(getenv(names[i]));
    return rank;
}

void set_number(const char *name, int value, bool overwrite) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, overwrite);
}
