/* Carries out the coordinator's actions. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "core/clock.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "server/http/hub.h"
#include "server/store.h"

#define PACE_ROUNDS 5 /* about as many count toward the time that is left */

/* ---- On the compute worker ----------------------------------------------- */

static void narrow(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t stored;
        rf_dtype_encode(&stored, &values[i], RF_BF16, 1);
        rf_dtype_decode(&values[i], &stored, RF_BF16, 1);
    }
}

/* `delta` and `factors` take away what was sent, so the plan must hold that. */
static rf_status supply_as_sent(void *context, size_t layer, rf_error *err)
{
    rf_hub *hub = context;
    RF_TRY(rf_engine_reach(hub->service->engine, layer, err));
    const rf_terms *terms = &hub->spool.plan->layers[layer].terms;
    const rf_tensor *t = &hub->spool.model->tensors[layer];
    if (hub->spool.wire == RF_WIRE_BFLOAT16) {
        narrow(terms->u, terms->count * rf_tensor_rows(t));
        narrow(terms->v, terms->count * rf_tensor_cols(t));
    }
    return RF_OK;
}

static rf_status decompose(void *context, rf_error *err)
{
    rf_hub *hub = context;
    const rf_service *s = hub->service;
    rf_spool_empty(&hub->spool);
    RF_TRY(rf_engine_draw(&hub->spool.plan, s->engine, s->settings,
                          hub->round->number, hub->round->members,
                          hub->round->count, err));
    return rf_spool_begin(&hub->spool, hub->round, err);
}

static rf_status fold(void *context, rf_error *err)
{
    rf_hub *hub = context;
    /* The fold is a round's peak, and glibc still holds what each of the
     * round's transfers has freed. */
    rf_memory_give_back();
    rf_updates updates = rf_spool_updates(&hub->spool);
    const rf_service *s = hub->service;
    RF_TRY(rf_engine_deliver(s->engine,
                             rf_coordinator_settings(hub->coordinator),
                             hub->round->number, hub->spool.plan, &updates,
                             hub->round->examples, err));
    return rf_engine_aggregate(hub->verdicts, s->engine, hub->round->examples,
                               err);
}

rf_status rf_rounds_open_model(rf_hub *hub, rf_error *err)
{
    rf_path path;
    rf_model *model;
    RF_TRY(rf_path_join(&path, hub->service->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_checkpoint_open(&model, path.text, err));
    rf_model_destroy(hub->committed);
    hub->spool.model = hub->committed = model;
    const rf_model *held = hub->service->engine->model;
    bool same = model->count == held->count;
    for (size_t i = 0; same && i < model->count; i++)
        same =
            strcmp(model->tensors[i].name, held->tensors[i].name) == 0 &&
            rf_shape_equal(&model->tensors[i].shape, &held->tensors[i].shape);
    return same ? RF_OK
                : rf_fail(err, RF_EIO,
                          "%s has been replaced with another model", path.text);
}

static rf_status commit(void *context, rf_error *err)
{
    rf_hub *hub = context;
    const rf_service *s = hub->service;
    hub->metrics = rf_metrics_of(hub->round, hub->spool.plan, s->engine->model,
                                 s->settings->wire);
    hub->metrics.seconds = (double)(rf_clock_ms() - hub->opened_ms) / 1000;
    hub->metrics.review =
        rf_review_of(hub->round, &s->engine->guard, s->settings);
    if (!hub->metrics.review)
        return rf_fail_nomem(err);
    RF_TRY(rf_hub_record_names(hub, err));
    RF_TRY(s->observer.commit(s->observer.context, &hub->metrics, err));
    rf_spool_empty(&hub->spool);
    hub->after_commit = s->archive->highlights;
    return rf_rounds_open_model(hub, err);
}

/* ---- On the loop --------------------------------------------------------- */

static rf_status seat_members(rf_hub *hub, rf_error *err)
{
    const rf_round *round = hub->round;
    free(hub->uploads);
    free(hub->verdicts);
    hub->uploads = rf_calloc(round->count, sizeof *hub->uploads);
    hub->verdicts = rf_calloc(round->count, sizeof *hub->verdicts);
    if (!hub->uploads || !hub->verdicts)
        return rf_fail_nomem(err);

    for (size_t seat = 0; seat < round->count; seat++)
        hub->presences[round->clients[seat]].seat = seat;
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_DECOMPOSED});
    hub->rescan = true;
    return RF_OK;
}

