/* A round whose clients have answered, ready to be measured and folded. */
#ifndef RF_TESTS_SUPPORT_FEDERATION_H
#define RF_TESTS_SUPPORT_FEDERATION_H

#include "aggregation/aggregate.h"
#include "tests/support/tensors.h"

enum { FEDERATION_CLIENTS = 64, FEDERATION_LAYERS = 8 };

typedef struct {
    rf_model *model;
    rf_plan *plan;
    size_t count;
    rf_model *sent[FEDERATION_CLIENTS], *trained[FEDERATION_CLIENTS];
    double examples[FEDERATION_CLIENTS]; /* 0 for a client that dropped out */
} federation;

/* Tall, wide and square factor layers, and one tensor of each other kind. */
enum { TALL, WIDE, SQUARE, BIAS, STATISTIC, COUNTER, FROZEN };
rf_model *model_of_every_role(void);

/* Takes `model`, and deals it to a fleet by the unbiased strategy. Each client
 * has some examples, and has changed every value that it was sent. */
federation federation_create(rf_model *model, const char *fleet,
                             size_t clients);

/* The same, with every client given the leading terms. */
federation federation_of_top_n(rf_model *model, const char *fleet,
                               size_t clients);
void federation_destroy(federation *f);

/* An aggregation into a copy of the model. Updates come through the scratch
 * memory, and reading a frozen tensor or a dropout's update is an error. */
typedef struct {
    rf_aggregation a;
    rf_backend backend;
    rf_updates updates;
    rf_array weights[FEDERATION_LAYERS];
    size_t layers[FEDERATION_LAYERS];
} aggregator;

aggregator *aggregator_create(federation *f, backend_kind kind, size_t threads);
void aggregator_destroy(aggregator *g);

#endif
