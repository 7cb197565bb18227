/* Changes the cure's variables. Only the command may: in the library, setenv could race with
 * another thread's getenv. */
#pragma once

#include "base/cure.h"

/* Sets the variable unless it has a value under some spelling, and gives whether it did. */
bool cure_set(int variable);
/* Removes every spelling of the two keys against the mirror. */
void cure_unset(void);