static void dismiss_the_gone(rf_hub *hub)
{
    const rf_round *round = hub->round;
    for (size_t seat = 0; seat < round->count; seat++)
        rf_hub_dismiss(hub, hub->registry->devices[round->clients[seat]]);
}

static void warn_of_lone_members(rf_hub *hub)
{
    size_t sizes[RF_KEEP_ALL + 1] = {0};
    for (size_t seat = 0; seat < hub->round->count; seat++)
        sizes[hub->round->members[seat].keep]++;
    for (rf_keep keep = 1; keep < RF_KEEP_ALL; keep++)
        if (sizes[keep] == 1 && !hub->warned[keep]) {
            RF_LOG(hub, WARNING,
                   "round %" PRIu64 " has only one device at keep %g, and for "
                   "a class of one collective is top-n",
                   hub->round->number, rf_keep_ratio(keep));
            hub->warned[keep] = true;
        }
}

static rf_status check_spool_room(const rf_hub *hub, rf_error *err)
{
    uint64_t total = 0, least, most;
    for (size_t seat = 0; seat < hub->round->count; seat++) {
        rf_cargo cargo = rf_spool_cargo(&hub->spool, seat);
        rf_update_bounds(&least, &most, &cargo);
        total += most;
    }
    if (total > hub->service->limits.spool_bytes)
        return rf_fail(err, RF_EINVAL,
                       "the updates of round %" PRIu64 " may take %" PRIu64
                       " bytes, which is past --spool-limit",
                       hub->round->number, total);
    return RF_OK;
}

static void decomposed(void *context, rf_status st, const rf_error *why)
{
    rf_hub *hub = context;
    rf_error err;
    rf_hub_check(hub, st, why);
    if (hub->status == RF_OK)
        rf_hub_check(hub, check_spool_room(hub, &err), &err);
    if (hub->status == RF_OK)
        rf_hub_check(hub, rf_last_draw_take(hub, &err), &err);
    if (hub->status == RF_OK)
        rf_hub_check(hub, seat_members(hub, &err), &err);
    if (hub->status != RF_OK)
        return;
    if (hub->service->settings->strategy == RF_COLLECTIVE &&
        !rf_settings_private(hub->service->settings))
        warn_of_lone_members(hub);
    dismiss_the_gone(hub);
}

/* A round may be tried again, so these do not wait for a fold. */
#define LOGGED_AT_CLOSE (1U << RF_SILENT | 1U << RF_EMPTY)

void rf_rounds_close(rf_hub *hub, rf_action action)
{
    const rf_round *round = hub->round;
    for (size_t seat = 0; seat < round->count; seat++) {
        size_t id = round->clients[seat];
        hub->presences[id].seat = RF_NO_SEAT;
        if (round->outcomes[seat] == RF_SILENT)
            rf_hub_set_absent(hub, hub->registry->devices[id], true);
        if (LOGGED_AT_CLOSE >> round->outcomes[seat] & 1)
            RF_LOG(hub, WARNING, "round %" PRIu64 " leaves out %s: %s",
                   round->number, round->members[seat].name,
                   round->outcomes[seat] == RF_SILENT
                       ? "it missed the deadline"
                       : "it trained on no examples");
    }
    if (action != RF_ACTION_ABANDON)
        return;
    RF_LOG(hub, WARNING,
           "round %" PRIu64
           " has %zu of the %zu updates that it needs, and will be tried again",
           round->number, round->accepted, hub->standing->needed);
    hub->rounds_retried++;
}

