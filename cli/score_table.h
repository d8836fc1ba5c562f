/* Scores on the terminal, from their JSON as server/scores.h has it. */
#ifndef RF_CLI_SCORE_TABLE_H
#define RF_CLI_SCORE_TABLE_H

#include "formats/json.h"

/* A row for each score, beside its baseline. `set` begins each label, such as
 * "test ". Warns of a model that gives every example the same class. */
void score_rows_show(const char *set, const json_t *scores);

/* The tables by capacity class and by owner, and the confusion matrix, as far
 * as there are any and they suit a terminal. `classes` names the classes. */
void score_tables_show(const char *set, const json_t *scores,
                       const json_t *classes);

#endif
