/* Asking a run's own server, as its operator. */
#ifndef RF_CLI_OPERATOR_H
#define RF_CLI_OPERATOR_H

#include "formats/json.h"

/* `*out` is the JSON at `path`, or NULL if no server of this run answers. */
rf_status operator_ask(json_t **out, const char *folder, const char *path,
                       rf_error *err);

/* "84.2% on 120 examples, round 10", with the loss if there is no accuracy, or
 * "-" for no score. */
typedef struct {
    char text[96];
} score_label;
score_label score_describe(const json_t *score);

#endif
