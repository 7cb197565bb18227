#include "terminal.h"

#include "base/escape.h"
#include "base/numbers.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { PROGRESS_COLUMNS = 60 };

static int columns_shown;

static bool is_terminal(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

void print_coloured(enum colour colour, const char *text) {
    static const int codes[] = {[BOLD] = 1, [RED] = 31, [GREEN] = 32, [YELLOW] = 33};
    const char *refusal = getenv("NO_COLOR");
    if (colour == PLAIN || (refusal && *refusal) || !is_terminal(STDOUT_FILENO))
        fputs(text, stdout);
    else
        printf("\033[%dm%s\033[m", codes[colour], text);
}

void print_safely(const char *text) {
    for (char escaped[ESCAPED_BYTES]; *text;) {
        bool is_harmless = *text == '"' || *text == '\\';
        text = escape_character(text, escaped);
        fputs(escaped + is_harmless, stdout);
    }
}

/* The cursor goes back to the margin, so that another process's message covers the line. */
static void replace_line(const char *line) {
    fprintf(stderr, "%-*s\r", columns_shown, line);
    columns_shown = (int)strlen(line);
}

void show_progress(const char *format, ...) {
    if (!is_terminal(STDERR_FILENO))
        return;
    char line[PROGRESS_COLUMNS];
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    va_list arguments;
    va_start(arguments, format);
    /* Cut the line to the window's width, as one that wraps cannot be replaced. */
    vsnprintf(line, window.ws_col ? MIN(window.ws_col, sizeof line) : sizeof line, format,
              arguments);
    va_end(arguments);
    replace_line(line);
}

void clear_progress(void) {
    if (columns_shown)
        replace_line("");
}
