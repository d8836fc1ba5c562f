/* Made-up layers on a back end, and the steps of a round on them. */
#ifndef RF_BENCH_GPU_NETWORK_H
#define RF_BENCH_GPU_NETWORK_H

#include "aggregation/aggregate.h"
#include "sampling/strategy.h"
#include "spectral/svd.h"

#define CLIENTS 10

typedef enum { RANDOM, ZERO, RANK_ONE, GRADED, VAST, TINY } texture;

/* `repeats` layers alike. A list of these ends with a zeroed one. */
typedef struct {
    size_t rows, cols, repeats;
    texture texture;
} layers;

typedef enum { GRAM, POLAR, RANDOMIZED } route;

/* A zeroed one may be cleared, and so must one whose making failed. */
typedef struct {
    const rf_backend *backend;
    rf_model *model;
    size_t count;
    size_t *order;        /* 0 to count - 1 */
    rf_array *weights;    /* by layer, pushed */
    rf_spectrum *spectra; /* by layer, once decomposed */
    rf_terms *terms;      /* by layer, once expanded */
} network;

/* Uniform on (-1, 1), and a function of `name` alone. */
void fill_random(float *values, size_t count, const char *name);

/* The same list always gives the same values. */
rf_status network_init(network *net, const rf_backend *backend,
                       const layers *list, rf_error *err);
void network_clear(network *net);

/* Computes that share of each spectrum, in place of any earlier one. */
rf_status network_decompose(network *net, route by, rf_keep keep,
                            rf_error *err);

/* Computes both factors of every term of the spectra. */
rf_status network_expand(network *net, rf_error *err);

/* The clients of one round, each with the shard that it was sent. */
typedef struct {
    rf_plan *plan;
    rf_model *shards[CLIENTS];
    double shares[CLIENTS];
} cohort;

/* From whole spectra. It too starts zeroed, and is cleared in any case. */
rf_status cohort_init(cohort *c, const network *net,
                      const rf_keep keeps[CLIENTS], rf_strategy strategy,
                      rf_error *err);
void cohort_clear(cohort *c);

rf_status network_fold(network *net, cohort *c, rf_rule rule, rf_error *err);

#endif
