#include "comm/comm.h"
#include "devices.h"
#include "twins.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

int size;
bool ranks_are_threads;
_Thread_local int rank;
_Thread_local ferry_comm *comm;
_Thread_local atomic_int errors_reported;

void set_number(const char *variable, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(variable, text, true);
}

void move_to_host(int of_rank) {
    const char *hosts = getenv("SUITE_HOSTS");
    char path[64];
    if (!hosts)
        return;
    for (int passed = 0, length = 0; passed <= of_rank; passed++, hosts += length)
        CHECK(sscanf(hosts, "%63s%n", path, &length) == 1);
    int host = open(path, O_RDONLY);
    CHECK(host >= 0 && setns(host, CLONE_NEWNET) == 0 && close(host) == 0);
}

bool setting_is(const char *name, const char *value) {
    const char *actual;
    OK(ferry_setting(name, &actual));
    return strcmp(actual, value) == 0;
}

bool kernels_are_forced(void) {
    return !setting_is("FERRY_PATH", "auto") && !setting_is("FERRY_PATH", "copy");
}

bool in_stream_order(void) {
    return device && device_has_stream_order(device) && setting_is("FERRY_ORDER", "stream") &&
           (setting_is("FERRY_VERIFY", "0") || kernels_are_forced());
}

void finish_stream(void) {
    if (device)
        OK(device_drain(owner, stream, 100 * SECOND));
}

void join(ferry_request *request) {
    OK(ferry_join(request, stream));
    ferry_request_free(request);
}

ferry_result call_even(enum kind kind, const void *send, void *recv, size_t count, int root,
                       ferry_comm *on, const ferry_options *options) {
    switch (kind) {
    case KIND_BARRIER:
        return ferry_barrier(on, options);
    case KIND_ALL_REDUCE:
        return ferry_all_reduce(send, recv, count, FERRY_UINT32, FERRY_SUM, on, options);
    case KIND_REDUCE:
        return ferry_reduce(send, recv, count, FERRY_UINT32, FERRY_SUM, root, on, options);
    case KIND_REDUCE_SCATTER:
        return ferry_reduce_scatter(send, recv, count, FERRY_UINT32, FERRY_SUM, on, options);
    case KIND_BROADCAST:
        return ferry_broadcast(send, recv, count, FERRY_UINT32, root, on, options);
    case KIND_ALL_GATHER:
        return ferry_all_gather(send, recv, count, FERRY_UINT32, on, options);
    case KIND_GATHER:
        return ferry_gather(send, recv, count, FERRY_UINT32, root, on, options);
    case KIND_SCATTER:
        return ferry_scatter(send, recv, count, FERRY_UINT32, root, on, options);
    default:
        return ferry_all_to_all(send, recv, count, FERRY_UINT32, on, options);
    }
}

void pass_around_ring(const uint32_t *send, uint32_t *recv, size_t count) {
    OK(ferry_group_start());
    OK(ferry_send(send, count, U32, NEXT, comm, BLOCKING));
    OK(ferry_recv(recv, count, U32, PREVIOUS, comm, BLOCKING));
    OK(ferry_group_end(NULL));
}

ferry_result outcome(ferry_result returned) {
    if (returned != FERRY_OK || !(in_stream_order() || is_on_ze_kernels()))
        return returned;
    finish_stream();
    ferry_result result = ferry_comm_error(comm);
    CHECK(atomic_load(&errors_reported) == (result != FERRY_OK));
    return result;
}

static size_t guarded_bytes(struct buffer buffer) {
    return (buffer.count + 2 * buffer.guard_words) * sizeof(uint32_t);
}

static struct buffer buffer_between_guards(size_t count, size_t guard_words) {
    struct buffer buffer = {.count = count, .guard_words = guard_words};
    struct twin twin = twin_take(guarded_bytes(buffer));
    for (size_t i = 0; i < guarded_bytes(buffer) / sizeof *twin.host; i++)
        twin.host[i] = POISON;
    buffer.host = twin.host + guard_words;
    buffer.at = twin.at + guard_words;
    buffer_push(buffer);
    finish_stream();
    return buffer;
}

struct buffer buffer_poisoned(size_t count) {
    return buffer_between_guards(count, 6);
}

struct buffer buffer_aligned(size_t count) {
    return buffer_between_guards(count, 8);
}

void buffer_push(struct buffer buffer) {
    if (device)
        OK(DEVICE_CALL(owner, copy, stream, buffer.at - buffer.guard_words,
                       buffer.host - buffer.guard_words, guarded_bytes(buffer), FERRY_TO_DEVICE));
}

void buffer_pull(struct buffer buffer) {
    if (device)
        OK(DEVICE_CALL(owner, copy, stream, buffer.host - buffer.guard_words,
                       buffer.at - buffer.guard_words, guarded_bytes(buffer), FERRY_TO_HOST));
    finish_stream();
    check_poison(buffer.host - buffer.guard_words, buffer.guard_words);
    check_poison(buffer.host + buffer.count, buffer.guard_words);
}

void buffer_free(struct buffer buffer) {
    if (device)
        device_drain(owner, stream, 100 * SECOND); /* it may be broken on purpose */
    twin_give_back((struct twin){buffer.at - buffer.guard_words, buffer.host - buffer.guard_words},
                   guarded_bytes(buffer));
}

uint32_t pattern(int of_rank, int salt, size_t position) {
    return (uint32_t)scramble((uint64_t)of_rank << 56 ^ (uint64_t)salt << 36 ^ position);
}

