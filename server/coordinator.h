/* The course of a run, as a state machine: an event goes in, and an action
 * comes out. It does no I/O, reads no clock and touches no weights, so the
 * simulator, a server and the tests all drive the same one.
 *
 *   state        left by             with the action
 *   gathering    the last JOIN       DECOMPOSE
 *   decomposing  DECOMPOSED          DISPATCH
 *   training     the last answer,    FOLD
 *                or the deadline
 *   folding      FOLDED              COMMIT
 *   committing   COMMITTED           DECOMPOSE or FINISH
 */
#ifndef RF_SERVER_COORDINATOR_H
#define RF_SERVER_COORDINATOR_H

#include "client/task.h"
#include "server/settings.h"

typedef enum {
    RF_AWAITED,
    RF_ACCEPTED,
    RF_DECLINED, /* it said that it would not answer */
    RF_SILENT,   /* the deadline passed */
    RF_EMPTY,    /* it trained on no examples */
    RF_UNSOUND,  /* its update is not finite */
} rf_outcome;

/* The round in progress. Its arrays are by seat, in the order of the names. */
typedef struct {
    uint64_t number;
    size_t count;
    rf_member *members;
    size_t *clients; /* each member's id, as its JOIN gave it */
    rf_outcome *outcomes;
    double *examples; /* 0 unless the update is accepted */
    double *losses;
    uint64_t deadline_ms; /* UINT64_MAX for none */
} rf_round;

typedef enum {
    RF_EVENT_JOIN,
    RF_EVENT_TICK, /* only time has passed */
    RF_EVENT_DECOMPOSED,
    RF_EVENT_UPDATE,
    RF_EVENT_DECLINE,
    RF_EVENT_FOLDED,
    RF_EVENT_COMMITTED,
} rf_event_kind;

typedef struct {
    rf_event_kind kind;
    uint64_t now_ms;

    /* JOIN. A name that is known keeps its place, with this capacity and id. */
    rf_member member;
    size_t client;

    /* UPDATE and DECLINE. One that is late or repeated changes nothing. */
    uint64_t round;
    size_t seat;
    rf_report report;

    /* FOLDED: by seat, not NULL where the update was left out. */
    const rf_tensor *const *unsound;
} rf_event;

typedef enum {
    RF_ACTION_NONE,
    RF_ACTION_DECOMPOSE, /* make the round's plan */
    RF_ACTION_DISPATCH,  /* give each member its task; TICK at the deadline */
    RF_ACTION_FOLD,      /* measure the updates with examples, and fold them */
    RF_ACTION_COMMIT,    /* make the model and the round's record durable */
    RF_ACTION_FINISH,
} rf_action;

typedef struct rf_coordinator rf_coordinator;

/* It will begin with round `rounds_done` + 1. */
rf_status rf_coordinator_create(rf_coordinator **out,
                                const rf_settings *settings,
                                uint64_t rounds_done, rf_error *err);
void rf_coordinator_destroy(rf_coordinator *coordinator);

/* An event that fails changes nothing. */
rf_status rf_coordinator_step(rf_action *out, rf_coordinator *coordinator,
                              const rf_event *event, rf_error *err);

/* Valid for the coordinator's life; it changes with each step. */
const rf_round *rf_coordinator_round(const rf_coordinator *coordinator);

#endif
