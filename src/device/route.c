#include "device/route.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "device/copy_check.h"
#include "device/kernel_check.h"
#include "device/order_check.h"
#include "device/staging.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct opening {
    const struct card_kind *kind; /* NULL if only the framework knows the card */
    int index;
    struct card card;
    bool needs_idle_pause; /* kept even if `kind` becomes NULL */
    struct text label;
    struct numa_home home;
    enum route wanted;
    ferry_device *framework;
    ferry_device *caller; /* the caller route, if it passed; the reference for the others */
    struct text caller_failure;
    struct text failures;
};

static const char *route_name(enum route route) {
    return setting_choice(SETTING_ROUTE, route);
}

bool route_is_avoided(const struct card *card, enum route route, enum route wanted) {
    return route == ROUTE_IMPORT && wanted != ROUTE_IMPORT && card->has_page_faults;
}

const char *ferry_device_route(const ferry_device *device) {
    return route_name(device && device->route ? device->route : ROUTE_CALLER);
}

/* The driver alone decides whether the import route has a staging layer, and so whose streams it
 * takes. Capabilities are checked afterwards, on the device that results. */
static ferry_result build(const struct opening *opening, enum route route, ferry_device **device) {
    if (route == ROUTE_CALLER) {
        struct staging_config config = {route, .inner = opening->framework,
                                        .needs_idle_pause = opening->needs_idle_pause};
        return staging_create(&config, device);
    }
    struct staging_config config = {.route = route,
                                    .needs_idle_pause = opening->needs_idle_pause,
                                    .kind = opening->kind,
                                    .framework = opening->framework,
                                    .reference = opening->caller,
                                    .may_fall_back = opening->wanted == ROUTE_AUTO};
    TRY(opening->kind->open_driver_device(opening->index, &config.inner));
    if (route == ROUTE_IMPORT && !opening->kind->needs_staging) {
        *device = config.inner;
        if (config.may_fall_back) {
            (*device)->fallback.kind = opening->kind;
            (*device)->fallback.index = opening->index;
            (*device)->fallback.reference = opening->caller ? device_retain(opening->caller) : NULL;
        }
        return FERRY_OK;
    }
    ferry_result result = staging_create(&config, device);
    ferry_device_release(config.inner);
    return result;
}

static ferry_result build_and_check(const struct opening *opening, enum route route,
                                    ferry_device **device) {
    ferry_device *built;
    TRY(build(opening, route, &built));
    ferry_device *allocator = opening->framework ? opening->framework
                              : opening->caller  ? opening->caller
                                                 : built;
    ferry_result result = check_copies(
        (struct copy_check){.device = built, .reference = opening->caller, .allocator = allocator});
    if (result != FERRY_OK && result != FERRY_TIMEOUT)
        ferry_device_release(built);
    TRY(result);
    built->route = route;
    built->home = opening->home;
    *device = built;
    return FERRY_OK;
}

/* Adds only the first line of the latest error, as a framework's messages may have many. */
static void note_failure(struct text *text, const char *what) {
    const char *message = ferry_last_error();
    text_add(text, "%s%s failed (%.*s)", text->length ? "; " : "", what,
             (int)MIN(strcspn(message, "\n"), 250), message);
}

static ferry_device *first_that_passes(struct opening *opening) {
    ferry_device *device;
    for (enum route route = ROUTE_IMPORT; opening->kind && route < ROUTE_CALLER; route++) {
        if (opening->wanted != ROUTE_AUTO && opening->wanted != route)
            continue;
        if (route_is_avoided(&opening->card, route, opening->wanted)) {
            text_add(&opening->failures, IMPORT_ADVICE);
            continue;
        }
        if (build_and_check(opening, route, &device) == FERRY_OK)
            return device;
        note_failure(&opening->failures, route_name(route));
    }
    if (opening->wanted != ROUTE_AUTO && opening->wanted != ROUTE_CALLER)
        return NULL;
    if (opening->caller_failure.length)
        text_add(&opening->failures, "%s%s", opening->failures.length ? "; " : "",
                 opening->caller_failure.string);
    return opening->caller ? device_retain(opening->caller) : NULL;
}

