/* The course of a run, as a state machine: an event goes in, and an action
 * comes out. It does no I/O, reads no clock and touches no weights, so the
 * simulator, a server and the tests all drive the same one. Only a private
 * run's choice of members does not follow from the events.
 *
 *   phase        left by                       with the action
 *   gathering    enough clients being present
 *   pausing      the time for the next round   DECOMPOSE
 *   decomposing  DECOMPOSED                    DISPATCH
 *   training     enough answers, or the        FOLD, or without a quorum
 *                deadline                      ABANDON, and back to gathering
 *   folding      FOLDED                        COMMIT
 *   committing   COMMITTED                     as when gathering, or FINISH
 *   scoring      SCORED                        the same
 */
#ifndef RF_SERVER_COORDINATOR_H
#define RF_SERVER_COORDINATOR_H

#include "aggregation/guard.h"
#include "client/task.h"
#include "server/roster.h"
#include "server/settings.h"

typedef enum {
    RF_AWAITED,
    RF_ACCEPTED,
    RF_DECLINED, /* it said that it would not answer */
    RF_SILENT,   /* the deadline passed */
    RF_EMPTY,    /* it trained on no examples */
    RF_UNSOUND,  /* its update is not finite */
    RF_SURPLUS,  /* its class had enough updates without it */
} rf_outcome;

typedef enum {
    RF_GATHERING,
    RF_PAUSING,
    RF_DECOMPOSING,
    RF_TRAINING,
    RF_FOLDING,
    RF_COMMITTING,
    RF_SCORING,
    RF_FINISHED
} rf_phase;

extern const char *const rf_phase_names[]; /* ends with NULL */

/* So many in a row set a client aside. */
#define RF_STRIKES 3

/* What else is known of a member. */
typedef struct {
    char *why; /* it declined, or its last upload was refused; or NULL */

    /* Once the round is folded. */
    rf_verdict verdict;
    rf_mark mark;
    bool cleared; /* it had strikes until now */
} rf_case;

/* The round in progress, or else the last. Its arrays are by seat, in the order
 * of the names. */
typedef struct {
    uint64_t number, attempt; /* from 1, and from 0 */
    size_t count;
    rf_member *members;
    size_t *clients; /* each member's id, as its JOIN gave it */
    bool *spare;     /* it was added by over-selection */
    rf_outcome *outcomes;
    double *examples; /* 0 unless the update is accepted */
    double *losses;
    rf_case *cases;
    uint64_t deadline_ms; /* UINT64_MAX for none */
    size_t awaited, accepted;
    double rate_factor; /* if its losses have decided that of the run; or 0 */
    rf_census census;   /* once it is folded, if the run takes one */
} rf_round;

typedef struct {
    rf_phase phase;
    uint64_t rounds_done;
    uint64_t last_round;    /* that of the settings, unless it stops early */
    size_t present, needed; /* clients, and how many the next round waits for */
    uint64_t next_ms;       /* the next round starts no sooner */
} rf_standing;

typedef enum {
    RF_EVENT_JOIN,  /* a client is present; only a later event starts a round */
    RF_EVENT_LEAVE, /* it is absent, as is one that has missed a deadline */
    RF_EVENT_REVOKE, /* it is absent, and no round is to wait for its return */
    RF_EVENT_TICK,   /* only time has passed */
    RF_EVENT_DECOMPOSED,
    RF_EVENT_UPDATE,
    RF_EVENT_DECLINE,
    RF_EVENT_MALFORMED, /* an upload is refused, and may be sent again */
    RF_EVENT_FOLDED,
    RF_EVENT_COMMITTED,
    RF_EVENT_AWAIT_SCORES, /* until SCORED, no round opens and no run ends */
    RF_EVENT_SCORED,
    RF_EVENT_STOP, /* no further round opens */
} rf_event_kind;

typedef struct {
    rf_event_kind kind;
    uint64_t now_ms;

    /* JOIN, LEAVE and REVOKE. A name that is known keeps its place, with this
     * capacity and id. */
    rf_member member;
    size_t client;

    /* UPDATE, DECLINE and MALFORMED. One that is late or repeated changes
     * nothing. */
    uint64_t round;
    size_t seat;
    rf_report report;
    const char *why; /* of the last two; or NULL */

    const rf_verdict *verdicts; /* FOLDED: by seat */
} rf_event;

typedef enum {
    RF_ACTION_NONE,
    RF_ACTION_DECOMPOSE, /* make the round's plan */
    RF_ACTION_DISPATCH,  /* give each member its task; TICK at the deadline */
    RF_ACTION_FOLD,      /* measure the updates with examples, and fold them */
    RF_ACTION_ABANDON,   /* drop the round's plan and updates */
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

/* For a server that starts again. The first puts off the next round. The second
 * reopens the next, with the number, attempt, members, clients and spares that
 * it had, and then waits for DECOMPOSED. */
void rf_coordinator_postpone(rf_coordinator *coordinator, uint64_t until_ms);
rf_status rf_coordinator_restore(rf_coordinator *coordinator,
                                 const rf_round *saved, uint64_t now_ms,
                                 rf_error *err);

/* Of a client that has joined; any other has a clean one, and takes none. */
rf_mark rf_coordinator_mark_of(const rf_coordinator *coordinator,
                               const char *name);
void rf_coordinator_mark(rf_coordinator *coordinator, const char *name,
                         rf_mark mark);

/* What an earlier round has decided, as rf_round has it. */
void rf_coordinator_set_rate_factor(rf_coordinator *coordinator, double factor);
void rf_coordinator_set_census(rf_coordinator *coordinator, rf_census census);

/* Valid for the coordinator's life; they change with each step. */
const rf_settings *rf_coordinator_settings(const rf_coordinator *coordinator);
const rf_standing *rf_coordinator_standing(const rf_coordinator *coordinator);
const rf_round *rf_coordinator_round(const rf_coordinator *coordinator);

#endif
