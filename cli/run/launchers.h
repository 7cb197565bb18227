/* Telling launchers from ranks, by their command lines. */
#pragma once

#include "base/text.h"

/* The name of the command's program; for Python, of the script or module that it runs. */
const char *program_name(char **command);

/* The program_name of this process's parent, or "a launcher". */
struct text parent_program_name(void);

/* Whether the command is torchrun or its like, which must see every card. */
bool is_launcher(char **command);

/* Fails if the launcher was told to hide its ranks' local ranks, which would all get one card. */
ferry_result refuse_virtual_ranks(char **command);
