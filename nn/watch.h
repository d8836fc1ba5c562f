/* A forward pass whose matrix products are checked, as core/checksum.h has it.
 * The weights' sums are taken once, so damage to them later is caught too. */
#ifndef RF_NN_WATCH_H
#define RF_NN_WATCH_H

#include "core/checksum.h"
#include "nn/pass.h"

/* Of one program's weights. Threads may share them. */
typedef struct rf_checksums rf_checksums;

/* The pass needs no arena. */
rf_status rf_checksums_create(rf_checksums **out, const rf_pass *pass,
                              rf_fault_policy policy, rf_error *err);
void rf_checksums_destroy(rf_checksums *checksums);

/* Whether they were taken of just these weights. */
bool rf_checksums_fit(const rf_checksums *checksums, const rf_program *program,
                      const float *weights);

/* What rf_step_forward and rf_pass_forward do, adding to `faults`. A step that
 * is suspect runs again, and one that stays wrong runs on the plain kernels. It
 * is RF_EFAULT if that is wrong too, or if the weights have changed. */
rf_status rf_watch_step(rf_fault_counts *faults, const rf_pass *pass,
                        const rf_checksums *checksums, size_t step,
                        rf_error *err);
rf_status rf_watch_forward(rf_fault_counts *faults, const rf_pass *pass,
                           const rf_checksums *checksums, rf_error *err);

/* The sides of a step's largest product on a full micro-batch, or else 0.
 */
rf_sides rf_checksums_sides(const rf_checksums *checksums, size_t step);

#endif
