/* Communicators in which some ranks use NVIDIA's NCCL. Its part is played as its bootstrap does. */
#include "net/ip.h"
#include "net/socket.h"
#include "suite.h"

#include <dlfcn.h>

/* An id as NCCL reads and writes it. */
union nccl_id {
    ferry_unique_id opaque;
    struct {
        uint64_t magic;
        union ip address;
    };
};

static int connect_to_maker(const union nccl_id *id) {
    int client = socket(id->address.any.sa_family, SOCK_STREAM, 0);
    CHECK(client >= 0 && connect(client, &id->address.any, ip_length(&id->address)) == 0);
    return client;
}

/* Sends the magic, the kind of socket, and the rank's own addresses with their length. */
static void greet_as_nccl(const union nccl_id *id, uint64_t magic) {
    int client = connect_to_maker(id), kind = 1;
    char addresses[176] = {0};
    sleep_for(20 * MILLISECOND);
    CHECK(send(client, &magic, sizeof magic, MSG_NOSIGNAL) == sizeof magic);
    send(client, &kind, sizeof kind, MSG_NOSIGNAL);
    send(client, &(int){sizeof addresses}, sizeof(int), MSG_NOSIGNAL);
    send(client, addresses, sizeof addresses, MSG_NOSIGNAL);
    CHECK(recv(client, addresses, 1, 0) <= 0);
    close(client);
}

static bool has_openssl(void) {
    return dlopen("libssl.so.3", RTLD_LAZY | RTLD_NOLOAD);
}

CASE(an_id_that_nccl_made_is_named, HOST_ONLY | NO_COMM | ONE_HOST) {
    const char *addresses[] = {"127.0.0.1", "::1"};
    ferry_comm *made;
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        union nccl_id id = {.opaque = {{0}}};
        id.magic = UINT64_C(0x564ab9f2fc4b9d6c);
        id.address = ip_with_port(ip_parse(addresses[i]), 1);
        FAILS(ferry_comm_create_from_id(&made, size, &id.opaque, rank, NULL), FERRY_MISMATCH,
              "NVIDIA's NCCL made the unique id");
        CHECK(strstr(ferry_last_error(), "all ranks under `ferry run`"));
    }
    ferry_unique_id cut;
    OK(ferry_unique_id_create(&cut, NULL));
    memset(cut.bytes + sizeof cut / 2, 0, sizeof cut / 2);
    FAILS(ferry_comm_create_from_id(&made, size, &cut, rank, NULL), FERRY_INVALID_ARGUMENT,
          "not all of its 128 bytes");
}

/* NCCL's rank is the first or the last, and comes before the others or while they wait. */
CASE(a_rank_of_nccls_fails_the_others_by_name, HOST_ONLY | NEEDS_PEERS) {
    for (int round = 0; round < 4; round++) {
        int odd = round % 2 ? size - 1 : 0;
        bool is_late = round / 2;
        union nccl_id id = {.opaque = shared_id(size - 1 - odd)};
        if (rank == odd) {
            sleep_for(is_late * (300 * MILLISECOND));
            greet_as_nccl(&id, id.magic);
        }
        if (!is_late)
            OK(ferry_barrier(comm, NULL));
        ferry_comm *made;
        int64_t start = clock_now();
        if (rank != odd)
            FAILS(ferry_comm_create_from_id(&made, size, &id.opaque, rank, NULL), FERRY_MISMATCH,
                  "uses NVIDIA's NCCL, but Ferry made the unique id");
        CHECK(clock_now() - start < 5 * SECOND);
        OK(ferry_barrier(comm, NULL));
    }
}

CASE(strangers_at_an_ids_port_change_nothing, HOST_ONLY) {
    bool had_openssl = has_openssl();
    union nccl_id id = {.opaque = shared_id(0)};
    static const char tls_hello[64] = {0x16, 3, 1, 2, 0, 1};
    int strangers[2 * MAX_UNAUTHENTICATED] = {0};
    for (size_t i = 0; i < COUNT_OF(strangers) && IS_LAST; i++) {
        strangers[i] = connect_to_maker(&id);
        size_t bytes = i % 2 ? 0 : i / 2 % sizeof tls_hello;
        CHECK(send(strangers[i], tls_hello, bytes, MSG_NOSIGNAL) == (ssize_t)bytes);
    }
    for (int byte = 0; byte < 8 && IS_LAST; byte += 7)
        greet_as_nccl(&id, id.magic ^ UINT64_C(1) << 8 * byte);
    OK(ferry_barrier(comm, NULL));
    ferry_comm *made;
    OK(ferry_comm_create_from_id(&made, size, &id.opaque, rank, NULL));
    expect_members(made, all_ranks(size));
    OK(ferry_comm_destroy(made));
    CHECK(has_openssl() == had_openssl);
    for (size_t i = 0; i < COUNT_OF(strangers) && IS_LAST; i++)
        close(strangers[i]);
}
