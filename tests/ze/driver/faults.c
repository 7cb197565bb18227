#include "faults.h"

#include "engines.h"
#include "launches.h"
#include "softze.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const fault_names[FAULTS] = {
    [NO_IMPORT] = "no-import",
    [IMPORT_REFUSED] = "import-refused",
    [NO_DEFAULT_CONTEXT] = "no-default-context",
    [NO_COPY_ENGINE] = "no-copy-engine",
    [SAME_UUID] = "same-uuid",
    [WRONG_BYTES] = "wrong-bytes",
    [STALE_BYTES] = "stale-bytes",
    [DROPPED_BYTES] = "dropped-bytes",
    [DROPPED_OFFSET] = "dropped-offset",
    [EARLY_EVENT] = "early-event",
    [TORN_SEGMENTS] = "torn-segments",
    [LOST] = "lost",
    [HUNG] = "hung",
    [OUT_OF_RESOURCES] = "out-of-resources",
    [STALL] = "stall",
    [PAGE_MOVED] = "page-moved",
    [NO_DMA_BUF] = "no-dma-buf",
    [NO_MEMMAP] = "no-memmap",
    [PRIVATE_MAILBOX] = "private-mailbox",
    [NO_MODULE] = "no-module",
    [STALE_LOADS] = "stale-loads",
    [LATE_LOADS] = "late-loads",
    [REORDERED_STORES] = "reordered-stores",
    [TORN_STORES] = "torn-stores",
    [TORN_WORDS] = "torn-words",
    [SLOW_STORES] = "slow-stores",
};
/* The names of enum trait, in the order of its bits. */
static const char *const trait_names[] = {"import", "host", "up", "down", "engine"};

static struct rule {
    enum fault fault;
    unsigned traits;
    long first_call, calls;
} rules[32];
static size_t rule_count;
static bool fired[FAULTS];

static void fire(enum fault fault) {
    if (fired[fault])
        return;
    fired[fault] = true;
    fired[LOST] |= fault == PAGE_MOVED;
    dprintf(STDERR_FILENO, "softze: injected %s\n", fault_names[fault]);
    if (card_was_reset())
        stop_kernels();
    announce_change();
}

void lose_card(const char *cause) {
    fired[LOST] = true;
    dprintf(STDERR_FILENO, "softze: %s\n", cause);
    announce_change();
}

bool is_armed(enum fault fault) {
    for (size_t i = 0; i < rule_count; i++)
        if (rules[i].fault == fault)
            return true;
    return false;
}

bool fires_on_copy(enum fault fault, unsigned traits) {
    bool hit = false;
    for (struct rule *rule = rules; rule < rules + rule_count; rule++) {
        if (rule->fault != fault || (rule->traits & ~traits))
            continue;
        rule->calls++;
        hit |= fault == OUT_OF_RESOURCES ? rule->calls == rule->first_call
                                         : rule->calls >= rule->first_call;
    }
    if (hit)
        fire(fault);
    return hit;
}

bool fires(enum fault fault) {
    return fires_on_copy(fault, 0);
}

bool has_fired(enum fault fault) {
    return fired[fault];
}

bool card_was_reset(void) {
    return fired[LOST] || fired[HUNG];
}

ze_result_t card_status(void) {
    if (!fired[LOST])
        return ZE_RESULT_SUCCESS;
    /* A card that is known to be lost touches no more memory. */
    finish_running_work();
    deliver_all_late_bytes();
    return ZE_RESULT_ERROR_DEVICE_LOST;
}

/* Polls are not counted, so that the Nth call is the same one in every run. */
ze_result_t take_resources(ze_result_t shortage) {
    fires(LOST);
    TRY(card_status());
    return fires(OUT_OF_RESOURCES) ? shortage : ZE_RESULT_SUCCESS;
}

static size_t index_of(const char *word, size_t length, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strlen(names[i]) == length && memcmp(word, names[i], length) == 0)
            return i;
    violation("\"%.*s\" is no fault and no part of one", (int)length, word);
}

static struct rule parse_rule(char *text) {
    size_t length = strcspn(text, ":@");
    struct rule rule = {.fault = index_of(text, length, fault_names, FAULTS), .first_call = 1};
    for (char *part = text + length; *part; part += 1 + length) {
        length = strcspn(part + 1, ":@");
        if (*part == '@')
            rule.first_call = strtol(part + 1, NULL, 10);
        else
            rule.traits |= 1U << index_of(part + 1, length, trait_names, LENGTH(trait_names));
    }
    REQUIRE(rule.first_call >= 1, "\"%s\" must count calls from 1", text);
    REQUIRE(!rule.traits || (rule.fault >= WRONG_BYTES && rule.fault <= TORN_SEGMENTS),
            "\"%s\" is not a fault of copies", text);
    return rule;
}

void softze_inject(const char *faults) {
    LOCK_UNTIL_RETURN();
    for (enum fault fault = 0; fault < FAULTS; fault++)
        fired[fault] &= fault == LOST || fault == HUNG || fault == STALL;
    char words[512], *rest = words;
    snprintf(words, sizeof words, "%s", faults ? faults : "");
    rule_count = 0;
    for (char *word; (word = strtok_r(rest, ",", &rest));) {
        REQUIRE(rule_count < LENGTH(rules), "too many faults");
        rules[rule_count++] = parse_rule(word);
        /* "lost" with no count fires at once, so that a program that only polls sees it too. */
        if (strcmp(word, fault_names[LOST]) == 0)
            fire(LOST);
    }
}

__attribute__((constructor)) static void read_faults(void) {
    softze_inject(getenv("SOFTZE_FAULT"));
}
