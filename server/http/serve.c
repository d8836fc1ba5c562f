/* The loop. */
#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/memory.h"
#include "server/http/hub.h"

#define SCAN_MS 100

/* Waking thousands of devices at once would keep everyone else waiting. */
#define ANSWERS_PER_SCAN 64

/* A wait is logged as it changes, but no more often than this. */
#define LOG_WAIT_MS 1000

/* A round has stalled this long after twice the usual time. */
#define STALL_MS 30000

/* If the run has gone back, devices have yet to score the later rounds' models
 * and to hear of its end. */
static rf_status forget_later_rounds(const rf_hub *hub, rf_error *err)
{
    const rf_service *s = hub->service;
    RF_TRY(rf_journal_rewind(s->folder, RF_SCORES_FILE, s->rounds_done, err));
    RF_TRY(rf_journal_rewind(s->folder, RF_HOLDOUT_FILE, s->rounds_done, err));
    bool heard = false;
    for (size_t i = 0; i < hub->registry->count; i++)
        heard |= hub->registry->devices[i]->left_after > s->rounds_done;
    if (heard)
        RF_TRY(rf_registry_leave(hub->registry, NULL, 0, err));
    return rf_registry_refresh(hub->registry, err);
}

static rf_status open_hub(rf_hub *hub, rf_error *err)
{
    const rf_service *s = hub->service;
    hub->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (hub->wake_fd < 0)
        return rf_fail_errno(err, "make", "an eventfd");
    RF_TRY(rf_worker_create(&hub->compute, hub->wake_fd, err));
    RF_TRY(rf_worker_create(&hub->disk, hub->wake_fd, err));
    RF_TRY(rf_coordinator_create(&hub->coordinator, s->settings, s->rounds_done,
                                 err));
    hub->round = rf_coordinator_round(hub->coordinator);
    hub->standing = rf_coordinator_standing(hub->coordinator);

    rf_hub_take_highlights(hub, &s->archive->highlights);

    RF_TRY(rf_rounds_open_model(hub, err));
    RF_TRY(rf_spool_open(&hub->spool, s->folder, hub->committed,
                         s->settings->wire, err));
    RF_TRY(rf_frozen_open(hub, err));
    RF_TRY(rf_registry_open(&hub->registry, s->folder, err));
    RF_TRY(forget_later_rounds(hub, err));
    RF_TRY(rf_folder_sync(s->folder, err));
    hub->now_ms = rf_clock_ms();
    RF_TRY(rf_tally_recover(hub, err));
    RF_TRY(rf_rounds_recover(hub, err));
    RF_TRY(rf_scores_open(hub, err));
    RF_TRY(rf_history_read(&hub->history, s->folder, err));
    RF_TRY(rf_hub_open_outline(hub, err));
    hub->registry->changed = rf_hub_enrol;
    hub->registry->context = hub;
    hub->needed_ms = rf_clock_ms();

    const rf_access *access = s->access;
    rf_http_options options = {
        &access->listener,
        access->certificate.chain ? &access->certificate : NULL,
        s->limits.connections,
        s->limits.idle_ms,
        rf_routes_handle,
        hub};
    return rf_http_server_create(&hub->http, &options, err);
}

/* The workers go first, as their chores hold requests. */
static void close_hub(rf_hub *hub)
{
    rf_worker_destroy(hub->disk);
    rf_worker_destroy(hub->compute);
    rf_http_server_destroy(hub->http);
    rf_cuts_prune(hub, true);
    rf_plan_destroy(hub->spool.plan);
    rf_model_destroy(hub->committed);
    rf_parcel_destroy(hub->frozen_parcel);
    rf_model_destroy(hub->frozen);
    rf_coordinator_destroy(hub->coordinator);
    rf_registry_close(hub->registry);
    rf_scores_close(hub);
    rf_history_destroy(hub->history);
    rf_last_draw_destroy(hub->last_draw);
    rf_model_destroy(hub->outlined);
    rf_names_clear(&hub->recorded_names);
    free(hub->outline.bytes);
    for (size_t i = 0; i < hub->presence_count; i++)
        json_decref(hub->presences[i].refusal);
    json_decref(hub->metrics.review);
    json_decref(hub->last.review);
    json_decref(hub->metrics.scores);
    json_decref(hub->last.scores);
    free(hub->presences);
    free(hub->uploads);
    free(hub->verdicts);
    if (hub->wake_fd >= 0)
        close(hub->wake_fd);
}

/* Answers the parked requests that can be, and returns how many devices have
 * yet to hear that the run is over. */
