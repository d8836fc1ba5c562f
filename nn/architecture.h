/* Architecture files, which describe a graph in YAML or JSON. The built-in
 * models are such files too. docs/models.md has the format. */
#ifndef RF_NN_ARCHITECTURE_H
#define RF_NN_ARCHITECTURE_H

#include "nn/graph.h"

#define RF_ARCHITECTURE_FORMAT 1

/* What a description leaves open. */
typedef struct {
    rf_extent input;
    size_t classes;
    double width; /* multiplies every `out` that is a number */
} rf_sizing;

/* Each fills a zeroed graph, which the caller clears whatever the outcome.
 * `model` is the name of a built-in or the path of a file. */
rf_status rf_architecture_read(rf_graph *graph, const char *model,
                               rf_sizing sizing, rf_error *err);
rf_status rf_architecture_parse(rf_graph *graph, const char *text,
                                rf_sizing sizing, rf_error *err);

/* One line of JSON with no default left out; NULL without memory. */
char *rf_architecture_format(const rf_graph *graph);

extern const char *const rf_builtin_names[];   /* ends with NULL */
const char *rf_builtin_text(const char *name); /* or NULL */

#endif
