/* The defence against bad updates. An update that the recipe can have made
 * always passes whole. Others are clipped: to that length if most of the round
 * follows the recipe, and to a multiple of their class's typical norm if such a
 * size has never been usual. A claim of examples buys only a bounded weight.
 * docs/guard.md has the reasons. */
#ifndef RF_AGGREGATION_GUARD_H
#define RF_AGGREGATION_GUARD_H

#include "core/keep.h"
#include "core/tensor.h"

#define RF_DEFAULT_GUARD 3

/* Statistics move on a scale of their own, in which a change of the weights
 * could hide, so each part has its own norm. */
enum { RF_OF_WEIGHTS, RF_OF_BUFFERS, RF_PARTS };

/* What has been found of one update. */
typedef struct {
    const rf_tensor *unsound; /* one that is not finite, or would overflow */
    double norms[RF_PARTS];   /* of its change to the layers */
    double distance; /* that its trained values have moved, factors as such */

    /* How many times its bound it is; it is clipped if over 1. The second
     * clips the buffers alone. */
    double excess, buffer_excess;
    double weight_cap; /* in examples, if under those that it claims; else 0 */
    bool struck;       /* it counts against its device */
} rf_verdict;

static inline double rf_verdict_scale(const rf_verdict *verdict)
{
    return verdict->excess > 1 ? 1 / verdict->excess : 1;
}

static inline double rf_verdict_buffer_scale(const rf_verdict *verdict)
{
    return verdict->buffer_excess > 1 &&
                   verdict->buffer_excess > verdict->excess
               ? 1 / verdict->buffer_excess
               : rf_verdict_scale(verdict);
}

/* By class, the typical norms of the last round and the largest of any; 0 where
 * there is none yet. Those of the weights are at a pace of 1. They are floats,
 * which JSON gives back exactly. */
typedef struct {
    float typical[RF_KEEP_ALL + 1][RF_PARTS];
    float peak[RF_KEEP_ALL + 1][RF_PARTS];
} rf_guard;

void rf_guard_record(rf_guard *guard, rf_keep keep, size_t part, float typical);

/* Local training, as far as it limits how far a client's values can move. */
typedef struct {
    double longest_step; /* the rate times the gradient clip; 0 for no limit */
    double momentum;
    size_t epochs, batch;
} rf_sgd_limits;

/* The furthest that such training on so many examples goes; 0 if unknown. */
double rf_sgd_reach(const rf_sgd_limits *sgd, double examples);

typedef struct {
    double multiple;
    double pace; /* the schedule's factor, which the weights' norms follow */
    size_t count;
    const rf_keep *keeps;
    const double *examples; /* as claimed; 0 where there is no sound update */
    rf_sgd_limits sgd;
} rf_lineup;

/* From the verdicts' norms and distances, sets the rest. */
rf_status rf_guard_judge(rf_verdict *verdicts, rf_guard *guard,
                         const rf_lineup *lineup, rf_error *err);

#endif
