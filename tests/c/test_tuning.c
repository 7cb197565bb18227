/* test_tuning ROOT RANKS
 *
 * Prints what Ferry would choose for so many ranks on 16 cores, under the /proc and /sys in ROOT,
 * with a card at 0000:18:00.0. */
#include "check.h"
#include "shm/tuning.h"

int main(int count, char **arguments) {
    static struct rank_block blocks[FERRY_MAX_RANKS];
    CHECK(count == 3);
    struct arena arena = {
        .size = (int)strtol(arguments[2], NULL, 10), .slot_bytes = 8 * MIB, .blocks = blocks};
    OK(topology_init(&arena.topology, 0, arena.size, NULL));
    for (int rank = 0; rank < arena.size; rank++) {
        cores_survey(arguments[1], &blocks[rank].cores);
        CPU_ZERO(&blocks[rank].cores.allowed);
        for (int core = 0; core < 16; core++)
            CPU_SET(core, &blocks[rank].cores.allowed);
        blocks[rank].cores.cache_bytes = 512 * KIB;
    }
    int cores = tuning_cores(&arena, 0), threads = tuning_threads(cores);
    struct numa_home home = numa_home_of(arguments[1], "0000:18:00.0");
    cpu_set_t near;
    bool keeps_near = tuning_cores_near(&arena, &home, threads, &near);
    printf("{\"cores\": %d, \"threads\": %d, \"chunk\": %zu, \"node\": %d, \"near\": %d}\n", cores,
           threads, tuning_limits(&arena).host_chunk_bytes, home.is_known ? home.node : -1,
           keeps_near ? CPU_COUNT(&near) : 0);
    return 0;
}
