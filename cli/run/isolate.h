/* The launcher's half of --isolate. */
#pragma once

#include "machine/machine.h"

/* Finds the cards for the ranks, and says what they will get. */
void isolate_prepare(const struct machine *machine);

/* Prepares for `command` to replace this process. If it is a rank, isolates it; otherwise arranges
 * to isolate the ranks that it will start. */
ferry_result isolate_command(char **command);
