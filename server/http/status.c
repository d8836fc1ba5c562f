/* GET /v1/status and GET /metrics */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "server/http/hub.h"

rf_activity rf_hub_activity(const rf_hub *hub)
{
    const rf_standing *s = hub->standing;
    const rf_round *round = hub->round;
    rf_activity a;
    if (s->phase == RF_GATHERING)
        snprintf(a.text, sizeof a.text,
                 "waiting for devices: %zu of %zu clients are here", s->present,
                 s->needed);
    else if (s->phase == RF_PAUSING)
        snprintf(
            a.text, sizeof a.text, "round %" PRIu64 " starts in %" PRIu64 " s",
            s->rounds_done + 1,
            s->next_ms > hub->now_ms ? (s->next_ms - hub->now_ms + 999) / 1000
                                     : 0);
    else if (s->phase == RF_TRAINING)
        snprintf(a.text, sizeof a.text,
                 "waiting for updates: %zu of %zu clients have answered",
                 round->count - round->awaited, round->count);
    else
        snprintf(a.text, sizeof a.text, "%s", rf_phase_names[s->phase]);
    return a;
}

/* Takes `text` over; NULL means that memory ran out. */
static void answer_text(rf_request *request, const char *type, char *text)
{
    if (text)
        rf_request_answer(request, (rf_answer){200, type}, text, strlen(text));
    else
        rf_request_refuse(request, 503, "the server is out of memory");
    free(text);
}

/* ---- JSON ---------------------------------------------------------------- */

static json_t *describe_score(const rf_device_score *score)
{
    if (score->report.examples == 0)
        return json_null();
    return json_pack("{sI sI so sf}", "round", (json_int_t)score->round,
                     "examples", (json_int_t)score->report.examples, "loss",
                     rf_json_of_real(score->report.loss), "accuracy",
                     score->report.accuracy);
}

static json_t *describe_classes(const rf_hub *hub)
{
    const rf_fleet *fleet = hub->service->fleet;
    json_t *list = json_array();
    for (size_t i = 0; i < fleet->count; i++) {
        rf_class_summary sum = rf_scores_of_class(hub, fleet->keeps[i]);
        list = rf_json_append(list,
                              json_pack("{sf sI so}", "keep",
                                        rf_keep_ratio(fleet->keeps[i]),
                                        "devices", (json_int_t)sum.devices,
                                        "score", describe_score(&sum.score)));
    }
    return list;
}

static const char *state_of(const rf_hub *hub, const rf_device *device)
{
    if (device->revoked)
        return "revoked";
    if (device->left_after >= hub->service->settings->rounds)
        return "finished";
    if (hub->presences[device->id].absent)
        return "absent";
    if (rf_hub_awaited_seat(hub, device) == RF_NO_SEAT &&
        hub->standing->phase != RF_FINISHED &&
        rf_coordinator_mark_of(hub->coordinator, device->claim.name)
                .aside_until > hub->standing->rounds_done)
        return "aside";
    return rf_hub_awaited_seat(hub, device) == RF_NO_SEAT ? "idle" : "training";
}

static json_t *describe_devices(const rf_hub *hub, size_t first)
{
    json_t *list = json_array();
    for (size_t i = first;
         i < hub->presence_count && i - first < RF_DEVICES_PER_PAGE; i++) {
        const rf_device *device = hub->registry->devices[i];
        const rf_presence *presence = &hub->presences[i];
        double seen_s = presence->seen_ms
                            ? (double)(hub->now_ms - presence->seen_ms) / 1000
                            : NAN;
        list = rf_json_append(
            list, json_pack("{ss sf ss so so sO?}", "name", device->claim.name,
                            "keep", rf_keep_ratio(device->claim.keep), "state",
                            state_of(hub, device), "seen_seconds_ago",
                            rf_json_of_real(seen_s), "score",
                            describe_score(&presence->score), "refusal",
                            presence->refusal));
    }
    return list;
}

/* The review has devices' names, and so is the operator's. */
static json_t *describe_last_round(const rf_call *call)
{
    rf_metrics last = call->hub->last;
    if (call->bearer != RF_BY_OPERATOR)
        last.review = NULL;
    return last.round && !rf_call_is_blinkered(call) ? rf_metrics_json(&last)
                                                     : json_null();
}

static json_t *describe_refusals(const rf_hub *hub)
{
    json_t *counts = json_object();
    for (size_t i = 0; i < RF_REFUSAL_REASONS; i++)
        counts = rf_json_set(counts, rf_refusal_reasons[i],
                             json_integer((json_int_t)hub->refusals[i]));
    return counts;
}

static double epsilon_spent(const rf_hub *hub)
{
    return hub->last.round ? hub->last.epsilon : hub->service->epsilon;
}

static json_t *add_safeguards(json_t *status, const rf_call *call)
{
    const rf_hub *hub = call->hub;
    const rf_privacy *privacy = &hub->service->settings->privacy;
    if (rf_settings_private(hub->service->settings))
        status = rf_json_set(
            status, "privacy",
            json_pack("{sf sf sf}", "epsilon", epsilon_spent(hub), "budget",
                      privacy->epsilon, "delta", privacy->delta));
    if (rf_call_is_blinkered(call))
        return status;
    status = rf_json_set(status, "faults", rf_faults_json(&hub->faults));
    return rf_json_set(status, "refusals", describe_refusals(hub));
}

void rf_route_status(const rf_call *call)
{
    const rf_hub *hub = call->hub;
    const char *page = rf_request_query(call->request, "devices");
    uint64_t first = 0;
    if (page && call->bearer != RF_BY_OPERATOR) {
        rf_request_refuse(call->request, 403,
                          "only the operator's token lists the devices");
        return;
    }
    if (page && !rf_parse_count(&first, page)) {
        rf_request_refuse(call->request, 400,
                          "devices=N gives the place to list from");
        return;
    }
    json_t *status = json_pack(
        "{sI sI sI ss ss sI sI sI so so}", "round",
        (json_int_t)hub->round->number, "rounds_done",
        (json_int_t)hub->standing->rounds_done, "rounds",
        (json_int_t)hub->service->settings->rounds, "state",
        rf_phase_names[hub->standing->phase], "activity",
        rf_call_is_blinkered(call) ? rf_phase_names[hub->standing->phase]
                                   : rf_hub_activity(hub).text,
        "clients", (json_int_t)rf_registry_active(hub->registry), "present",
        (json_int_t)(rf_call_is_blinkered(call)
                         ? rf_registry_active(hub->registry)
                         : hub->standing->present),
        "best_round", (json_int_t)hub->highlights.best, "last_round",
        describe_last_round(call), "classes",
        rf_call_is_blinkered(call) ? json_array() : describe_classes(hub));
    status = add_safeguards(status, call);
    if (page)
        status = rf_json_set(status, "devices",
                             describe_devices(hub, (size_t)first));
    answer_text(call->request, "application/json", rf_json_finish(status));
}

/* ---- Prometheus ---------------------------------------------------------- */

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
        if (sums[i].scorers)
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
        {"best_accuracy", "The best model's validation or test accuracy.",
         hub->highlights.accuracy >= 0 ? hub->highlights.accuracy : NAN},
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
         rf_settings_private(hub->service->settings) ? epsilon_spent(hub)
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
    answer_text(call->request, "text/plain; version=0.0.4",
                rf_text_finish(&out));
}
