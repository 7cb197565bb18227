/* Calls that reach from one card or process to another. */
#pragma once

#include "guards.h"

void require_peers_allowed(const char *what);
ze_result_t can_access_peer(ze_device_handle_t card, ze_device_handle_t peer, ze_bool_t *can);
ze_result_t get_peer_properties(ze_device_handle_t card, ze_device_handle_t peer,
                                ze_device_p2p_properties_t *properties);
ze_result_t make_resident(ze_context_handle_t context, ze_device_handle_t card, void *address,
                          size_t bytes);

/* Never returns, so it can stand in for a function of any type. */
_Noreturn void refuse_ipc(void);
#define REFUSE_IPC(entry) ((entry) = (__typeof__(entry))refuse_ipc)