static void folded(void *context, rf_status st, const rf_error *why)
{
    rf_hub *hub = context;
    rf_hub_check(hub, st, why);
    rf_hub_tell(hub,
                (rf_event){.kind = RF_EVENT_FOLDED, .verdicts = hub->verdicts});
    if (hub->status != RF_OK)
        return;
    rf_observer_review(&hub->service->observer, hub->round,
                       LOGGED_AT_CLOSE | 1U << RF_DECLINED);
    if (rf_settings_scores(hub->service->settings, hub->round->number))
        rf_tally_close(hub); /* while its model is still kept */
}

/* Keeps each device's latest refusal, for the status. */
static rf_status note_refusals(rf_hub *hub, const json_t *review,
                               uint64_t round, rf_error *err)
{
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(review, RF_KEY_REFUSALS), i, entry) {
        const char *name, *reason;
        if (json_unpack(entry, "{ss ss}", "client", &name, "reason", &reason) !=
            0)
            continue;
        int kind = rf_word_index(rf_refusal_reasons, reason);
        const rf_device *device = rf_registry_named(hub->registry, name);
        if (kind < 0 || !device)
            continue;
        hub->refusals[kind]++;
        json_t **latest = &hub->presences[device->id].refusal;
        json_decref(*latest);
        *latest = rf_json_set(json_copy(entry), "round",
                              json_integer((json_int_t)round));
        *latest = rf_json_set(*latest, "client",
                              json_string(rf_name_defused(name).text));
        if (!*latest)
            return rf_fail_nomem(err);
    }
    return RF_OK;
}

static rf_status note_progress(rf_hub *hub, rf_error *err)
{
    double took_ms = (double)(hub->now_ms - hub->opened_ms);
    hub->round_ms +=
        (took_ms - hub->round_ms) / (hub->round_ms > 0 ? PACE_ROUNDS : 1);
    json_t *record = rf_metrics_json(&hub->last);
    if (!record)
        return rf_fail_nomem(err);
    rf_history_add_round(hub->history, record);
    json_decref(record);
    return note_refusals(hub, hub->last.review, hub->last.round, err);
}

static void committed(void *context, rf_status st, const rf_error *why)
{
    rf_hub *hub = context;
    rf_hub_check(hub, st, why);
    if (hub->status != RF_OK)
        return;
    bool evaluated = hub->after_commit.evaluated != hub->highlights.evaluated;
    if (evaluated)
        rf_scores_report(hub);
    rf_hub_take_highlights(hub, &hub->after_commit);
    if (evaluated)
        rf_tally_open(hub);
    json_decref(hub->last.review);
    json_decref(hub->last.scores);
    hub->last = hub->metrics;
    hub->metrics.review = hub->metrics.scores = NULL;
    rf_fault_counts_add(&hub->faults, &hub->last.faults);
    rf_error err;
    rf_hub_check(hub, note_progress(hub, &err), &err);
    hub->needed_ms = hub->now_ms;
    rf_cuts_prune(hub, false);
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_COMMITTED});
}

void rf_rounds_advance(rf_hub *hub)
{
    static const rf_chore chores[RF_ACTION_FINISH + 1] = {
        [RF_ACTION_DECOMPOSE] = {decompose, decomposed},
        [RF_ACTION_FOLD] = {fold, folded},
        [RF_ACTION_COMMIT] = {commit, committed},
    };
    if (!chores[hub->next].work || hub->checking > 0 || hub->status != RF_OK)
        return;
    if (hub->next == RF_ACTION_DECOMPOSE)
        hub->opened_ms = hub->now_ms;
    hub->learnt_names = hub->registry->names;
    hub->chore = chores[hub->next];
    hub->chore.context = hub;
    hub->next = RF_ACTION_NONE;
    rf_worker_post(hub->compute, &hub->chore);
}

/* ---- After a restart ----------------------------------------------------- */

