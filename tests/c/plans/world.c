#include "world.h"

#include "collectives.h"
#include "connections.h"
#include "messages.h"
#include "selection.h"
#include "stages.h"
#include "traffic.h"

struct world world;

/* A rank has its stages, its flow control and a connection to each other host. Each end of a
 * message can add its stages, a connection and a reader of clear-to-sends. */
static int max_actors(void) {
    return world.size * (STAGE_COUNT + world.hosts) + 2 * MAX_OPS * (STAGE_COUNT + 2);
}

void world_open(int size, const uint64_t *hosts, struct limits limits) {
    world.size = size;
    world.hosts = 0;
    world.ranks = allocate((size_t)size * sizeof *world.ranks);
    world.topologies = allocate(FERRY_MAX_HOSTS * sizeof *world.topologies);
    for (int rank = 0; rank < size; rank++) {
        int host = (int)hosts[rank];
        CHECK(host <= world.hosts);
        if (host == world.hosts)
            OK(topology_init(&world.topologies[world.hosts++], rank, size, hosts));
        world.ranks[rank] = (struct rank){.number = rank, .host = host};
    }
    world.actors = allocate((size_t)max_actors() * sizeof *world.actors);
    world.limits = limits;
    world.limits.recv_buffer_bytes = plan_recv_buffer_bytes(world.topologies, limits.slot_bytes);
    arenas_open();
    connections_open();
    stages_open();
}

void world_open_layout(const char *layout, struct limits limits) {
    uint64_t hosts[FERRY_MAX_RANKS];
    int size = 0;
    for (; layout[size]; size++) {
        CHECK(size < FERRY_MAX_RANKS && layout[size] >= 'a' && layout[size] <= 'z');
        hosts[size] = (uint64_t)(layout[size] - 'a');
    }
    world_open(size, hosts, limits);
}

void world_close(void) {
    stages_close();
    connections_close();
    arenas_close();
    free(world.actors);
    free(world.ranks);
    free(world.topologies);
}

/* ---- Trials ---- */

void world_begin_trial(void) {
    world.random = ++world.seed << 32;
    world.op_count = world.actor_count = 0;
    arenas_begin_trial();
    connections_begin_trial();
    stages_begin_trial();
    for (struct rank *rank = world.ranks; rank < world.ranks + world.size; rank++)
        *rank = (struct rank){rank->number, rank->host, .has_one_ring = pick(2)};
}

struct op *world_add_op(int run_count) {
    CHECK(world.op_count < MAX_OPS);
    struct op *op = &world.ops[world.op_count];
    *op = (struct op){.number = world.op_count++, .run_count = run_count};
    op->runs = allocate((size_t)run_count * sizeof *op->runs);
    op->traffic = allocate((size_t)world.hosts * (size_t)world.hosts * sizeof *op->traffic);
    return op;
}

void world_add_actor(bool (*advance)(void *state), void *state) {
    CHECK(world.actor_count < max_actors());
    world.actors[world.actor_count++] = (struct actor){advance, state};
}

void world_start_trial(void) {
    stages_start_trial();
    connections_start_trial();
}

void world_check_results(void) {
    bool is_deadlock = false;
    for (int rank = 0; rank < world.size; rank++)
        is_deadlock |= world.ranks[rank].stages_left > 0;
    REQUIRE(!is_deadlock);
    connections_check_drained();
    for (const struct op *op = world.ops; op < world.ops + world.op_count; op++) {
        selection_check_agreement(op);
        (op->is_message ? message_check_output : collective_check_outputs)(op);
        if (world.hosts > 1)
            traffic_check(op);
    }
}

void world_end_trial(void) {
    for (struct op *op = world.ops; op < world.ops + world.op_count; op++) {
        for (struct run *run = op->runs; run < op->runs + op->run_count; run++) {
            if (!op->is_message)
                free(run->plan.blocks.to);
            free(run->send);
            free(run->memory);
        }
        free(op->runs);
        free(op->lengths);
        free(op->traffic);
    }
}
