/* Reads an ONNX file as one of the trainer's own graphs. */
#ifndef RF_CERTIFY_ONNX_IMPORT_H
#define RF_CERTIFY_ONNX_IMPORT_H

#include "nn/network.h"

#define RF_ONNX_MAX_BYTES (((size_t)2 << 30) - 1)

/* An operator that the graph has no node for is refused by name. The network
 * starts zeroed, and the caller clears it whatever the outcome. Its outputs are
 * a vector, and its classes those that an export records, or else numbers. */
rf_status rf_onnx_import(rf_model **out, rf_network *network, const char *path,
                         rf_error *err);

#endif
