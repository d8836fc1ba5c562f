/* What rounds of the sampled Gaussian mechanism spend of (epsilon, delta), by
 * Renyi differential privacy (Mironov, Talwar and Zhang, 2019). Neighbouring
 * federations differ by one client, who is there or not. */
#ifndef RF_AGGREGATION_ACCOUNTANT_H
#define RF_AGGREGATION_ACCOUNTANT_H

#include "core/error.h"

#define RF_LEAST_NOISE 0.1
#define RF_MOST_NOISE 1e6

#define RF_RENYI_ORDERS 156

/* A bound on the divergence at each order. Nothing spent is all 0. */
typedef struct {
    double at[RF_RENYI_ORDERS];
} rf_spend;

/* Of one round that picks each client with the chance `rate`, and whose noise
 * is `noise` times the bound of an update. */
rf_spend rf_spend_of_round(double rate, double noise);

/* `spent`, and then so many rounds. */
rf_spend rf_spend_after(const rf_spend *spent, const rf_spend *round,
                        uint64_t rounds);

double rf_spend_epsilon(const rf_spend *spent, double delta);

typedef struct {
    double epsilon, delta;
} rf_guarantee;

/* How many more rounds keep to the guarantee, up to `most`. */
uint64_t rf_rounds_affordable(const rf_spend *spent, const rf_spend *round,
                              rf_guarantee guarantee, uint64_t most);

/* The least noise, in four digits, with which `rounds` keep to it. */
rf_status rf_noise_calibrate(double *out, double rate, uint64_t rounds,
                             rf_guarantee guarantee, rf_error *err);

#endif
