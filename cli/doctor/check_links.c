#include "doctor/findings.h"
#include "doctor/links.h"

/* A slot that is older or narrower than its card is normal, down to these limits. */
enum { LOWEST_USUAL_GENERATION = 3, LOWEST_USUAL_WIDTH = 8 };
/* A Gen5 processor's port may still say Gen5 on a board that is wired for Gen4. */
enum { ALWAYS_ENOUGH_GENERATION = 4 };

/* The least generation or width that an ordinary slot gives this card. */
static int least(int card_best, int usual) {
    return card_best == UNKNOWN ? usual : MIN(card_best, usual);
}

/* Whether a generation or width is below `least_value`, or below what both ends are known to
 * support. */
static bool falls_short(int value, int least_value, int device_best, int port_best) {
    return value != UNKNOWN && value < MAX(least_value, MIN(device_best, port_best));
}

static bool is_slow(struct span span, struct link card_best, bool slows_when_idle) {
    return falls_short(slows_when_idle ? span.port_best.generation : span.current.generation,
                       least(card_best.generation, LOWEST_USUAL_GENERATION),
                       span.device_best.generation,
                       MIN(span.port_best.generation, ALWAYS_ENOUGH_GENERATION)) ||
           falls_short(span.current.width, least(card_best.width, LOWEST_USUAL_WIDTH),
                       span.device_best.width, span.port_best.width);
}

/* Two Arc cards often share a processor's 16 lanes. Each still has the rate of Gen4 x16. */
static bool is_ample_for_arc(struct link link) {
    return link.generation > ALWAYS_ENOUGH_GENERATION && link.width >= LOWEST_USUAL_WIDTH;
}

static void check_card_links(struct findings *findings, const struct survey *survey, int gpu) {
    static const struct diagnosis diagnosis = {
        .id = "slow-link",
        .severity = SEVERITY_WARNING,
        .certainty = LIKELY,
        .message = "A PCIe link between this card and the host is slower than it should be. "
                   "Every collective goes at the pace of the slowest card.",
        .fix = "Move the card to a wider or faster slot from the CPU, reseat it and any riser, and "
               "check the slot's speed and bifurcation in the firmware."};
    const struct gpu_details *details = &survey->details[gpu];
    int edge = card_edge(survey, gpu);
    struct link card_best = span_above(survey, gpu, edge).device_best;
    for (int hop = edge; hop == edge || hop > 0; hop -= 2) {
        struct span span = span_above(survey, gpu, hop);
        bool is_nvidia = has_gpu(survey->nvidia, gpu);
        if (!is_slow(span, card_best, hop == edge && is_nvidia) ||
            (hop == edge && !is_nvidia && is_ample_for_arc(span.current)))
            continue;
        text_add(add_finding(findings, survey->machine.gpus[gpu].pci.address, &diagnosis),
                 "The link above %s runs at %s. The %s can do: %s. The port can do: %s.",
                 address_words(details->hops[hop].address).string, link_words(span.current).string,
                 hop == edge ? "card" : "switch", link_words(span.device_best).string,
                 link_words(span.port_best).string);
        return;
    }
}

void check_links(struct findings *findings, const struct survey *survey) {
    FOR_EACH_GPU (i, survey->intel | survey->nvidia)
        check_card_links(findings, survey, i);
}
