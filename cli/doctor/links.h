/* The real PCIe links above a GPU. An Arc card has a switch of its own, and everything inside that
 * reports Gen1 x1 whatever the slot does. */
#pragma once

#include "doctor/survey.h"

/* The places in a bridge's configuration space that tell whether ACS redirects peer traffic to the
 * root. */
enum {
    CONFIG_BYTES = 4096,
    CONFIG_FIRST_EXTENDED = 0x100,
    ACS_CAPABILITY = 0xd,
    ACS_CONTROL = 6,
    ACS_REDIRECTS = 0xc, /* of requests and of completions */
};

/* One link, from the readings at both of its ends. */
struct span {
    struct link current, device_best, port_best;
};

/* Gives the PCIe generation of a speed as sysfs writes it. */
int parse_link_speed(const char *text);
int parse_link_width(const char *text);
/* Gives a generation's speed in GT/s, as sysfs writes it. */
const char *link_speed_text(int generation);
/* Describes a link, as in "Gen5 x8". */
struct words link_words(struct link link);

/* Gives the hop that plugs into the slot. Every second hop above it is a switch's upstream port. */
int card_edge(const struct survey *survey, int gpu);
/* The link from `hop` to the hop above it. `hop` is the card's edge, or a switch's upstream
 * port. */
struct span span_above(const struct survey *survey, int gpu, int hop);
/* How many hops, from the root, all of these GPUs have in common. */
int shared_hops(const struct survey *survey, gpu_set gpus);
