/* Matches a table's columns by name, to another table's or to a model's. */
#ifndef RF_FORMATS_TABLE_NAMES_H
#define RF_FORMATS_TABLE_NAMES_H

#include "formats/table_sheet.h"

/* Sets twins[i] to the place of wanted[i] among `names`, or to SIZE_MAX. Names
 * that repeat pair off in order. */
rf_status rf_names_pair(size_t *twins, const char *const *wanted,
                        size_t wanted_count, const char *const *names,
                        size_t count, rf_error *err);

/* The rest are for a sheet with a header, and the names that a model records.
 */

/* Marks the columns (width) that have one of the names, and fails if one that
 * is not hashed is absent. The caller frees `*marks`, even on failure. */
rf_status rf_features_find(bool **marks, const rf_sheet *sheet,
                           const rf_strings *features, rf_error *err);

/* Puts `count` columns in the order of the features, which they must be. */
rf_status rf_features_arrange(size_t *columns, size_t count,
                              const rf_sheet *sheet, const rf_strings *features,
                              rf_error *err);

/* Fails, saying that the model has no use for the column. */
rf_status rf_features_refuse(const rf_sheet *sheet, size_t column,
                             rf_error *err);

#endif
