/* The doctor's reports, all of which go to stdout. */
#pragma once

#include "doctor/findings.h"

void report_as_text(const struct survey *survey, const struct findings *findings);
void report_as_json(const struct survey *survey, const struct findings *findings);

/* The text report's drawing of the GPUs and the bridges above them. */
void report_tree(const struct survey *survey);
void print_severity(enum severity severity);
/* Wraps `text`, and indents it by the length of `label`. */
void print_paragraph(const char *label, const char *text);
