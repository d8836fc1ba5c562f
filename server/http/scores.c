/* What devices say of the model that they would deploy. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "server/http/hub.h"

/* The least time between two reports. Each reads all the metrics, so while
 * rounds go on they are rare. */
#define RUNNING_REPORT_MS 60000
#define FINISHED_REPORT_MS 200

static const char *const shown_keys[RF_SHOWN_SCORES] = {
    "auc", "macro_f1", "balanced_accuracy", "baseline_accuracy"};

static void read_shown(rf_device_score *score, const json_t *record)
{
    score->counted = json_object_get(record, "baseline_accuracy") != NULL;
    for (size_t i = 0; i < RF_SHOWN_SCORES; i++)
        score->shown[i] = rf_score_at(record, shown_keys[i]);
}

/* ---- Pooling ------------------------------------------------------------- */

/* A line of RF_HOLDOUT_FILE. */
static json_t *record_of(const rf_pooled_round *p)
{
    return rf_scores_put(json_pack("{sI}", "round", (json_int_t)p->round),
                         "holdout_", rf_holdout_json(p->holdout));
}

static void publish(rf_hub *hub, rf_pooled_round *p)
{
    json_t *record = p->unseen ? record_of(p) : NULL;
    if (record) {
        rf_history_add_pooled(hub->history, record);
        p->unseen = false;
    }
    json_decref(record);
}

rf_status rf_scores_append(const rf_hub *hub, json_t *record, bool durable,
                           rf_error *err)
{
    rf_journal *file = NULL;
    rf_status st =
        rf_journal_open(&file, hub->service->folder, RF_HOLDOUT_FILE,
                        rf_settings_private(hub->service->settings), err);
    if (st == RF_OK)
        st = rf_journal_append(file, record, durable, err);
    else
        json_decref(record);
    rf_journal_close(file);
    return st;
}

static void save(rf_hub *hub, rf_pooled_round *p)
{
    publish(hub, p);
    if (!p->unsaved)
        return;
    p->unsaved = false;
    rf_error err;
    if (rf_scores_append(hub, record_of(p), false, &err) != RF_OK)
        RF_LOG(hub, WARNING, "%s", err.message);
}

json_t *rf_scores_take_pooled(rf_hub *hub)
{
    json_int_t round = (json_int_t)hub->highlights.evaluated;
    rf_pooled_round *newest = &hub->pooled[RF_POOLED_ROUNDS - 1];
    if (newest->holdout && newest->round == hub->highlights.evaluated) {
        newest->unsaved = false;
        return record_of(newest);
    }
    return rf_json_integer_at(hub->recalled, "round") == round
               ? json_deep_copy(hub->recalled)
               : json_pack("{sI}", "round", round);
}

void rf_scores_publish(rf_hub *hub)
{
    for (size_t i = 0; i < RF_POOLED_ROUNDS; i++)
        publish(hub, &hub->pooled[i]);
}

void rf_scores_save(rf_hub *hub)
{
    for (size_t i = 0; i < RF_POOLED_ROUNDS; i++)
        save(hub, &hub->pooled[i]);
}

/* The pools are in the order of their rounds, and a new one displaces the
 * first. NULL for a round that is too old. Histograms are never stored, so what
 * an earlier process has saved cannot be added to. */
static rf_pooled_round *pool_of(rf_hub *hub, uint64_t round)
{
    rf_pooled_round *pools = hub->pooled;
    size_t after = 0;
    while (after < RF_POOLED_ROUNDS && pools[after].round <= round)
        after++;
    if (after == 0 || round <= hub->pooled_before)
        return NULL;
    if (pools[after - 1].round < round) {
        save(hub, &pools[0]);
        rf_holdout_destroy(pools[0].holdout);
        memmove(pools, pools + 1, (after - 1) * sizeof *pools);
        pools[after - 1] = (rf_pooled_round){round};
    }
    return &pools[after - 1];
}

/* Counts cannot be capped as a weight can, so the pool takes all the examples.
 */
static rf_status pool_score(rf_hub *hub, const rf_device *device,
                            rf_device_score score, const rf_score_sums *sums,
                            rf_error *err)
{
    uint64_t examples = score.report.examples;
    rf_pooled_round *p =
        examples && examples <= UINT32_MAX ? pool_of(hub, score.round) : NULL;
    if (!p)
        return RF_OK;
    if (!p->holdout)
        RF_TRY(rf_holdout_create(&p->holdout, err));
    rf_status st = rf_holdout_add(p->holdout, device->claim.name,
                                  device->claim.keep, score.report, sums, err);
    p->unseen = p->unsaved = st == RF_OK;
    if (st != RF_OK) {
        rf_holdout_destroy(p->holdout);
        p->holdout = NULL;
    }
    return st;
}

