/* Server optimisers. Each takes the change that a fold has made to a trained
 * tensor as a step, and makes a better one of it: FedAvgM (Hsu et al., 2019),
 * FedAdam and FedYogi (Reddi et al., 2021), and two forms of Muon (Jordan et
 * al., 2024). Buffers are statistics, and a step past the clients' own could
 * make a variance negative, so they bypass it. */
#ifndef RF_AGGREGATION_OPTIMIZER_H
#define RF_AGGREGATION_OPTIMIZER_H

#include "backends/backend.h"
#include "core/tensor.h"

typedef enum {
    RF_PLAIN,
    RF_FEDAVGM,
    RF_FEDADAM,
    RF_FEDYOGI,
    RF_MUON,
    RF_SCALED_MUON
} rf_server_kind;

extern const char *const rf_server_optimizer_names[]; /* ends with NULL */

typedef struct {
    rf_server_kind kind;
    double rate, momentum;
    double beta2, tau; /* of the adaptive two */

    /* Of RF_SCALED_MUON, in this round: the schedule's factor, and how much of
     * a matrix's step is whitened, from 0 to 1. */
    double pace, whitening;
} rf_server_optimizer;

/* How many moments it keeps of each tensor, their shapes, and what their values
 * are at first. */
size_t rf_moment_count(const rf_server_optimizer *optimizer);
rf_shape rf_moment_shape(const rf_server_optimizer *optimizer,
                         const rf_tensor *t, size_t which);
float rf_moment_start(const rf_server_optimizer *optimizer, size_t which);

/* A tensor that has just been folded, from the values `before`. */
typedef struct {
    const rf_tensor *tensor, *moments;
    float *before;
    double norm; /* as the round began, which was before any cut */
} rf_change;

/* Changes the tensors and their moments, on the host, and spoils `before`. */
rf_status rf_server_step(const rf_change *changes, size_t count,
                         const rf_server_optimizer *optimizer,
                         const rf_backend *backend, rf_error *err);

#endif
