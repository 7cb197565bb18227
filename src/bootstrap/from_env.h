/* The rendezvous through a launcher's environment variables. */
#pragma once

#include "bootstrap/bootstrap.h"

/* Reads the variables now. */
ferry_result rendezvous_from_env(struct rendezvous **rendezvous, int *rank, int *size);
