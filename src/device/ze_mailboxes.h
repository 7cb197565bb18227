/* Host memory that the cards of several processes share. */
#pragma once

#include "device/kernel_ops.h"
#include "device/ze_driver.h"

/* The driver maps such memory only for a context's first card, so `context` must have just one. */
const char *ze_mailboxes_open(ze_context context, struct mailboxes *mailboxes);
