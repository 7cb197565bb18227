/* The launcher's half of --isolate. */
#pragma once

#include "machine/machine.h"

/* Finds the cards for the ranks, and says what they will get. */
void isolate_prepare(const struct machine *machine);

/* For a command that is about to replace this process: isolates it if it is a rank, and else the
 * ranks that it will start. */
ferry_result isolate_command(char **command);
