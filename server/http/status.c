/* GET /v1/status */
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
    else if (s->phase == RF_SCORING)
        snprintf(a.text, sizeof a.text,
                 "waiting for scores of round %" PRIu64 ": %zu have come",
                 hub->highlights.evaluated, hub->tally.scores);
    else if (s->phase == RF_FINISHED &&
             s->last_round < hub->service->settings->rounds)
        snprintf(a.text, sizeof a.text,
                 "finished early: round %" PRIu64 " is the best",
                 hub->highlights.best);
    else
        snprintf(a.text, sizeof a.text, "%s", rf_phase_names[s->phase]);
    return a;
}

static json_t *describe_classes(const rf_hub *hub)
{
    const rf_fleet *fleet = hub->service->fleet;
    json_t *list = json_array();
    for (size_t i = 0; i < fleet->count; i++) {
        rf_class_summary sum = rf_scores_of_class(hub, fleet->keeps[i]);
        list =
            rf_json_append(list, json_pack("{sf sI so}", "keep",
                                           rf_keep_ratio(fleet->keeps[i]),
                                           "devices", (json_int_t)sum.devices,
                                           "score", rf_score_json(&sum.score)));
    }
    return list;
}

/* The review and the further scores have names, and so are the operator's. */
static json_t *describe_last_round(const rf_call *call)
{
    rf_metrics last = call->hub->last;
    if (call->bearer != RF_BY_OPERATOR)
        last.review = last.scores = NULL;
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

static json_t *add_safeguards(json_t *status, const rf_call *call)
{
    const rf_hub *hub = call->hub;
    const rf_privacy *privacy = &hub->service->settings->privacy;
    if (rf_settings_private(hub->service->settings))
        status = rf_json_set(
            status, "privacy",
            json_pack("{sf sf sf}", "epsilon", rf_hub_epsilon(hub), "budget",
                      privacy->epsilon, "delta", privacy->delta));
    if (rf_call_is_blinkered(call))
        return status;
    status = rf_json_set(status, "faults", rf_faults_json(&hub->faults));
    return rf_json_set(status, "refusals", describe_refusals(hub));
}

/* NaN if there is nothing to go by, or no telling when devices will come. */
static double seconds_left(const rf_hub *hub)
{
    const rf_standing *s = hub->standing;
    const rf_settings *settings = hub->service->settings;
    if (s->phase == RF_FINISHED)
        return 0;
    if (s->phase == RF_GATHERING || s->phase == RF_SCORING ||
        hub->round_ms == 0)
        return NAN;
    double now_ms = (double)hub->now_ms,
           began_ms =
               (double)(s->phase == RF_PAUSING ? s->next_ms : hub->opened_ms),
           later_rounds = (double)(settings->rounds - s->rounds_done - 1);
    return (fmax(began_ms + hub->round_ms - now_ms, 0) +
            later_rounds * fmax(hub->round_ms, (double)settings->interval_ms)) /
           1000;
}

static json_t *add_times(json_t *status, const rf_hub *hub)
{
    uint64_t deadline_ms = hub->round->deadline_ms;
    bool closes =
        hub->standing->phase == RF_TRAINING && deadline_ms != UINT64_MAX;
    double until_s = fmax((double)deadline_ms - (double)hub->now_ms, 0) / 1000;
    status =
        rf_json_set(status, "seconds_left", rf_json_of_real(seconds_left(hub)));
    return rf_json_set(status, "deadline_seconds",
                       rf_json_of_real(closes ? until_s : NAN));
}

void rf_route_status(const rf_call *call)
{
    rf_scores_publish(call->hub);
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
    if (!rf_call_is_blinkered(call))
        status = add_times(status, hub);
    if (page)
        status =
            rf_json_set(status, "devices", rf_devices_json(hub, (size_t)first));
    rf_answer_json(call->request, status);
}
