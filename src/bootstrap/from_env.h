/* The rendezvous through a launcher's environment variables. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Reads the variables during this call, so later changes have no effect. */
ferry_result rendezvous_from_env(struct rendezvous **rendezvous, int *rank, int *size);
