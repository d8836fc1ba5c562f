/* What the files of this folder share: one rank's side of an engine.
 *
 * Each call of the engine is an order. The leader announces it, and then every
 * rank runs the same function. Only the leader has the call's arguments, so
 * that function carries what the others need. It may return at any failure: the
 * job is then broken, which frees whoever waits for it. */
#ifndef RF_SERVER_ENGINE_RANK_H
#define RF_SERVER_ENGINE_RANK_H

#include "server/engine.h"
#include "server/engine/carry.h"
#include "server/engine/shelf.h"

typedef struct rf_dealing rf_dealing;

/* From the draw or the delivery to the fold. */
typedef struct {
    rf_settings settings;
    uint64_t number;
    rf_member *members; /* only if it was drawn here */
    rf_strings names;

    rf_plan
        *plan; /* the caller's on the leader; factors only with their owner */
    rf_dealing *dealing; /* until every factor is made */
    rf_shelf *shelf;
    rf_updates updates; /* of the tensors that this rank owns */
} rf_engine_round;

typedef struct {
    rf_engine engine;
    rf_depot depot; /* of the leader's model: the other ranks */
    void *block;    /* (RF_BLOCK_BYTES) with more than one rank */
    rf_engine_round round;
} rf_rank;

static inline bool rf_rank_leads(const rf_rank *r)
{
    return r->engine.post.ranks->rank == RF_LEADER;
}

static inline rf_route rf_rank_route(const rf_rank *r, size_t from, size_t to)
{
    return (rf_route){r->engine.post.ranks, from, to};
}

void rf_rank_end_round(rf_rank *r);

/* `call` holds the leader's arguments, and is NULL on the other ranks. */
typedef rf_status rf_order_fn(rf_rank *r, void *call, rf_error *err);
rf_order_fn rf_obey_spectra, rf_obey_draw, rf_obey_reach, rf_obey_deliver,
    rf_obey_train, rf_obey_judge, rf_obey_fold, rf_obey_evaluate,
    rf_obey_faults;

rf_status rf_engine_order(rf_engine *engine, rf_order_fn *obey, void *call,
                          rf_error *err);

/* Makes all the factors that are still to be made, and leaves them with their
 * owners. */
rf_status rf_rank_make_factors(rf_rank *r, rf_error *err);
void rf_dealing_destroy(rf_dealing *dealing, const rf_backend *backend);

/* Gives this rank a shelf for the updates of the tensors that it owns. */
rf_status rf_rank_open_shelf(rf_rank *r, rf_error *err);

/* This rank's part of the round's updates. */
rf_aggregation rf_rank_aggregation(const rf_rank *r);

/* Every rank's copy of the leader's value for each seat; to be freed whatever
 * happens. */
rf_status rf_rank_share(double **out, const rf_rank *r, const double *values,
                        rf_error *err);

/* Takes a seat's update from rank `from`, which reads it from `source`, to the
 * shelves of the other owners. */
rf_status rf_rank_route_update(rf_rank *r, size_t seat, size_t from,
                               const rf_updates *source, rf_error *err);

#endif
