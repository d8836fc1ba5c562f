/* The record of one round: a line of metrics.jsonl. */
#ifndef RF_SERVER_METRICS_H
#define RF_SERVER_METRICS_H

#include "formats/json.h"
#include "nn/evaluate.h"
#include "server/coordinator.h"
#include "server/probes.h"
#include "server/scores.h"

#define RF_METRICS_FILE "metrics.jsonl"
#define RF_SCORES_FILE \
    "evaluations.jsonl"                 /* a served run's, from its devices */
#define RF_HOLDOUT_FILE "holdout.jsonl" /* the same, pooled for each round */

/* Marks the line of RF_HOLDOUT_FILE by which its round is judged. */
#define RF_KEY_CLOSED "closed"

typedef struct {
    uint64_t round;
    size_t clients;    /* whose updates were accepted */
    size_t left_out;   /* the other members */
    double train_loss; /* their mean, by examples; NaN if there is none */
    uint64_t bytes_down, bytes_up;
    uint64_t bytes_dense; /* both ways, had the members trained whole layers */
    double seconds;
    rf_evaluation test, validation,
        holdout; /* of no examples if not evaluated */

    /* Owned: every other score, by its key in the line; or NULL. */
    json_t *scores;

    json_t *review; /* borrowed, as review.h has it; or NULL */
    rf_fault_counts faults;
    double epsilon; /* spent so far, by a private run */

    unsigned probes; /* which of the rest were measured */
    rf_evaluation cut_test, cut_validation; /* of the weakest class's model */
    rf_spectral_summary spectrum;
    double alignment;
} rf_metrics;

/* Hears of a run as it goes. */
typedef struct {
    void *context;

    /* One line, such as why a member's update is left out. */
    rf_log_fn *log;

    /* The engine's model is the end of this round: evaluate it, keep it. */
    rf_status (*commit)(void *context, rf_metrics *metrics, rf_error *err);
} rf_observer;

void rf_observer_log(const rf_observer *observer, rf_log_level level,
                     const char *format, ...) RF_PRINTF(3, 4);

/* Warns of each member that a folded round has left out, clipped hard or set
 * aside, but for those whose outcome is in the set `told`. */
void rf_observer_review(const rf_observer *observer, const rf_round *round,
                        unsigned told);

/* Everything that follows from a folded round and its plan. */
rf_metrics rf_metrics_of(const rf_round *round, const rf_plan *plan,
                         const rf_model *model, rf_wire wire);

/* Adds to its `scores`, behind a prefix such as "test_". Takes them over. */
rf_status rf_metrics_put(rf_metrics *metrics, const char *prefix,
                         json_t *scores, rf_error *err);

/* The same for all that follows from the built-in evaluator's predictions. */
rf_status rf_metrics_put_predictions(rf_metrics *metrics, const char *prefix,
                                     const rf_predictions *p,
                                     const rf_examples *examples,
                                     rf_error *err);

/* Both take NULL for a failure, as json.h does. The second adds only the
 * evaluations to `object`, without any accuracy that is NaN. */
json_t *rf_metrics_json(const rf_metrics *metrics);
json_t *rf_metrics_add_scores(json_t *object, const rf_metrics *metrics);

json_t *rf_faults_json(const rf_fault_counts *counts);

#endif