static rf_status recover_updates(rf_hub *hub, rf_error *err)
{
    const rf_round *round = hub->round;
    for (size_t seat = 0; seat < round->count; seat++) {
        rf_spooled found;
        rf_status st = rf_spool_inspect(&found, &hub->spool, seat, err);
        if (st == RF_EINVAL)
            RF_LOG(hub, WARNING, "%s; %s will be asked again", err->message,
                   round->members[seat].name);
        else
            RF_TRY(st);
        hub->uploads[seat] =
            (rf_upload){found.whole ? found.size : 0, found.size,
                        .state = found.whole ? RF_KEPT : RF_ARRIVING};
        if (found.whole)
            rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_UPDATE,
                                        .round = round->number,
                                        .seat = seat,
                                        .report = found.report});
    }
    RF_LOG(hub, INFO, "round %" PRIu64 " goes on, with %zu of its %zu updates",
           round->number, round->accepted, round->count);
    return RF_OK;
}

static rf_status restore(rf_hub *hub, rf_saved_round *saved, rf_error *err)
{
    RF_TRY(rf_spool_recover(saved, &hub->spool, err));
    if (hub->spool.plan)
        hub->spool.plan->residual =
            hub->service->settings->residual == RF_RESIDUAL_FROZEN;
    rf_round *round = &saved->round;
    /* Members that have been charged for must not be the next model's too. */
    if (!hub->spool.plan || round->number <= hub->standing->rounds_done ||
        round->number <= hub->service->rounds_charged ||
        round->number > hub->standing->last_round) {
        rf_spool_empty(&hub->spool);
        return RF_OK;
    }
    for (size_t seat = 0; seat < round->count; seat++) {
        const rf_device *device =
            rf_registry_named(hub->registry, round->members[seat].name);
        if (!device)
            return rf_fail(
                err, RF_EINVAL,
                "the open round's device '%s' is not in " RF_DEVICES_FILE,
                round->members[seat].name);
        round->clients[seat] = device->id;
    }
    return rf_coordinator_restore(hub->coordinator, round, hub->now_ms, err);
}

/* The last round began no later than its model was written. */
static rf_status keep_the_pace(const rf_hub *hub, rf_error *err)
{
    rf_path path;
    struct stat info;
    RF_TRY(rf_path_join(&path, hub->service->folder, RF_MODEL_FILE, err));
    if (hub->standing->rounds_done == 0 || stat(path.text, &info) != 0)
        return RF_OK;
    time_t now = time(NULL);
    uint64_t interval_ms = hub->service->settings->interval_ms,
             age_ms = now > info.st_mtime
                          ? (uint64_t)(now - info.st_mtime) * 1000
                          : 0;
    if (age_ms < interval_ms)
        rf_coordinator_postpone(hub->coordinator,
                                hub->now_ms + interval_ms - age_ms);
    return RF_OK;
}

static rf_status recall(const json_t *record, void *context, rf_error *err)
{
    rf_hub *hub = context;
    rf_review_recall(hub->coordinator, &hub->service->engine->guard, record);
    return note_refusals(hub, record,
                         (uint64_t)rf_json_integer_at(record, "round"), err);
}

rf_status rf_rounds_recover(rf_hub *hub, rf_error *err)
{
    hub->spool.supply = supply_as_sent;
    hub->spool.context = hub;
    rf_saved_round saved = {0};
    rf_status st = restore(hub, &saved, err);
    rf_saved_round_clear(&saved);
    if (st == RF_EINVAL) {
        RF_LOG(hub, WARNING, "%s; the round starts afresh", err->message);
        rf_spool_empty(&hub->spool);
    } else {
        RF_TRY(st);
    }
    RF_TRY(keep_the_pace(hub, err));
    for (size_t i = 0; i < hub->registry->count; i++)
        RF_TRY(rf_hub_enrol(hub->registry->devices[i], hub, err));
    RF_TRY(rf_journal_read(hub->service->folder, RF_METRICS_FILE, recall, hub,
                           err));
    if (!hub->spool.plan)
        return RF_OK;

    hub->opened_ms = hub->now_ms;
    RF_TRY(check_spool_room(hub, err));
    RF_TRY(seat_members(hub, err));
    RF_TRY(recover_updates(hub, err));
    dismiss_the_gone(hub);
    return RF_OK;
}
