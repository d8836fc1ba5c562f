/* Scores of a classifier as JSON, with scikit-learn's definitions, which
 * docs/scores.md gives. Whatever returns JSON here takes its first argument
 * over, and takes NULL for a failure, as json.h does. */
#ifndef RF_SERVER_SCORES_H
#define RF_SERVER_SCORES_H

#include "core/metrics.h"
#include "formats/dataset.h"
#include "formats/json.h"

/* A line of a log lists so many owners, those with the lowest accuracy. */
#define RF_LISTED_OWNERS 100

/* There, an owner or a capacity class has a confusion matrix up to so many
 * classes. The whole has one up to RF_MAX_MATRIX_CLASSES. */
#define RF_OWNER_MATRIX_CLASSES 16
#define RF_KEEP_MATRIX_CLASSES 32

/* `examples`, `loss`, and `accuracy` unless that is NaN. */
json_t *rf_scores_add_report(json_t *object, rf_report report);

/* The named scores, and whatever follows from the counts and histograms. */
json_t *rf_scores_add_sums(json_t *object, const rf_score_sums *sums,
                           size_t matrix_classes);
json_t *rf_scores_add_named(json_t *object, const rf_named_sums *named);

/* The same from the predictions themselves, so that the AUC is exact. */
json_t *rf_scores_add_predictions(json_t *object, const rf_predictions *p,
                                  size_t matrix_classes);

/* If the examples have owners: how many `owners` there are, and `by_owner` the
 * scores of the `most` with the lowest accuracy. The predictions are the
 * built-in evaluator's. */
json_t *rf_scores_add_owners(json_t *object, const rf_predictions *p,
                             const rf_examples *examples, size_t most,
                             size_t matrix_classes);

/* Adds an owner's scores to a list that is in order of accuracy, then of loss
 * and of name, and keeps its first `most`. Takes `scores` over too. */
json_t *rf_scores_rank_owner(json_t *list, json_t *scores, size_t most);

/* Sets each key of `scores` in `object`, behind a prefix such as "test_". Takes
 * `scores` over too. */
json_t *rf_scores_put(json_t *object, const char *prefix, json_t *scores);

/* The reverse: a new object of the keys that have the prefix, without it. */
json_t *rf_scores_behind(const json_t *object, const char *prefix);

/* A number of an object, or NaN. */
double rf_score_at(const json_t *object, const char *key);

#endif
