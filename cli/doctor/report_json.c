#include "doctor/links.h"
#include "doctor/report.h"
#include "json.h"

#include <stdlib.h>

/* Writes UNKNOWN as null. */
static void put_number(struct json *json, const char *key, int64_t number) {
    if (number == UNKNOWN)
        json_null(json, key);
    else
        json_integer(json, key, number);
}

static void put_text(struct json *json, const char *key, const char *text) {
    json_string(json, key, *text ? text : NULL);
}

static void put_address(struct json *json, const char *key, pci_address address) {
    put_text(json, key, is_address(address) ? address_words(address).string : "");
}

static void put_version(struct json *json, const char *key, int64_t version) {
    put_text(json, key, version == UNKNOWN ? "" : version_words(version).string);
}

static void put_id(struct json *json, const char *key, int id) {
    char text[16] = "";
    if (id != UNKNOWN)
        snprintf(text, sizeof text, "%04x", id);
    put_text(json, key, text);
}

static void put_link(struct json *json, const char *key, struct link link) {
    json_begin_object(json, key);
    put_number(json, "generation", link.generation);
    put_number(json, "width", link.width);
    json_end_object(json);
}

static void put_finding(struct json *json, const struct finding *finding) {
    static const char *const audiences[] = {"all", "xccl", "peer-to-peer", "other-libraries"};
    const struct diagnosis *diagnosis = &finding->diagnosis;
    json_begin_object(json, NULL);
    json_string(json, "id", diagnosis->id);
    json_string(json, "severity", severity_name(diagnosis->severity));
    put_address(json, "device", finding->device);
    json_string(json, "message", diagnosis->message);
    json_string(json, "fix", diagnosis->fix);
    json_string(json, "evidence", finding->evidence.string);
    json_string(json, "certainty", certainty_name(diagnosis->certainty));
    json_string(json, "applies_to", audiences[diagnosis->audience]);
    json_end_object(json);
}

static void put_gpu(struct json *json, const struct survey *survey, int index) {
    static const char *const kinds[] = {"discrete", "integrated", "virtual", "other"};
    const struct gpu *gpu = &survey->machine.gpus[index];
    const struct gpu_details *details = &survey->details[index];
    struct span span = span_above(survey, index, card_edge(survey, index));
    json_begin_object(json, NULL);
    put_address(json, "address", gpu->pci.address);
    put_text(json, "name", details->name);
    put_id(json, "vendor_id", gpu->ids.vendor);
    put_id(json, "device_id", gpu->ids.device);
    json_string(json, "kind", kinds[gpu->kind]);
    json_bool(json, "visible", has_gpu(survey->visible, index));
    put_text(json, "kernel_driver", gpu->driver);
    put_number(json, "memory_bytes", gpu->memory_bytes);
    put_number(json, "bar_bytes", gpu->bar_bytes);
    put_number(json, "numa_node", details->numa_node);
    put_version(json, "guc_firmware", details->guc_version);
    put_link(json, "link", span.current);
    put_link(json, "best_link", span.device_best);
    json_begin_array(json, "bridges");
    for (int hop = 0; hop < details->hop_count - 1; hop++)
        put_address(json, NULL, details->hops[hop].address);
    json_end_array(json);
    json_end_object(json);
}

static void put_host(struct json *json, const struct host *host) {
    json_begin_object(json, "host");
    put_text(json, "processor", host->processor);
    json_bool(json, "virtual", host->is_virtual);
    json_bool(json, "container", host->is_container);
    put_number(json, "ram_bytes", host->ram_bytes);
    put_number(json, "available_bytes", host->available_bytes);
    put_number(json, "cgroup_limit_bytes", host->cgroup_limit);
    json_end_object(json);
}

static void put_versions(struct json *json, const struct survey *survey) {
    const struct probes *probes = &survey->probes;
    json_begin_object(json, "versions");
    json_string(json, "ferry", ferry_version());
    put_text(json, "linux", survey->host.kernel);
    put_version(json, "torch", probes->torch_version);
    put_text(json, "intel_runtime",
             probes->runtime_build == UNKNOWN ? probes->ze.version
                                              : runtime_words(probes->runtime_build).string);
    put_version(json, "oneccl", probes->oneccl_version);
    put_text(json, "nvidia_driver", survey->host.nvidia_driver);
    put_text(json, "cuda_driver", probes->cuda.version);
    json_end_object(json);
}

static void put_trial(struct json *json, const char *key, const struct mirror_trial *trial) {
    if (trial_verdict(trial) == PRESENCE_UNKNOWN) {
        json_null(json, key);
        return;
    }
    json_begin_object(json, key);
    json_bool(json, "mirrored", trial_verdict(trial) == PRESENT);
    json_integer(json, "device_bytes", trial->device_bytes);
    json_integer(json, "host_bytes", trial->host_bytes);
    json_end_object(json);
}

static void put_unknown(const char *what, void *json) {
    json_string(json, NULL, what);
}

void report_as_json(const struct survey *survey, const struct findings *findings) {
    struct json *json = &(struct json){0};
    json_begin_object(json, NULL);
    json_begin_array(json, "findings");
    for (int i = 0; i < findings->count; i++)
        put_finding(json, &findings->at[i]);
    json_end_array(json);
    json_begin_array(json, "gpus");
    for (int i = 0; i < survey->machine.gpu_count; i++)
        put_gpu(json, survey, i);
    json_end_array(json);
    put_host(json, &survey->host);
    put_versions(json, survey);
    json_begin_object(json, "environment");
    for (const char *const *name = variables_of_interest; *name; name++)
        if (getenv(*name))
            json_string(json, *name, getenv(*name));
    json_end_object(json);
    json_begin_object(json, "mirror");
    put_trial(json, "without_cure", &survey->probes.plain);
    put_trial(json, "with_cure", &survey->probes.cured);
    json_end_object(json);
    json_begin_array(json, "unknown");
    list_unknowns(survey, put_unknown, json);
    json_end_array(json);
    json_string(json, "command", recommended_command(survey, findings).string);
    json_end_object(json);
}
