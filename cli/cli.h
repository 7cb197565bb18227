#pragma once

#include "base/error.h"

#include <getopt.h>

enum { EXIT_USAGE = 2 };

/* The subcommands. Each gets the arguments from its own name on, and gives the exit status. */
int run_command(int count, char **arguments);
int doctor_command(int count, char **arguments);
int status_command(int count, char **arguments);
int selftest_command(int count, char **arguments);
int bench_command(int count, char **arguments);
int env_command(int count, char **arguments);

/* Prints the complaint and where to find help, and gives EXIT_USAGE. */
int usage_error(const char *command, const char *format, ...) PRINTF_LIKE(2);
/* Calls usage_error for the option that getopt_long has just refused. */
int option_error(const char *command, const struct option *options, int option, char **arguments);
/* Parses the value of -n. On a bad one, it prints a usage error and gives false. */
bool parse_rank_count(const char *command, const char *text, int *ranks);
