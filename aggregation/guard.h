/* The defence against bad updates: each is clipped to a multiple of the norm
 * that is typical of its class. docs/guard.md has the reasons. */
#ifndef RF_AGGREGATION_GUARD_H
#define RF_AGGREGATION_GUARD_H

#include "core/keep.h"
#include "core/tensor.h"

/* Statistics move on a scale of their own, in which a change of the weights
 * could hide, so each part has its own norm. */
enum { RF_OF_WEIGHTS, RF_OF_BUFFERS, RF_PARTS };

/* What has been found of one update. */
typedef struct {
    const rf_tensor *unsound; /* one that is not finite, or would overflow */
    double norms[RF_PARTS];
    double excess; /* how many times its bound it is; it is clipped if over 1 */
    bool struck;   /* it counts against its device */
} rf_verdict;

static inline double rf_verdict_scale(const rf_verdict *verdict)
{
    return verdict->excess > 1 ? 1 / verdict->excess : 1;
}

/* By class, the typical norms of the rounds so far, at a pace of 1; 0 where
 * there is none yet. They are floats, which JSON gives back exactly. */
typedef struct {
    float typical[RF_KEEP_ALL + 1][RF_PARTS];
} rf_guard;

typedef struct {
    double multiple;
    double pace; /* the schedule's factor, which norms follow */
    size_t count;
    const rf_keep *keeps;
    const double *examples; /* 0 where there is no sound update */
} rf_lineup;

/* From the verdicts' norms, sets the rest. */
rf_status rf_guard_judge(rf_verdict *verdicts, rf_guard *guard,
                         const rf_lineup *lineup, rf_error *err);

#endif