static size_t scan_devices(rf_hub *hub)
{
    size_t answers = 0, unheard = 0, scores_owed = 0;
    for (size_t i = 0; i < hub->presence_count; i++) {
        const rf_device *device = hub->registry->devices[i];
        const rf_presence *presence = &hub->presences[i];
        if (presence->poll.request && answers < ANSWERS_PER_SCAN)
            answers += rf_task_offer(hub, device);
        if (presence->fetch.request && answers < ANSWERS_PER_SCAN)
            answers += rf_model_offer(hub, device);
        if (device->revoked || presence->absent)
            continue;
        unheard += device->left_after < hub->standing->last_round;
        scores_owed += rf_scores_owed(hub, device);
    }
    hub->rescan = answers >= ANSWERS_PER_SCAN;
    rf_tally_advance(hub, scores_owed);
    if (scores_owed == 0) {
        rf_scores_save(hub);
        rf_scores_report(hub);
    }
    return unheard;
}

typedef struct {
    uint64_t scanned_ms, logged_ms;
    uint64_t stalled_ms; /* when the round opened whose stall was logged */
    rf_activity logged;
    bool over;
} rhythm;

static void log_stall(const rf_hub *hub, rhythm *r)
{
    const rf_round *round = hub->round;
    if (hub->standing->phase != RF_TRAINING ||
        r->stalled_ms == hub->opened_ms ||
        hub->now_ms - hub->opened_ms < STALL_MS + (uint64_t)(2 * hub->round_ms))
        return;
    r->stalled_ms = hub->opened_ms;
    size_t seat = 0;
    while (seat + 1 < round->count && round->outcomes[seat] != RF_AWAITED)
        seat++;
    RF_LOG(hub, INFO,
           "round %" PRIu64 " still waits for %s%s, until --deadline",
           round->number, round->members[seat].name,
           round->awaited > 1 ? " and others" : "");
}

static void log_wait(const rf_hub *hub, rhythm *r)
{
    if (hub->standing->phase != RF_GATHERING ||
        hub->now_ms - r->logged_ms < LOG_WAIT_MS)
        return;
    rf_activity activity = rf_hub_activity(hub);
    if (strcmp(activity.text, r->logged.text) == 0)
        return;
    RF_LOG(hub, INFO, "%s", activity.text);
    r->logged = activity;
    r->logged_ms = hub->now_ms;
}

static rf_status look_around(rf_hub *hub, rhythm *r, rf_error *err)
{
    const rf_service *s = hub->service;
    r->scanned_ms = hub->now_ms;
    RF_TRY(rf_registry_refresh(hub->registry, err));
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_TICK});
    size_t unheard = scan_devices(hub);
    rf_scores_refresh_report(hub);
    log_wait(hub, r);
    log_stall(hub, r);
    if (hub->standing->phase != RF_FINISHED)
        return s->supervise ? s->supervise(s->observer.context,
                                           hub->standing->needed, err)
                            : RF_OK;

    r->over = !s->stay && hub->tally.state == RF_TALLY_CLOSED &&
              (unheard == 0 || hub->now_ms - hub->needed_ms >= s->grace_ms);
    if (!r->over)
        return RF_OK;
    rf_scores_report(hub);
    if (unheard)
        RF_LOG(hub, WARNING,
               "%zu devices have not heard that the run is over; `refract "
               "serve --resume "
               "--stay` serves them",
               unheard);
    uint64_t last = hub->standing->last_round;
    return s->rounds_done < last || unheard
               ? rf_registry_leave(hub->registry, NULL, last, err)
               : RF_OK;
}

static void run_loop(rf_hub *hub)
{
    rhythm r = {0};
    while (hub->status == RF_OK && !*hub->service->cancel) {
        rf_error err;
        hub->now_ms = rf_clock_ms();
        if (hub->rescan || hub->now_ms - r.scanned_ms >= SCAN_MS)
            rf_hub_check(hub, look_around(hub, &r, &err), &err);
        if (r.over)
            return;
        rf_rounds_advance(hub);
        if (!rf_http_server_turn(hub->http, hub->wake_fd,
                                 hub->rescan ? 0 : SCAN_MS))
            continue;
        eventfd_read(hub->wake_fd, &(eventfd_t){0});
        hub->now_ms = rf_clock_ms();
        rf_worker_collect(hub->disk);
        rf_worker_collect(hub->compute);
    }
}

rf_status rf_serve(const rf_service *service, rf_error *err)
{
    rf_hub *hub = rf_calloc(1, sizeof *hub);
    if (!hub)
        return rf_fail_nomem(err);
    hub->service = service;
    rf_hub_check(hub, open_hub(hub, err), err);
    if (hub->status == RF_OK)
        run_loop(hub);
    if (hub->status == RF_OK && hub->standing->phase != RF_FINISHED)
        rf_hub_check(hub, rf_fail(err, RF_ECANCELLED, "interrupted"), err);
    rf_status st = hub->status;
    *err = hub->err;
    close_hub(hub);
    free(hub);
    return st;
}
