/* Reaches the library's Level Zero kernels without the start-up check and the proof, which cannot
 * pass on a driver that moves no data. */
#pragma once

#include "ferry.h"

/* Loads the shipped module for card 0, in the context of a framework that launches it. */
ferry_result shipped_kernels_load(const ferry_device_ops *framework, void *context,
                                  ferry_device **device);
/* Opens each kind of mailbox, and prints a line for each with "ok" or the driver's answer. */
void shipped_kernels_try_mailboxes(ferry_device *device);
/* Launches a small sum, a sum of three steps, and a batch of messages into a capturing stream. */
ferry_result shipped_kernels_capture(ferry_device *device, void *stream);
