/* The state of a running server, which the files of this folder share.
 *
 * One thread, the loop, owns all of it and answers every request. Slow work
 * goes to two workers: `compute` decomposes, folds, commits and cuts models,
 * and `disk` syncs joins and checks updates. The loop reads the model and the
 * plan only while a round is in training, and `compute` changes them only when
 * it is not and no update is being checked. So nothing here needs a lock. */
#ifndef RF_SERVER_HTTP_HUB_H
#define RF_SERVER_HTTP_HUB_H

#include "server/archive.h"
#include "server/holdout.h"
#include "server/http/serve.h"
#include "server/pages/history.h"
#include "server/review.h"
#include "server/spool.h"
#include "server/worker.h"
#include "transport/http_server.h"

#define RF_NO_SEAT SIZE_MAX

/* A parked request, which is answered one way or another by `until_ms`. */
typedef struct {
    rf_request *request; /* or NULL */
    uint64_t until_ms;
} rf_wait;

/* AUC, macro F1, balanced accuracy, and the baseline of the accuracy. */
#define RF_SHOWN_SCORES 4

typedef struct {
    uint64_t round; /* 0 for none */
    rf_report report;
    bool counted;                  /* it came with counts by class, */
    double shown[RF_SHOWN_SCORES]; /* from which these follow */
} rf_device_score;

/* A slow device's score is pooled until so many later rounds have any. */
#define RF_POOLED_ROUNDS 4

typedef struct {
    uint64_t round;
    rf_holdout *holdout; /* or NULL */
    bool unseen,
        unsaved; /* it has changed since the history or the file had it */
} rf_pooled_round;

/* What is known of a device besides the registry's record. */
typedef struct {
    rf_wait poll, fetch;
    uint64_t fetch_round; /* 0 for the best */
    size_t seat;          /* in the round that is in training */
    uint64_t downloads;   /* only the newest goes on */
    uint64_t seen_ms;     /* 0 if not by this process */
    bool absent;          /* it left or missed a deadline, and is not back */
    bool absence_recorded;
    uint64_t records, records_round; /* that it has caused, and since when */
    rf_device_score score;
    json_t *refusal; /* its latest, with the round; or NULL */
} rf_presence;

/* A seat's update as it arrives. */
typedef struct {
    uint64_t length;  /* 0 until a PUT gives it */
    uint64_t stored;  /* the last frame counts only once the whole is checked */
    uint64_t uploads; /* only the newest goes on */
    enum { RF_ARRIVING, RF_CHECKING, RF_KEPT } state;
} rf_upload;

/* The rewriting of the run's report, for scores that came after a commit. */
typedef struct {
    rf_chore chore;
    bool due, running;
    uint64_t ended_ms;
} rf_report_job;

/* The wait for devices' scores of the evaluated round; see tally.c. */
typedef struct {
    enum { RF_TALLY_CLOSED, RF_TALLY_OPEN, RF_TALLY_CLOSING } state;
    uint64_t opened_ms, heard_ms;
    size_t scores; /* that have come */

    /* While it is closing. */
    json_t *record;
    rf_chore chore;
    rf_highlights outcome;
} rf_tally;

typedef struct rf_cut rf_cut;
typedef struct rf_last_draw rf_last_draw;

typedef struct {
    const rf_service *service;
    uint64_t now_ms;
    rf_status status; /* the first failure, which ends the run */
    rf_error err;

    rf_http_server *http;
    int wake_fd;
    rf_worker *compute, *disk;

    rf_registry *registry;
    rf_presence *presences; /* by device */
    size_t presence_count, joining;
    rf_journal *scores;
    rf_pooled_round pooled[RF_POOLED_ROUNDS];
    rf_tally tally;
    json_t *recalled; /* an earlier process's pool of the evaluated round */
    uint64_t pooled_before;  /* the last round that an earlier process saved */
    uint64_t reported_round; /* whose scores were last logged */
    rf_report_job report;
    bool rescan; /* a parked request may have its answer now */

    rf_coordinator *coordinator;
    const rf_round *round;
    const rf_standing *standing;
    rf_action next; /* yet to be started */

    rf_model *committed; /* the spool's model, whose values stay in its file */
    rf_model *outlined;  /* its shapes and metadata, for the loop alone */
    rf_packed outline;
    rf_names recorded_names; /* those that the model had at the start */
    rf_names learnt_names;   /* the registry's, lent to `compute` */
    rf_spool spool;
    rf_model *frozen; /* those tensors alone, in the file that this process
                         began with */
    rf_parcel *frozen_parcel; /* both NULL if there are none */
    rf_upload *uploads;       /* by seat */
    rf_verdict *verdicts;
    size_t checking;

    uint64_t opened_ms;
    rf_chore chore;               /* the round's one at a time */
    rf_metrics metrics;           /* this and `last` own their reviews */
    bool warned[RF_KEEP_ALL + 1]; /* of a class of one */
    bool warned_of_examples;

    /* The archive is `compute`'s, so each chore leaves a copy for the loop. */
    rf_highlights highlights, after_commit;
    rf_cut *cuts;

    rf_metrics last;    /* of the last round that this process committed */
    uint64_t needed_ms; /* when a device last had a use for the server */
    uint64_t bytes_sent, bytes_received, updates_refused, rounds_retried;
    uint64_t refusals[RF_REFUSAL_REASONS];
    rf_fault_counts faults;

    rf_history *history;
    rf_last_draw *last_draw; /* or NULL */
    double round_ms;         /* a moving mean of this process's rounds, or 0 */
} rf_hub;

