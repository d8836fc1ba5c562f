/* Which round's model is the best, and whether the run should stop for want of
 * a better one. Both follow from the rounds' records alone, so reading those
 * again after a restart gives the same answers. */
#ifndef RF_SERVER_BEST_H
#define RF_SERVER_BEST_H

#include "server/metrics.h"

/* The examples that may choose a model. The test set never does. */
typedef enum {
    RF_NO_SET,
    RF_VALIDATION_SET,
    RF_CUT_VALIDATION_SET, /* the same, for the weakest class's cut */
    RF_HOLDOUT_SET
} rf_choosing_set;

typedef struct {
    rf_choosing_set set;
    char score[RF_MAX_SCORE_NAME + 1];
    bool lowest;     /* is the best, and not the highest */
    size_t patience; /* evaluations without a better score; 0 for no limit */
} rf_criterion;

/* Reads [min:|max:][validation_|cut_validation_|holdout_]NAME. If it names no
 * set, that is RF_NO_SET. A name that is not built in must be one that the
 * user's code could give a score. */
rf_status rf_criterion_parse(rf_criterion *out, const char *text,
                             rf_error *err);

extern const char *const rf_builtin_scores[]; /* ends with NULL */

/* The key of one of the set's scores in a record, such as validation_loss. */
typedef struct {
    char text[2 * RF_MAX_SCORE_NAME];
} rf_score_key;
rf_score_key rf_criterion_key(const rf_criterion *criterion, const char *score);

/* Start it zeroed. A merit is a score with the sign that makes more better. */
typedef struct {
    uint64_t round;  /* the best that is still kept; 0 if none has a score */
    double merit;    /* its own, */
    double accuracy; /* and its accuracy on the same examples, or NaN */

    uint64_t judged; /* the last round that was considered */
    uint64_t leader; /* the first that reached the highest merit, kept or not */
    double highest;
    size_t stale; /* evaluations since the leader's */
} rf_best;

/* Takes a record, if it is of a later round than the last and has the set's
 * scores or is closed. Only a round whose model is `kept` can become the best.
 * A tie does, but it is no better, and so counts against the patience. */
void rf_best_consider(rf_best *best, const rf_criterion *criterion,
                      const json_t *record, bool kept);

static inline bool rf_best_is_final(const rf_best *best,
                                    const rf_criterion *criterion)
{
    return criterion->patience && best->stale >= criterion->patience;
}

/* The scores that a run's folder records for a round, of every set. */
rf_status rf_best_read_scores(json_t **out, const char *folder, uint64_t round,
                              rf_error *err);

#endif
