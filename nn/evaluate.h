/* Scores a model or a shard on labelled examples. */
#ifndef RF_NN_EVALUATE_H
#define RF_NN_EVALUATE_H

#include <stdatomic.h>

#include "core/checksum.h"
#include "core/pool.h"
#include "nn/network.h"
#include "nn/pass.h"
#include "nn/weights.h"

typedef struct {
    double loss, accuracy; /* means over the examples, and a text's positions */
    size_t examples;
} rf_evaluation;

/* The result is the same at any thread count. `cancel` may be NULL. */
rf_status rf_evaluate(rf_evaluation *out, const rf_network *network,
                      const rf_model *model, const rf_examples *examples,
                      rf_pool *pool, const atomic_bool *cancel, rf_error *err);

/* ---- In parts, for callers that share the work --------------------------- */

/* Examples that are scored together; a multiple of any micro-batch that a graph
 * suggests. */
#define RF_CHUNK ((size_t)2 * RF_MAX_AUTO_MICRO_BATCH)

typedef struct {
    const rf_network *network;
    const rf_model *model;
    rf_examples examples; /* this caller's, which may be none */
    rf_pool *pool;
    const atomic_bool *cancel;

    /* Unless 0, a power of two in place of the graph's own. Memory is then
     * short, so a model of several stages takes one chunk for each thread. */
    size_t micro_batch;

    /* As rf_weights_fetch takes them. Callers that give the same `most_chunks`
     * and `most_threads`, no fewer than their own, make the same calls in the
     * same order. */
    rf_supply_fn *supply;
    void *context;
    size_t most_chunks, most_threads;

    /* Unless its scheme is off, products are checked, and `faults` added to. */
    rf_fault_policy policy;
    rf_fault_counts *faults;

    /* Filled in, unless NULL. rf_score_all allocates them, and leaves none if
     * the loss is not finite; the caller clears them whatever the outcome. */
    rf_predictions *predictions;
} rf_scoring;

/* Adds to one score for each chunk of the examples. */
rf_status rf_score_chunks(rf_score *scores, const rf_scoring *scoring,
                          rf_error *err);

/* The same, summed, for a caller that has all the examples. After a fault
 * that persists it packs the weights anew, and starts again once. */
rf_status rf_score_all(rf_evaluation *out, rf_scoring scoring, rf_error *err);

/* Makes room for the predictions of so many examples. */
rf_status rf_predictions_prepare(rf_predictions *p, const rf_network *network,
                                 size_t examples, rf_error *err);

/* How many predictions the network makes for each example. */
size_t rf_predictions_length(const rf_network *network);

/* What one thread's scoring allocates. */
rf_status rf_scoring_bytes(size_t *out, const rf_scoring *scoring,
                           rf_error *err);

rf_evaluation rf_scores_sum(const rf_score *scores, size_t examples);

#endif
