/* Drives the coordinator with clients that the engine trains. */
#ifndef RF_SERVER_SIMULATOR_H
#define RF_SERVER_SIMULATOR_H

#include "server/archive.h"
#include "server/engine.h"

/* A run stops after this many rounds in a row without a usable update. */
#define RF_MAX_BARREN_ROUNDS 10

typedef struct {
    const rf_settings *settings;
    rf_engine *engine;
    uint64_t rounds_done;
    const char *folder;        /* which has their metrics; or NULL */
    const rf_archive *archive; /* says when to stop early; or NULL */

    const rf_member *members; /* (settings->clients), with distinct names */
    rf_train_fn *train;
    void *contexts; /* an array, with one for each member */
    size_t context_size;

    bool aligns; /* measure RF_PROBE_ALIGNMENT in the rounds that are scored */
    rf_observer observer;

} rf_simulation;

/* Runs the remaining rounds. A round that is cancelled or fails is not
 * committed, and may leave the engine's model undefined. */
rf_status rf_simulate(const rf_simulation *simulation, rf_error *err);

#endif
