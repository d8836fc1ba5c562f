/* The randomness of differential privacy. It comes from the system, through
 * libsodium: whoever knew a seed could take the noise off again. */
#ifndef RF_AGGREGATION_NOISE_H
#define RF_AGGREGATION_NOISE_H

#include "aggregation/aggregate.h"

/* Once before the first toss. */
rf_status rf_noise_begin(rf_error *err);

/* True with the chance `rate`. */
bool rf_secret_toss(double rate);

/* Adds Gaussian noise to every value of the aggregation's trained tensors, on
 * the host. */
rf_status rf_noise_add(const rf_aggregation *a, double deviation,
                       rf_error *err);

#endif
