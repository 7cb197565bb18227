/* Ferry's kernels on Level Zero. */
#pragma once

#include "base/cards.h"
#include "device/device.h"

/* As card_kind's `add_kernels`. A framework that cannot launch kernels gets none. */
void ze_add_kernels(ferry_device *device, ferry_device *framework, const struct card *card);