void fill_pattern(uint32_t *words, size_t count, int of_rank, int salt) {
    for (size_t i = 0; i < count; i++)
        words[i] = pattern(of_rank, salt, i);
}

void check_pattern(const uint32_t *words, size_t count, int of_rank, int salt) {
    for (size_t i = 0; i < count; i++)
        CHECK_THAT(words[i] == pattern(of_rank, salt, i),
                   "rank %d has %#x at %zu of %zu from rank %d, salt %d", rank, words[i], i, count,
                   of_rank, salt);
}

void check_sum(const uint32_t *words, size_t count, int salt) {
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = 0;
        for (int peer = 0; peer < size; peer++)
            sum += pattern(peer, salt, i);
        CHECK_THAT(words[i] == sum, "rank %d has %#x at %zu of %zu, salt %d", rank, words[i], i,
                   count, salt);
    }
}

void check_poison(const uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        CHECK_THAT(words[i] == POISON, "rank %d: word %zu of %zu was written", rank, i, count);
}

void buffer_refill(struct buffer buffer, int salt) {
    fill_pattern(buffer.host, buffer.count, rank, salt);
    buffer_push(buffer);
}

struct buffer buffer_with_pattern(size_t count, int salt) {
    struct buffer buffer = buffer_poisoned(count);
    buffer_refill(buffer, salt);
    return buffer;
}

void pull_pattern(struct buffer buffer, int of_rank, int salt) {
    buffer_pull(buffer);
    check_pattern(buffer.host, buffer.count, of_rank, salt);
}

void pull_sum(struct buffer buffer, int salt) {
    buffer_pull(buffer);
    check_sum(buffer.host, buffer.count, salt);
}

void expect_pattern(struct buffer buffer, int of_rank, int salt) {
    pull_pattern(buffer, of_rank, salt);
    buffer_free(buffer);
}

void expect_sum(struct buffer buffer, int salt) {
    pull_sum(buffer, salt);
    buffer_free(buffer);
}

void expect_unwritten(struct buffer buffer) {
    buffer_pull(buffer);
    if (!in_stream_order())
        check_poison(buffer.host, buffer.count);
    buffer_free(buffer);
}

void expect_members(ferry_comm *on, struct ranks members) {
    enum { WORDS = 700 };
    int count = count_ranks(members), place = 0;
    CHECK(ferry_comm_size(on) == count);
    struct buffer own = buffer_with_pattern(WORDS, 9), all = buffer_poisoned((size_t)count * WORDS);
    OK(ferry_all_gather(own.at, all.at, WORDS, FERRY_UINT32, on, BLOCKING));
    buffer_pull(all);
    FOR_EACH_RANK (member, members) {
        CHECK((member == rank) == (ferry_comm_rank(on) == place));
        check_pattern(all.host + (size_t)WORDS * place++, WORDS, member, 9);
    }
    buffer_free(own);
    buffer_free(all);
}

ferry_unique_id shared_id(int maker) {
    ferry_unique_id id = {{0}};
    if (rank == maker)
        OK(ferry_unique_id_create(&id, NULL));
    OK(ferry_broadcast(&id, &id, sizeof id, FERRY_UINT8, maker, comm, NULL));
    return id;
}

ferry_comm *duplicate_comm(void) {
    ferry_comm *duplicate;
    OK(ferry_comm_split(comm, 0, rank, &duplicate, NULL));
    OK(ferry_barrier(comm, NULL)); /* or a failure could reach a rank that is still in the split */
    return duplicate;
}

void await_failure(ferry_comm *failing) {
    while (ferry_comm_error(failing) == FERRY_OK)
        sleep_for(5 * MILLISECOND);
}

void count_finish(void *count) {
    atomic_fetch_add((atomic_int *)count, 1);
}

void await_finishes(atomic_int *count, int value) {
    for (int64_t deadline = clock_now() + 30 * SECOND; atomic_load(count) < value;) {
        CHECK_THAT(clock_now() < deadline, "rank %d counts %d of %d", rank, atomic_load(count),
                   value);
        sleep_for(200 * MICROSECOND);
    }
}

static int captured_log, real_log;

void log_capture(void) {
    captured_log = memfd_create("log", 0);
    real_log = dup(STDERR_FILENO);
    CHECK(captured_log >= 0 && real_log >= 0 && dup2(captured_log, STDERR_FILENO) >= 0);
}

const char *log_release(void) {
    static char said[4096];
    CHECK(dup2(real_log, STDERR_FILENO) >= 0);
    memset(said, 0, sizeof said);
    CHECK(pread(captured_log, said, sizeof said - 1, 0) >= 0);
    close(captured_log);
    close(real_log);
    return said;
}

size_t chunk_words(void) {
    const struct limits *limits = &comm->sched.limits;
    return (device ? limits->slot_bytes : limits->host_chunk_bytes) / sizeof(uint32_t);
}

int count_entries(const char *directory) {
    DIR *listing = opendir(directory);
    CHECK(listing);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

size_t arena_bytes_in_memory(void) {
    struct stat status;
    OK(ferry_barrier(comm, NULL));
    CHECK(fstat(comm->arena.fd, &status) == 0);
    OK(ferry_barrier(comm, NULL));
    return (size_t)status.st_blocks * 512;
}

size_t ferry_bytes_mapped(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    size_t bytes = 0;
    for (char line[512], *end; fgets(line, sizeof line, maps);)
        if (strstr(line, "/memfd:ferry-")) {
            size_t begin = strtoull(line, &end, 16);
            bytes += strtoull(end + 1, NULL, 16) - begin;
        }
    fclose(maps);
    return bytes;
}