static ferry_result choose_route(struct opening *opening, ferry_device **device) {
    if (opening->framework && build_and_check(opening, ROUTE_CALLER, &opening->caller) != FERRY_OK)
        note_failure(&opening->caller_failure, route_name(ROUTE_CALLER));
    *device = first_that_passes(opening);
    ferry_device_release(opening->caller);
    if (!*device)
        return fail(FERRY_DEVICE_ERROR, "%s cannot be used: %s", opening->label.string,
                    opening->failures.string);
    if (opening->failures.length)
        log_line("%s: %s; using the %s route", opening->label.string, opening->failures.string,
                 ferry_device_route(*device));
    check_stream_order(*device, opening->framework ? opening->framework : *device,
                       opening->label.string);
    (*device)->card_id = fingerprint(0, opening->card.uuid);
    if (opening->kind && opening->kind->add_kernels && (*device)->route != ROUTE_CALLER)
        opening->kind->add_kernels(*device, opening->framework, &opening->card);
    else
        check_kernels(*device, opening->label.string);
    return FERRY_OK;
}

/* Finds the card by its UUID or PCI address if `identity` is given, and else by its index. */
static ferry_result find_card(struct opening *opening, const char *identity) {
    struct cards *cards = malloc(sizeof *cards);
    if (!cards)
        return fail_system("cannot list the cards");
    ferry_result result = opening->kind->list(cards);
    if (result == FERRY_OK && identity)
        result = cards_find(cards, identity, &opening->index);
    if (result == FERRY_OK && (opening->index < 0 || opening->index >= cards->count))
        result = fail(FERRY_INVALID_ARGUMENT,
                      "ferry_device_open: index is %d, but %d %s cards are visible", opening->index,
                      cards->count, opening->kind->name);
    if (result == FERRY_OK) {
        const struct card *card = &cards->at[opening->index];
        text_add(&opening->label, "%.60s at %s", card->name, *card->pci ? card->pci : card->uuid);
        opening->card = *card;
        opening->home = numa_home_of("", card->pci);
    }
    free(cards);
    return result;
}

ferry_result route_try(const struct card_kind *kind, int index, enum route route,
                       ferry_device **device) {
    struct opening opening = {kind, index, .needs_idle_pause = kind->needs_idle_pause,
                              .wanted = route};
    return build_and_check(&opening, route, device);
}

ferry_result route_open(struct route_request request, ferry_device **device) {
    struct opening opening = {request.kind, request.index,
                              .needs_idle_pause = request.kind && request.kind->needs_idle_pause,
                              .wanted = request.wanted, .framework = request.framework};
    if (!request.kind || request.wanted == ROUTE_CALLER) {
        opening.kind = NULL;
        opening.wanted = ROUTE_CALLER;
    } else if (!request.framework) {
        TRY(find_card(&opening, NULL));
    } else if (find_card(&opening, request.identity) != FERRY_OK) {
        note_failure(&opening.failures, "finding it through its driver");
        opening.kind = NULL;
    }
    if (!opening.kind)
        text_add(&opening.label, "the card");
    TRY(choose_route(&opening, device));
    (*device)->needs_proof = request.kind && request.kind->add_kernels;
    return FERRY_OK;
}

/* Opens the card again on the bounce route, because pinning has just failed for `reason`. The new
 * device gets no framework, so it takes the driver's streams as `device` does. */
static ferry_result open_fallback(ferry_device *device, const char *reason) {
    struct bounce_fallback *fallback = &device->fallback;
    char why[300];
    snprintf(why, sizeof why, "%s", reason);
    struct opening opening = {fallback->kind,
                              fallback->index,
                              .needs_idle_pause = fallback->kind->needs_idle_pause,
                              .home = device->home,
                              .wanted = ROUTE_BOUNCE,
                              .caller = fallback->reference};
    ferry_device *bounce;
    if (build_and_check(&opening, ROUTE_BOUNCE, &bounce) != FERRY_OK)
        return fail(FERRY_DEVICE_ERROR, "the device failed in pin: %s, and bounce failed (%.600s)",
                    why, ferry_last_error());
    log_line(BOUNCE_NOTICE, why);
    atomic_store(&fallback->device, bounce);
    return FERRY_OK;
}

ferry_result device_pin(ferry_device *device, void *host, size_t bytes, ferry_device **via) {
    struct bounce_fallback *fallback = &device->fallback;
    const char *reason = device->ops.pin ? DEVICE_OP(device, pin, host, bytes) : NULL;
    *via = device;
    if (!reason || !fallback->kind)
        return device_result("pin", reason);
    pthread_mutex_lock(&fallback->lock);
    ferry_result result = atomic_load(&fallback->device) ? FERRY_OK : open_fallback(device, reason);
    pthread_mutex_unlock(&fallback->lock);
    TRY(result);
    *via = atomic_load(&fallback->device);
    return FERRY_OK;
}
