/* What an Intel GPU's PCI device id says about it. */
#pragma once

#include "ferry.h"

enum gpu_family { FAMILY_UNKNOWN, FAMILY_INTEGRATED, FAMILY_BATTLEMAGE, FAMILY_OTHER_DISCRETE };

enum { DEVICE_ARC_PRO_B60 = 0xe211 };

struct gpu_model {
    int first_id, last_id;
    enum gpu_family family;
    int memory_gib; /* 0 if it varies */
    const char *name;
};

/* Gives a model for any device id, and never NULL. */
const struct gpu_model *intel_model(int device_id);
