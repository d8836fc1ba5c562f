/* From tensors to a Manifest message, and back. */
#ifndef RF_TRANSPORT_MANIFEST_H
#define RF_TRANSPORT_MANIFEST_H

#include "transport/parcel.h"
#include "transport/protocol.h"

/* A message and its parts. Its strings and multipliers are the cargo's own. */
typedef struct {
    Rf__Pb__Manifest message;
    struct {
        Rf__Pb__Manifest__Tensor message;
        uint64_t shape[RF_MAX_DIMS];
    } * entries;
    Rf__Pb__Manifest__Entry *metadata;
    uint32_t *indices; /* of every term */
} rf_manifest;

/* With a `report` it is an update's. Clear it whatever the outcome. */
rf_status rf_manifest_draw(rf_manifest *m, const rf_cargo *cargo,
                           const rf_report *report, rf_error *err);
void rf_manifest_clear(rf_manifest *m);

/* ---- Reading one that is not trusted, whose faults are RF_EINVAL --------- */

/* Its limits and its wire type. */
rf_status rf_manifest_check(const Rf__Pb__Manifest *m, rf_error *err);

bool rf_manifest_shape(rf_shape *out, const Rf__Pb__Manifest__Tensor *entry);

/* The name, ties, role, type and shape of an entry, which it borrows from. */
rf_status rf_manifest_tensor(rf_tensor *out,
                             const Rf__Pb__Manifest__Tensor *entry,
                             rf_error *err);

rf_status rf_manifest_metadata(rf_model *model, const Rf__Pb__Manifest *m,
                               rf_error *err);

#endif
