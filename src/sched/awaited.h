/* Finds the messages that hold a thread up. Only those can time out, or be blamed. */
#pragma once

#include "op/run.h"

/* Sets `is_unawaited` in the record of each message. The flags make all of a kind awaited. */
void awaited_mark(struct runs_in_flight *runs, bool awaits_sends, bool awaits_receives);
