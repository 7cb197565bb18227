#include "bootstrap/address.h"

#include "base/kernel_file.h"

#include <sys/stat.h>
#include <unistd.h>

ferry_result listen_at_random_address(struct bootstrap_address *address, int *listener) {
    char suffix[TOKEN_BYTES];
    *address = (struct bootstrap_address){0};
    TRY(random_token(suffix));
    snprintf(address->name, sizeof address->name, "ferry-%s", suffix);
    TRY(random_token(address->token));
    return socket_listen(address->name, listener);
}

uint64_t own_machine_id(void) {
    char boot[64] = "";
    kernel_file_read(boot, sizeof boot, "/proc/sys/kernel/random/boot_id");
    return fingerprint(0, boot);
}

/* Machines that were cloned while running have the same boot id, so the host name counts too. */
uint64_t own_host_id(void) {
    char name[256] = "";
    struct stat network = {0};
    gethostname(name, sizeof name - 1);
    stat("/proc/self/ns/net", &network);
    return fingerprint(own_machine_id() ^ (uint64_t)geteuid() << 32 ^ network.st_ino, name);
}
