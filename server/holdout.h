/* Pools the scores that clients give one round's model on their held-out
 * examples: overall, by capacity class, and by client. A simulation and a
 * server both use it. Its memory does not grow with the number of clients. */
#ifndef RF_SERVER_HOLDOUT_H
#define RF_SERVER_HOLDOUT_H

#include "core/keep.h"
#include "server/scores.h"

typedef struct rf_holdout rf_holdout;

rf_status rf_holdout_create(rf_holdout **out, rf_error *err);
void rf_holdout_destroy(rf_holdout *holdout);

/* A report of no examples is ignored. Counts are pooled only if they are of as
 * many classes as the first were. After a failure, only destroy it. */
rf_status rf_holdout_add(rf_holdout *holdout, const char *client, rf_keep keep,
                         rf_report report, const rf_score_sums *sums,
                         rf_error *err);

/* Means by examples. The accuracy is of those that have one, or else NaN. */
rf_report rf_holdout_report(const rf_holdout *holdout);

/* Every score, with `by_keep` and `by_owner`; or NULL without memory. */
json_t *rf_holdout_json(const rf_holdout *holdout);

#endif
