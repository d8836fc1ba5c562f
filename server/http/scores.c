/* What devices say of the model that they would deploy. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "server/http/hub.h"

/* The least time between two reports. Each reads all the metrics, so while
 * rounds go on they are rare. */
#define RUNNING_REPORT_MS 60000
#define FINISHED_REPORT_MS 200

static double real_at(const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static rf_status recall_score(const json_t *record, void *context,
                              rf_error *err)
{
    rf_hub *hub = context;
    const char *name = json_string_value(json_object_get(record, "device"));
    const rf_device *device =
        name ? rf_registry_named(hub->registry, name) : NULL;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    if (device && round <= hub->service->rounds_done) /* or the run went back */
        hub->presences[device->id].score = (rf_device_score){
            round,
            {(uint64_t)rf_json_integer_at(record, "examples"),
             real_at(record, "loss"), real_at(record, "accuracy")},
        };
    return RF_OK;
}

rf_status rf_scores_open(rf_hub *hub, rf_error *err)
{
    RF_TRY(rf_journal_open(&hub->scores, hub->service->folder, RF_SCORES_FILE,
                           false, err));
    return rf_journal_follow(hub->scores, recall_score, hub, err);
}

bool rf_scores_owed(const rf_hub *hub, const rf_device *device)
{
    const rf_claim *claim = &device->claim;
    return claim->evaluates &&
           (claim->holds_out || hub->service->settings->holdout > 0) &&
           hub->presences[device->id].score.round < hub->highlights.evaluated;
}

void rf_scores_take(rf_hub *hub, const rf_device *device, rf_device_score score)
{
    /* One for an earlier round counts too: the run may have moved on meanwhile.
     */
    rf_device_score *own = &hub->presences[device->id].score;
    if (!rf_scores_owed(hub, device) || score.round <= own->round ||
        score.round > hub->highlights.evaluated)
        return;
    size_t most = hub->service->settings->max_examples;
    if (most && score.report.examples > most)
        score.report.examples = most;
    if (score.report.examples == 0)
        score.report = (rf_report){0, NAN, 0};
    *own = score;
    hub->needed_ms = hub->now_ms;
    hub->report.due = true;

    rf_error err;
    json_t *record = json_pack(
        "{sI ss sf sI so so}", "round", (json_int_t)score.round, "device",
        device->claim.name, "keep", rf_keep_ratio(device->claim.keep),
        "examples", (json_int_t)score.report.examples, "loss",
        rf_json_of_real(score.report.loss), "accuracy",
        rf_json_of_real(score.report.accuracy));
    rf_history_add_score(hub->history, record);
    if (rf_journal_append(hub->scores, record, false, &err) != RF_OK)
        RF_LOG(hub, WARNING, "%s", err.message);
}

rf_class_summary rf_scores_of_class(const rf_hub *hub, rf_keep keep)
{
    rf_class_summary sum = {0};
    rf_report *total = &sum.score.report;
    double classified = 0; /* the examples that have an accuracy */
    for (size_t i = 0; i < hub->presence_count; i++) {
        const rf_device *device = hub->registry->devices[i];
        const rf_device_score *score = &hub->presences[i].score;
        if (device->revoked || device->claim.keep != keep)
            continue;
        sum.devices++;
        if (score->report.examples == 0 || score->round < sum.score.round)
            continue;
        if (score->round > sum.score.round) {
            sum = (rf_class_summary){{score->round}, sum.devices};
            classified = 0;
        }
        sum.scorers++;
        total->examples += score->report.examples;
        total->loss += (double)score->report.examples * score->report.loss;
        if (isnan(score->report.accuracy))
            continue;
        classified += (double)score->report.examples;
        total->accuracy +=
            (double)score->report.examples * score->report.accuracy;
    }
    total->loss /= fmax(1, (double)total->examples);
    total->accuracy = classified > 0 ? total->accuracy / classified : NAN;
    return sum;
}

json_t *rf_score_json(const rf_device_score *score)
{
    if (score->report.examples == 0)
        return json_null();
    return json_pack("{sI sI so so}", "round", (json_int_t)score->round,
                     "examples", (json_int_t)score->report.examples, "loss",
                     rf_json_of_real(score->report.loss), "accuracy",
                     rf_json_of_real(score->report.accuracy));
}

void rf_scores_report(rf_hub *hub)
{
    if (hub->reported_round == hub->highlights.evaluated)
        return;
    hub->reported_round = hub->highlights.evaluated;
    const rf_fleet *fleet = hub->service->fleet;
    for (size_t i = 0; i < fleet->count; i++) {
        rf_class_summary sum = rf_scores_of_class(hub, fleet->keeps[i]);
        if (!sum.scorers || sum.score.round != hub->reported_round)
            continue;
        const rf_report *mean = &sum.score.report;
        char result[48];
        if (isnan(mean->accuracy))
            snprintf(result, sizeof result, "loss %.4g", mean->loss);
        else
            snprintf(result, sizeof result, "accuracy %.1f%%",
                     100 * mean->accuracy);
        RF_LOG(hub, INFO,
               "round %" PRIu64 " on %zu of the %zu devices at keep %g: %s",
               sum.score.round, sum.scorers, sum.devices,
               rf_keep_ratio(fleet->keeps[i]), result);
    }
}

static rf_status write_report(void *context, rf_error *err)
{
    const rf_service *s = ((const rf_hub *)context)->service;
    s->report(s->observer.context);
    return RF_OK;
}

static void report_written(void *context, rf_status st, const rf_error *why)
{
    rf_hub *hub = context;
    hub->report.running = false;
    hub->report.ended_ms = hub->now_ms;
}

void rf_scores_refresh_report(rf_hub *hub)
{
    rf_report_job *job = &hub->report;
    uint64_t pause_ms = hub->standing->phase == RF_FINISHED ? FINISHED_REPORT_MS
                                                            : RUNNING_REPORT_MS;
    if (!job->due || job->running || hub->now_ms - job->ended_ms < pause_ms)
        return;
    *job =
        (rf_report_job){{write_report, report_written, hub}, .running = true};
    rf_worker_post(hub->compute, &job->chore);
}
