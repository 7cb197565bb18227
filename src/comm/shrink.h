/* A shrink's ranks find each other without the parent's collectives, which may have failed. The
 * lowest of them listens at an address that all have known since the parent was created. */
#pragma once

#include "comm/create.h"

/* `config` has the parent, and `remaining` has this rank. */
ferry_result shrink_prepare(struct ranks remaining, const ferry_config *config,
                            struct creation **creation);
