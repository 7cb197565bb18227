/* The rendezvous through a key-value store: the caller's, or the server behind a unique id. */
#pragma once

#include "bootstrap/bootstrap.h"

struct store_rendezvous {
    struct rendezvous base;
    ferry_result (*set)(struct bootstrap *bootstrap, const char *key, const char *value);
    /* Returns "" for a key that is not set. */
    ferry_result (*get)(struct bootstrap *bootstrap, const char *key, char *value, size_t capacity);
    bool outlives_starts; /* so that it may hold an earlier one's records */
    union ip tcp_address; /* of the root, once another host has asked for it */
};

/* The rendezvous uses at most so many keys. */
enum { STORE_KEY_COUNT = 3 };

/* Returns the functions of a store_rendezvous. The caller adds `set` and `get`. */
struct rendezvous store_rendezvous_base(void);

/* Makes a rendezvous with a copy of `store`. `is_first` says that the ranks have no communicator
 * yet. */
ferry_result rendezvous_from_store(const ferry_store *store, bool is_first,
                                   struct rendezvous **rendezvous);
