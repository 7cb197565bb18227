/* How errors, traces and `ferry status` name an op. */
#pragma once

#include "shm/flight_record.h"

/* Adds "all_reduce #7" or "recv from rank 1". */
void text_add_op(struct text *text, const struct rank_map *rank_map, const struct op_record *call);
/* Adds the same, and then " with 555 float32, sum". */
void text_add_whole_op(struct text *text, const struct rank_map *rank_map,
                       const struct op_record *call);
