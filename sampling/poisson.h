/* Conditional Poisson sampling: independent coins, given that exactly n of them
 * come up. Of all designs with a fixed size and the same marginals, it has the
 * most entropy. */
#ifndef RF_SAMPLING_POISSON_H
#define RF_SAMPLING_POISSON_H

#include <stdbool.h>

#include "core/error.h"
#include "core/random.h"

typedef struct rf_poisson rf_poisson;

/* Fits the coins so that the marginals are `pi`, which lie strictly between 0
 * and 1 and sum to n, with 0 < n < count. */
rf_status rf_poisson_create(rf_poisson **out, const double *pi, size_t count,
                            size_t n, rf_error *err);
void rf_poisson_destroy(rf_poisson *design);

/* The chance of taking item i when `left` more are wanted from i onwards. A
 * draw asks this once for each item, so it defines the whole design. */
double rf_poisson_chance(const rf_poisson *design, size_t i, size_t left);

void rf_poisson_draw(bool *held, const rf_poisson *design, rf_random *random);

#endif
