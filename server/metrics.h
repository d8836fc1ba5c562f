/* The record of one round: a line of metrics.jsonl. */
#ifndef RF_SERVER_METRICS_H
#define RF_SERVER_METRICS_H

#include "formats/json.h"
#include "nn/evaluate.h"
#include "server/coordinator.h"

typedef struct {
    uint64_t round;
    size_t clients;    /* whose updates were accepted */
    size_t left_out;   /* the other members */
    double train_loss; /* their mean, by examples; NaN if there is none */
    uint64_t bytes_down, bytes_up;
    double seconds;
    rf_evaluation test, validation; /* of no examples if not evaluated */
} rf_metrics;

/* Everything that follows from a folded round and its plan. */
rf_metrics rf_metrics_of(const rf_round *round, const rf_plan *plan,
                         const rf_model *model);

/* Both take NULL for a failure, as json.h does. The second adds only the
 * evaluations to `object`. */
json_t *rf_metrics_json(const rf_metrics *metrics);
json_t *rf_metrics_add_scores(json_t *object, const rf_metrics *metrics);

#endif
