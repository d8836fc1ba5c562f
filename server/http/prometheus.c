/* GET /metrics */
#include <inttypes.h>
#include <math.h>

#include "core/memory.h"
#include "server/http/hub.h"

static void declare(rf_text *out, const char *name, const char *help)
{
    rf_text_append(out, "# HELP refract_%s %s\n# TYPE refract_%s %s\n", name,
                   help, name,
                   rf_text_ends_with(name, "_total") ? "counter" : "gauge");
}

static void list_by_class(rf_text *out, const rf_hub *hub)
{
    const rf_fleet *fleet = hub->service->fleet;
    rf_class_summary sums[RF_MAX_FLEET_CLASSES];
    declare(out, "devices", "Devices that have joined, by class.");
    for (size_t i = 0; i < fleet->count; i++) {
        sums[i] = rf_scores_of_class(hub, fleet->keeps[i]);
        rf_text_append(out, "refract_devices{keep=\"%s\"} %zu\n",
                       rf_decimal_of(rf_keep_ratio(fleet->keeps[i])).text,
                       sums[i].devices);
    }
    declare(out, "holdout_accuracy",
            "Accuracy on the devices' held-out examples, by class.");
    for (size_t i = 0; i < fleet->count; i++)
        if (!isnan(sums[i].score.report.accuracy))
            rf_text_append(out, "refract_holdout_accuracy{keep=\"%s\"} %s\n",
                           rf_decimal_of(rf_keep_ratio(fleet->keeps[i])).text,
                           rf_decimal_of(sums[i].score.report.accuracy).text);
}

void rf_route_metrics(const rf_call *call)
{
    const rf_hub *hub = call->hub;
    if (rf_call_is_blinkered(call)) {
        rf_request_refuse(call->request, 403,
                          "a private run's metrics take the operator's token");
        return;
    }
    const struct {
        const char *name, *help;
        double value; /* NaN leaves it out */
    } figures[] = {
        {"rounds_done", "Rounds that are committed.",
         (double)hub->standing->rounds_done},
        {"rounds", "Rounds in the whole run.",
         (double)hub->service->settings->rounds},
        {"devices_present", "Devices that can be picked for a round.",
         (double)hub->standing->present},
        {"updates_awaited", "Updates that the open round waits for.",
         (double)hub->round->awaited},
        {"connections", "Open connections.",
         (double)rf_http_server_connections(hub->http)},
        {"round_seconds", "How long the last round took.",
         hub->last.round ? hub->last.seconds : NAN},
        {"train_loss", "The last round's training loss.",
         hub->last.round ? hub->last.train_loss : NAN},
        {"best_accuracy", "The best model's validation or holdout accuracy.",
         hub->highlights.choice.round ? hub->highlights.choice.accuracy : NAN},
        {"sent_bytes_total", "Bytes of shards and models sent.",
         (double)hub->bytes_sent},
        {"received_bytes_total", "Bytes of updates received.",
         (double)hub->bytes_received},
        {"updates_refused_total", "Whole updates that were refused.",
         (double)hub->updates_refused},
        {"rounds_retried_total", "Rounds that missed their quorum.",
         (double)hub->rounds_retried},
        {"fault_checks_total", "Products and SVDs that were checked.",
         (double)hub->faults.checks},
        {"fault_suspects_total", "Those that were computed again.",
         (double)hub->faults.suspects},
        {"faults_total", "Those that had been wrong.",
         (double)hub->faults.confirmed},
        {"epsilon", "The privacy that has been spent.",
         rf_settings_private(hub->service->settings) ? rf_hub_epsilon(hub)
                                                     : NAN},
    };
    rf_text out = {0};
    for (size_t i = 0; i < RF_COUNT(figures); i++)
        if (isfinite(figures[i].value)) {
            declare(&out, figures[i].name, figures[i].help);
            rf_text_append(&out, "refract_%s %s\n", figures[i].name,
                           rf_decimal_of(figures[i].value).text);
        }
    declare(&out, "state", "1 for the state that the run is in.");
    for (size_t phase = 0; rf_phase_names[phase]; phase++)
        rf_text_append(&out, "refract_state{state=\"%s\"} %d\n",
                       rf_phase_names[phase], phase == hub->standing->phase);
    declare(&out, "refusals_total",
            "Members left out of a round or clipped, by reason.");
    for (size_t i = 0; i < RF_REFUSAL_REASONS; i++)
        rf_text_append(&out,
                       "refract_refusals_total{reason=\"%s\"} %" PRIu64 "\n",
                       rf_refusal_reasons[i], hub->refusals[i]);
    list_by_class(&out, hub);
    rf_answer_text(call->request, "text/plain; version=0.0.4",
                   rf_text_finish(&out));
}
