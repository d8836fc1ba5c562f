/* A circuit's matrices: each rank's part of them, and gathering the rest. */
#ifndef RF_CERTIFY_MATRICES_H
#define RF_CERTIFY_MATRICES_H

#include "certify/circuit.h"

/* A rank's even share of so many things. */
rf_span rf_share_of(size_t count, size_t rank, size_t ranks);

/* Fills in the gate's weights, with any terms multiplied out. */
rf_status rf_matrix_load(rf_gate *gate, const rf_team *team, const rf_tensor *t,
                         rf_error *err);

/* The weights that a gate's rules use. Under RF_SPLIT_FSDP they last until the
 * next call, which waits until every rank is here or is lingering. */
rf_status rf_matrix_get(const double **out, rf_circuit *circuit,
                        const rf_gate *gate, rf_error *err);

/* The `linger` of a team, whose context is the circuit. */
rf_status rf_matrices_serve(void *circuit, rf_error *err);

#endif
