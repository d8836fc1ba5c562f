/* Tells fresh weights from trained ones, by their values alone. */
#ifndef RF_SPECTRAL_FRESH_H
#define RF_SPECTRAL_FRESH_H

#include "core/model.h"

/* Whether no trained tensor shows what the usual initialisers would not give.
 * `spectra` has the singular values of each factor tensor in turn. */
rf_status rf_model_looks_fresh(bool *out, const rf_model *model,
                               const double *spectra, rf_error *err);

#endif
