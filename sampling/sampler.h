/* Samplers: subsets of a fixed size with given inclusion probabilities. */
#ifndef RF_SAMPLING_SAMPLER_H
#define RF_SAMPLING_SAMPLER_H

#include <stdbool.h>

#include "core/error.h"
#include "core/random.h"

typedef enum { RF_CONDITIONAL_POISSON, RF_SYSTEMATIC } rf_sampler_kind;

extern const char *const rf_sampler_names[]; /* ends with NULL */

typedef struct rf_sampler rf_sampler;

/* `pi` holds `count` probabilities that sum to n. */
rf_status rf_sampler_create(rf_sampler **out, rf_sampler_kind kind,
                            const double *pi, size_t count, size_t n,
                            rf_error *err);
void rf_sampler_destroy(rf_sampler *sampler);

/* Sets exactly n of held[0, count), in O(count). */
void rf_sampler_draw(bool *held, rf_sampler *sampler, rf_random *random);

#endif
