/* What the exact and the randomized route have in common. */
#ifndef RF_SPECTRAL_SPECTRUM_H
#define RF_SPECTRAL_SPECTRUM_H

#include "spectral/svd.h"

/* Checks each tensor, and allocates its values and perhaps its basis. */
rf_status rf_spectra_begin(rf_spectrum *spectra, size_t count, bool with_basis,
                           const rf_backend *backend, rf_error *err);

/* Pulls any basis and counts the live terms. */
rf_status rf_spectra_finish(rf_spectrum *spectra, size_t count,
                            const rf_backend *backend, rf_error *err);

/* With A the layer turned so that its shorter side comes first, these are
 * out = in A and out = in A^T, for `rows` rows of `in`. */
rf_product rf_spectrum_to_long(rf_buffer *out, const rf_spectrum *s,
                               const rf_buffer *in, size_t rows);
rf_product rf_spectrum_to_short(rf_buffer *out, const rf_spectrum *s,
                                const rf_buffer *in, size_t rows);

size_t rf_spectrum_long_side(const rf_spectrum *s);

#endif
