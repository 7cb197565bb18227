/* Finds the messages that hold a thread up. Only those can time out, or be blamed. */
#pragma once

#include "op/run.h"

/* Sets `is_unawaited` in the record of each message. With `awaits_all`, that is false for all. */
void awaited_mark(struct runs_in_flight *runs, bool awaits_all);
