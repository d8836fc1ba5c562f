/* What a device needs to know of a run to work out its own capacity. */
#ifndef RF_TRANSPORT_OUTLINE_H
#define RF_TRANSPORT_OUTLINE_H

#include "core/keep.h"
#include "core/model.h"
#include "transport/protocol.h"

#define RF_MAX_OUTLINE_CLASSES 32

typedef struct {
    rf_model *model; /* whole, and no value of it is read */
    rf_keep classes[RF_MAX_OUTLINE_CLASSES];
    size_t class_count;
    size_t micro_batch; /* the most; 0 for what the graph suggests */
    bool residual;
    bool spectral; /* a shard's values may be in any of its layers */
} rf_outline;

rf_status rf_outline_pack(rf_packed *out, const rf_outline *outline,
                          rf_error *err);

/* The caller destroys the model. RF_EINVAL means that the bytes are at fault.
 */
rf_status rf_outline_unpack(rf_outline *out, const uint8_t *bytes, size_t size,
                            rf_error *err);

#endif
