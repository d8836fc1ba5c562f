/* The sums that go with a device's Score. */
#ifndef RF_TRANSPORT_SUMS_H
#define RF_TRANSPORT_SUMS_H

#include "core/metrics.h"
#include "transport/protocol.h"

/* Packs a Poll whose `score` also has these sums. */
rf_status rf_poll_pack_with_sums(rf_packed *out, Rf__Pb__Poll poll,
                                 const rf_score_sums *sums, rf_error *err);

/* Sums that borrow their numbers from a message, and need no clearing. */
typedef struct {
    rf_score_sums sums;
    rf_histogram histograms[RF_MAX_MATRIX_CLASSES];
} rf_received_sums;

/* RF_EINVAL unless they are within the limits, and agree with each other. */
rf_status rf_sums_read(rf_received_sums *out, const Rf__Pb__Poll__Score *score,
                       rf_error *err);

#endif
