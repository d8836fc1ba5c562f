/* Drives the coordinator with devices that come over HTTP. */
#ifndef RF_SERVER_HTTP_SERVE_H
#define RF_SERVER_HTTP_SERVE_H

#include "sampling/fleet.h"
#include "server/access.h"
#include "server/archive.h"
#include "server/engine.h"
#include "server/metrics.h"

#define RF_DEVICES_PER_PAGE 1000 /* of /v1/status */

typedef struct {
    size_t connections, devices;
    uint64_t spool_bytes;
    uint64_t idle_ms; /* see rf_http_options */
} rf_limits;

/* The examples that the model takes, as far as the server knows. */
typedef struct {
    rf_extent input; /* or 0 */
    const rf_strings *classes, *features;
    rf_scaling scaling;
} rf_expectation;

typedef rf_status rf_supervise_fn(void *context, size_t needed, rf_error *err);

typedef struct {
    const rf_settings *settings;
    rf_engine *engine;
    uint64_t rounds_done;
    uint64_t rounds_charged; /* the last that a private run has paid for */
    double epsilon;          /* which it has spent */
    const char *folder;      /* the run's, which the caller has locked */

    const rf_fleet *fleet; /* its keep ratios are the capacity classes */
    rf_expectation expected;
    bool describes_itself; /* the model's metadata hold its architecture */
    const rf_access *access;
    rf_limits limits;

    /* Open, with models/. The observer's `commit` adds each round to it. */
    rf_archive *archive;
    bool waits_for_scores; /* of devices, if they choose the best model */

    uint64_t grace_ms; /* for devices to hear that the run is over */
    bool stay;         /* serve the model from then on, until cancelled */

    /* `commit` runs on a thread of its own, and `log` on either. */
    rf_observer observer;

    /* With the observer's context, on the thread of `commit`, once devices
     * have sent scores. */
    void (*report)(void *context);

    /* If set, it is asked a few times a second, and a failure ends the run.
     * No round can open with fewer devices than `needed`. */
    rf_supervise_fn *supervise;
    const atomic_bool *cancel;
} rf_service;

/* Serves the remaining rounds, beginning with one that an earlier server left
 * open. Being cancelled after the last is no failure. */
rf_status rf_serve(const rf_service *service, rf_error *err);

#endif
