/* The real PCIe links above a GPU. An Arc card has a switch of its own, and everything inside that
 * reports Gen1 x1 whatever the slot does. */
#pragma once

#include "doctor/survey.h"

/* Where a bridge's configuration space tells whether it sends peers' traffic upwards. */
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

/* Gives the generation. */
int parse_link_speed(const char *text);
int parse_link_width(const char *text);
/* In GT/s, as sysfs writes it. */
const char *link_speed_text(int generation);
/* "Gen5 x8". */
struct words link_words(struct link link);

/* The hop that meets the slot. Every second hop above it is a switch's upstream port. */
int card_edge(const struct survey *survey, int gpu);
/* The link from `hop`, which is the edge or such a port, to the hop above it. */
struct span span_above(const struct survey *survey, int gpu, int hop);
/* How many hops, from the root, all of these GPUs have in common. */
int shared_hops(const struct survey *survey, gpu_set gpus);
