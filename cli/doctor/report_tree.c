#include "doctor/links.h"
#include "doctor/report.h"

static void print_bridge(const struct survey *survey, int gpu, int index) {
    int edge = card_edge(survey, gpu);
    if (index == edge) {
        printf("the card's own switch\n");
    } else if ((edge - index) % 2) {
        struct link best = span_above(survey, gpu, index + 1).port_best;
        printf("%s", index > 1 ? "switch port" : "root port");
        if (best.generation != UNKNOWN || best.width != UNKNOWN)
            printf(", up to %s", link_words(best).string);
        printf("\n");
    } else if (index) {
        printf("switch, link %s\n", link_words(span_above(survey, gpu, index).current).string);
    } else {
        printf("bridge\n");
    }
}

static const char *remark_on(const struct survey *survey, int gpu) {
    switch (survey->machine.gpus[gpu].kind) {
    case GPU_INTEGRATED:
        return ", integrated";
    case GPU_VIRTUAL:
        return ", a virtual function";
    case GPU_FOREIGN:
        return ", not for compute";
    default:
        return has_gpu(survey->visible, gpu) ? "" : ", not visible to jobs";
    }
}

static void print_gpu(const struct survey *survey, int index, const char *indent) {
    const struct gpu *gpu = &survey->machine.gpus[index];
    const struct gpu_details *details = &survey->details[index];
    printf("%s", details->name);
    if (gpu->ids.vendor != UNKNOWN && gpu->ids.device != UNKNOWN)
        printf(" [%04x:%04x]", gpu->ids.vendor, gpu->ids.device);
    printf(", driver %s%s\n", *gpu->driver ? gpu->driver : "unknown", remark_on(survey, index));
    if (gpu->kind != GPU_DISCRETE)
        return;
    struct span span = span_above(survey, index, card_edge(survey, index));
    printf("%s  link %s", indent, link_words(span.current).string);
    if (span.current.generation != UNKNOWN && span.device_best.generation != UNKNOWN &&
        (span.current.generation < span.device_best.generation ||
         span.current.width < span.device_best.width))
        printf(" (of %s)", link_words(span.device_best).string);
    printf(", memory %s, BAR %s, NUMA node ", size_words(gpu->memory_bytes).string,
           size_words(gpu->bar_bytes).string);
    if (details->numa_node == UNKNOWN)
        printf("unknown\n");
    else
        printf("%d\n", details->numa_node);
}

/* `gpus` all share the hops above `depth`. */
static void print_branches(const struct survey *survey, gpu_set gpus, int depth,
                           const char *indent) {
    while (gpus) {
        int first = __builtin_ctzll(gpus);
        const struct gpu_details *details = &survey->details[first];
        bool is_leaf = depth == details->hop_count - 1;
        gpu_set branch = only_gpu(first);
        FOR_EACH_GPU (i, is_leaf ? 0 : gpus)
            if (depth < survey->details[i].hop_count - 1 &&
                survey->details[i].hops[depth].address == details->hops[depth].address)
                branch |= only_gpu(i);
        gpus &= ~branch;
        if (!is_leaf && depth > card_edge(survey, first)) { /* inside the card's own switch */
            print_branches(survey, branch, depth + 1, indent);
            continue;
        }
        char deeper[4 * MAX_HOPS];
        snprintf(deeper, sizeof deeper, "%s%s", indent, gpus ? "|  " : "   ");
        printf("%s%s %s ", indent, gpus ? "|-" : "`-",
               address_words(details->hops[depth].address).string);
        if (is_leaf) {
            print_gpu(survey, first, deeper);
        } else {
            print_bridge(survey, first, depth);
            print_branches(survey, branch, depth + 1, deeper);
        }
    }
}

void report_tree(const struct survey *survey) {
    int count = survey->machine.gpu_count;
    if (count)
        print_branches(survey, UINT64_MAX >> (MAX_GPUS - count), 0, "  ");
}