/* ---- hub.c --------------------------------------------------------------- */

#define RF_LOG(hub, level, ...) \
    rf_observer_log(&(hub)->service->observer, RF_LOG_##level, __VA_ARGS__)

static inline double rf_hub_epsilon(const rf_hub *hub)
{
    return hub->last.round ? hub->last.epsilon : hub->service->epsilon;
}

/* Ends the run, unless `st` is RF_OK. */
void rf_hub_check(rf_hub *hub, rf_status st, const rf_error *err);

/* Gives the coordinator an event, as of now. */
void rf_hub_tell(rf_hub *hub, rf_event event);

/* Tells it that this seat of the open round will give no update. */
void rf_hub_decline(rf_hub *hub, size_t seat, const char *why);

/* Whether the round in training is the one whose ids begin with `first_id`. */
bool rf_hub_is_training(const rf_hub *hub, uint64_t first_id);

/* The device's seat if its update is awaited, and otherwise RF_NO_SEAT. */
size_t rf_hub_awaited_seat(const rf_hub *hub, const rf_device *device);

/* Brings the coordinator up to date with a device's record. Here and in
 * rf_routes_handle, the context is the hub. */
rf_status rf_hub_enrol(const rf_device *device, void *context, rf_error *err);

/* An absent device is not picked or waited for. The registry keeps that for the
 * next server. */
void rf_hub_set_absent(rf_hub *hub, const rf_device *device, bool absent);

/* Stops waiting for the update of a device that is revoked or absent. */
void rf_hub_dismiss(rf_hub *hub, const rf_device *device);

/* Counts a line that the device would add to the registry and the log. False
 * once it has added so many in one round that it must not add more. */
bool rf_hub_may_record(rf_hub *hub, const rf_device *device);

void rf_hub_park(const rf_hub *hub, rf_wait *wait, rf_request *request,
                 size_t device);
void rf_refuse_revoked(rf_request *request, const rf_device *device);
void rf_answer_message(rf_request *request, const ProtobufCMessage *message);

/* These take their body over; NULL means that memory ran out. */
void rf_answer_text(rf_request *request, const char *type, char *text);
void rf_answer_json(rf_request *request, json_t *value);

/* ---- outline.c ----------------------------------------------------------- */

/* Once the model and the registry are open. */
rf_status rf_hub_open_outline(rf_hub *hub, rf_error *err);

/* Whether the Join's names are the run's, as far as both have any. */
bool rf_hub_names_agree(const rf_hub *hub, const Rf__Pb__Join *join);

/* Durably takes those of the Join's names that the run lacks. */
rf_status rf_hub_learn_names(rf_hub *hub, const Rf__Pb__Join *join,
                             rf_error *err);

/* On `compute`: puts `learnt_names` in the model that is to be committed. */
rf_status rf_hub_record_names(rf_hub *hub, rf_error *err);

/* ---- rounds.c ------------------------------------------------------------ */

/* Shards are made from the last checkpoint, and never from the engine's model:
 * that may be on other ranks, and a restart then changes no byte of them. */
rf_status rf_rounds_open_model(rf_hub *hub, rf_error *err);

rf_status rf_rounds_recover(rf_hub *hub, rf_error *err);

/* The round in training has just ended, with this action. */
void rf_rounds_close(rf_hub *hub, rf_action action);

/* Starts whatever the coordinator has asked for, if it can be started. */
void rf_rounds_advance(rf_hub *hub);

/* ---- routes.c, and a file for each route --------------------------------- */

typedef enum {
    RF_BY_ANYONE = 1 << 0,
    RF_BY_JOIN_TOKEN = 1 << 1,
    RF_BY_INVITATION = 1 << 2,
    RF_BY_DEVICE = 1 << 3,
    RF_BY_OPERATOR = 1 << 4,
} rf_bearer;

typedef struct {
    rf_hub *hub;
    rf_request *request;
    rf_bearer bearer;
    rf_digest token;
    const rf_device *device; /* with RF_BY_DEVICE */
    size_t seat; /* of the task in the path, which is this device's */
} rf_call;

void rf_routes_handle(rf_request *request, void *context);

/* Gives `then` the call again, with its body as a message of that type. */
typedef void rf_message_fn(const rf_call *call, const void *message);
void rf_call_expect(const rf_call *call, const ProtobufCMessageDescriptor *type,
                    size_t limit, rf_message_fn *then);

typedef void rf_route_fn(const rf_call *call);
rf_route_fn rf_route_join, rf_route_task, rf_route_shard, rf_route_model,
    rf_route_frozen, rf_route_update_head, rf_route_update_put, rf_route_status,
    rf_route_metrics, rf_route_devices, rf_route_spectrum, rf_route_history,
    rf_route_scores, rf_route_page;

/* Of a private run, only the operator may learn what the noise does not cover:
 * who is in a round, how many, and how they did. */
static inline bool rf_call_is_blinkered(const rf_call *call)
{
    return call->bearer != RF_BY_OPERATOR &&
           rf_settings_private(call->hub->service->settings);
}

/* Each answers a device's parked request if it can, or if its time is up, and
 * returns whether it did. */
bool rf_task_offer(rf_hub *hub, const rf_device *device);
bool rf_model_offer(rf_hub *hub, const rf_device *device);

/* Once the spool is open, and before any parcel is made. */
rf_status rf_frozen_open(rf_hub *hub, rf_error *err);

/* Frees the cuts that no device may ask for any more, or else all. */
void rf_cuts_prune(rf_hub *hub, bool all);

/* What the run is doing or waiting for, in a few words. */
typedef struct {
    char text[128];
} rf_activity;
rf_activity rf_hub_activity(const rf_hub *hub);

/* At most RF_DEVICES_PER_PAGE, in the order of their joining; or NULL. */
json_t *rf_devices_json(const rf_hub *hub, size_t first);

/* Takes the spectra out of the plan that has just been drawn, to show them. */
rf_status rf_last_draw_take(rf_hub *hub, rf_error *err);
void rf_last_draw_destroy(rf_last_draw *draw);

/* ---- scores.c ------------------------------------------------------------ */

rf_status rf_scores_open(rf_hub *hub, rf_error *err);
void rf_scores_close(rf_hub *hub);
bool rf_scores_owed(const rf_hub *hub, const rf_device *device);
void rf_scores_take(rf_hub *hub, const rf_device *device, rf_device_score score,
                    const rf_score_sums *sums);

/* The first brings the history up to date with the pooled scores, and the
 * second RF_HOLDOUT_FILE as well. */
void rf_scores_publish(rf_hub *hub);
void rf_scores_save(rf_hub *hub);

/* The evaluated round's line for that file, which the caller is to append; or
 * NULL without memory. Any thread may append one, which takes it over. */
json_t *rf_scores_take_pooled(rf_hub *hub);
rf_status rf_scores_append(const rf_hub *hub, json_t *record, bool durable,
                           rf_error *err);

/* A class's scores of the latest round that any of it has evaluated, by
 * examples. The accuracy is of those that have one, or else NaN. */
typedef struct {
    rf_device_score score;
    size_t devices, scorers;
} rf_class_summary;
rf_class_summary rf_scores_of_class(const rf_hub *hub, rf_keep keep);

json_t *rf_score_json(const rf_device_score *score); /* null for none */

/* Logs the evaluated round's scores by class, once. */
void rf_scores_report(rf_hub *hub);

/* Starts that job, if it is due and has not just run. */
void rf_scores_refresh_report(rf_hub *hub);

/* ---- tally.c ------------------------------------------------------------- */

/* Stops the run if they show that its patience is at an end. */
void rf_hub_take_highlights(rf_hub *hub, const rf_highlights *highlights);

/* Opens it if the evaluated round is still to be judged. The second is for a
 * server that starts, before it reads the files of scores. */
void rf_tally_open(rf_hub *hub);
rf_status rf_tally_recover(rf_hub *hub, rf_error *err);

/* Closes it if it is open. The second does so only if the time has come, with
 * `owed` the number of present devices that have yet to score. */
void rf_tally_close(rf_hub *hub);
void rf_tally_advance(rf_hub *hub, size_t owed);

#endif
