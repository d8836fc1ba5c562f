/* A thread that does slow work, one chore after another, for an event loop. */
#ifndef RF_SERVER_WORKER_H
#define RF_SERVER_WORKER_H

#include <sys/queue.h>

#include "core/error.h"

/* It belongs to whoever posts it, and stays put until `done` is called. */
typedef struct rf_chore rf_chore;
struct rf_chore {
    rf_status (*work)(void *context,
                      rf_error *err); /* on the worker's thread */
    void (*done)(void *context, rf_status st,
                 const rf_error *err); /* on the loop's */
    void *context;

    rf_status status; /* private from here on */
    rf_error err;
    STAILQ_ENTRY(rf_chore) link;
};

typedef struct rf_worker rf_worker;

/* It adds to the eventfd `wake_fd` whenever it finishes a chore. */
rf_status rf_worker_create(rf_worker **out, int wake_fd, rf_error *err);

/* Waits for the chore in hand; the others are done with RF_ECANCELLED. */
void rf_worker_destroy(rf_worker *worker);

void rf_worker_post(rf_worker *worker, rf_chore *chore);

/* Calls `done` for each chore that is finished. */
void rf_worker_collect(rf_worker *worker);

#endif
