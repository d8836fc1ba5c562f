/* Weighted sampling with removal, in logarithmic time. Weights are given as
 * logarithms, and may differ by more than a double can hold. */
#ifndef RF_FORMATS_SUM_TREE_H
#define RF_FORMATS_SUM_TREE_H

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

typedef struct rf_sum_tree rf_sum_tree;

rf_status rf_sum_tree_create(rf_sum_tree **out, size_t count, rf_error *err);
void rf_sum_tree_destroy(rf_sum_tree *tree);

/* Set the items' weights, with -INFINITY for none, and then build. */
void rf_sum_tree_set(rf_sum_tree *tree, size_t item, double log_weight);
void rf_sum_tree_build(rf_sum_tree *tree);

void rf_sum_tree_remove(rf_sum_tree *tree, size_t item);

/* The items share the interval from 0 to 1 in order, by weight. This finds the
 * one at `quantile`, and says if that is over `margin` from both its ends. */
bool rf_sum_tree_find(size_t *item, const rf_sum_tree *tree, double quantile,
                      double margin);

#endif
