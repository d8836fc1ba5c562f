/* What a classifier answered for some examples, beside the right answers. They
 * stay in the process that made them; core/metrics.h has what may leave it. */
#ifndef RF_CORE_PREDICTIONS_H
#define RF_CORE_PREDICTIONS_H

#include "core/error.h"

#define RF_MAX_SCORED_CLASSES ((size_t)UINT16_MAX + 1)

/* Past so many probabilities none are kept, and there is no AUC. */
#define RF_MAX_PROBABILITIES ((size_t)1 << 25)

/* Start it zeroed. */
typedef struct {
    size_t classes, count, capacity;
    size_t length; /* predictions for each example: a text's positions, or 1 */
    uint16_t *labels, *guesses; /* (count) */
    float *probabilities;       /* (count, classes), or NULL */
    double *losses;             /* (count / length), or NULL */
} rf_predictions;

/* Makes room for the caller to fill in everything. A text gets no
 * probabilities. Clear it whatever the outcome. */
rf_status rf_predictions_allocate(rf_predictions *p, size_t examples,
                                  size_t length, size_t classes, rf_error *err);
size_t rf_predictions_bytes(size_t examples, size_t length, size_t classes);

/* The same memory, from example `first` on. */
rf_predictions rf_predictions_from(const rf_predictions *p, size_t first);

/* Checks and copies a batch, as rf_task_add_predictions takes it. */
rf_status rf_predictions_append(rf_predictions *p, size_t count, size_t classes,
                                const uint32_t *labels, const uint32_t *guesses,
                                const float *probabilities, rf_error *err);

void rf_predictions_clear(rf_predictions *p);

#endif