/* ---- Devices' own scores ------------------------------------------------- */

static rf_status recall_score(const json_t *record, void *context,
                              rf_error *err)
{
    rf_hub *hub = context;
    const char *name = json_string_value(json_object_get(record, "device"));
    const rf_device *device =
        name ? rf_registry_named(hub->registry, name) : NULL;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    if (!device)
        return RF_OK;
    rf_device_score *score = &hub->presences[device->id].score;
    *score = (rf_device_score){
        round,
        {(uint64_t)rf_json_integer_at(record, "examples"),
         rf_score_at(record, "loss"), rf_score_at(record, "accuracy")},
    };
    read_shown(score, record);
    return RF_OK;
}

static rf_status recall_pool(const json_t *record, void *context, rf_error *err)
{
    rf_hub *hub = context;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    if (round > hub->pooled_before)
        hub->pooled_before = round;
    if (round == hub->highlights.evaluated) {
        json_decref(hub->recalled);
        hub->recalled = json_incref((json_t *)record);
    }
    return RF_OK;
}

rf_status rf_scores_open(rf_hub *hub, rf_error *err)
{
    RF_TRY(rf_journal_open(&hub->scores, hub->service->folder, RF_SCORES_FILE,
                           false, err));
    RF_TRY(rf_journal_read(hub->service->folder, RF_HOLDOUT_FILE, recall_pool,
                           hub, err));
    return rf_journal_follow(hub->scores, recall_score, hub, err);
}

void rf_scores_close(rf_hub *hub)
{
    rf_scores_save(hub);
    for (size_t i = 0; i < RF_POOLED_ROUNDS; i++)
        rf_holdout_destroy(hub->pooled[i].holdout);
    json_decref(hub->recalled);
    rf_journal_close(hub->scores);
}

bool rf_scores_owed(const rf_hub *hub, const rf_device *device)
{
    const rf_claim *claim = &device->claim;
    return claim->evaluates &&
           (claim->holds_out || hub->service->settings->holdout > 0) &&
           hub->presences[device->id].score.round < hub->highlights.evaluated;
}

void rf_scores_take(rf_hub *hub, const rf_device *device, rf_device_score score,
                    const rf_score_sums *sums)
{
    /* One for an earlier round counts too: the run may have moved on meanwhile.
     */
    rf_device_score *own = &hub->presences[device->id].score;
    if (!rf_scores_owed(hub, device) || score.round <= own->round ||
        score.round > hub->highlights.evaluated)
        return;
    rf_error err;
    if (pool_score(hub, device, score, sums, &err) != RF_OK)
        RF_LOG(hub, WARNING, "%s", err.message);
    size_t most = hub->service->settings->max_examples;
    if (most && score.report.examples > most)
        score.report.examples = most;
    if (score.report.examples == 0)
        score.report = (rf_report){0, NAN, 0};
    *own = score;
    hub->needed_ms = hub->tally.heard_ms = hub->now_ms;
    hub->tally.scores += score.round == hub->highlights.evaluated;
    hub->report.due = true;

    json_t *record = json_pack(
        "{sI ss sf sI so so}", "round", (json_int_t)score.round, "device",
        device->claim.name, "keep", rf_keep_ratio(device->claim.keep),
        "examples", (json_int_t)score.report.examples, "loss",
        rf_json_of_real(score.report.loss), "accuracy",
        rf_json_of_real(score.report.accuracy));
    record = rf_scores_add_sums(record, sums, RF_OWNER_MATRIX_CLASSES);
    read_shown(own, record);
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
    read_shown(&sum.score,
               rf_history_pooled_class(hub->history, sum.score.round,
                                       rf_keep_ratio(keep)));
    return sum;
}

json_t *rf_score_json(const rf_device_score *score)
{
    if (score->report.examples == 0)
        return json_null();
    json_t *object =
        json_pack("{sI sI so so}", "round", (json_int_t)score->round,
                  "examples", (json_int_t)score->report.examples, "loss",
                  rf_json_of_real(score->report.loss), "accuracy",
                  rf_json_of_real(score->report.accuracy));
    for (size_t i = 0; score->counted && i < RF_SHOWN_SCORES; i++)
        object = rf_json_set(object, shown_keys[i],
                             rf_json_of_real(score->shown[i]));
    return object;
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
    rf_scores_save(hub);
    *job =
        (rf_report_job){{write_report, report_written, hub}, .running = true};
    rf_worker_post(hub->compute, &job->chore);
}
