/* VNN-LIB, in which the field's benchmarks state what is unsafe: comparisons of
 * inputs X_i, outputs Y_i and numbers, under `and` and `or`. */
#ifndef RF_FORMATS_VNNLIB_H
#define RF_FORMATS_VNNLIB_H

#include "core/error.h"
#include "formats/property.h"

/* Once the formula is multiplied out to an `or` of `and`s. */
#define RF_VNNLIB_MAX_CLAUSES ((size_t)1 << 16)
#define RF_VNNLIB_MAX_COMPARISONS ((size_t)1 << 22)
#define RF_VNNLIB_MAX_DEPTH 64

/* The clauses of one box are together, and an empty box is left out. */
typedef struct {
    size_t inputs, outputs;
    rf_hazard *hazards;
    size_t count;
} rf_property;

/* The property comes with the network's numbers of inputs and outputs, and is
 * otherwise zeroed. The caller clears it whatever the outcome. */
rf_status rf_vnnlib_read(rf_property *property, const char *path,
                         rf_error *err);
void rf_property_clear(rf_property *property);

#endif
