/* Bodies of frames for the tests of the transport, all under one key. */
#ifndef RF_TESTS_SUPPORT_BODIES_H
#define RF_TESTS_SUPPORT_BODIES_H

#include "tests/support/check.h"
#include "transport/parcel.h"
#include "transport/protocol.h"

#define BODY_KEY (UINT64_MAX - 1) /* the third frame's seed wraps */

/* Frames as docs/protocol.md describes them, made without the product. */
rf_packed body_of_content(const void *content, size_t size);

/* A parcel whose manifest is followed by `values` bytes of zeros. */
rf_packed body_of_manifest(const Rf__Pb__Manifest *manifest, size_t values);

rf_packed body_of_cargo(const rf_cargo *cargo, const rf_report *report);

/* There is one file, and each of these replaces what it holds. */
rf_framed body_file_empty(uint64_t size);
rf_framed body_file(rf_packed body); /* frees the body */

bool body_file_holds(const rf_framed *file, const void *bytes, size_t size);

/* The manifest of a sound parcel, and the bytes of values that follow it. */
Rf__Pb__Manifest *body_manifest(size_t *values, const rf_framed *file);

/* Every role and type, tensors that are empty or of rank 0, ties, metadata, and
 * values of every width that frames cut in two. */
rf_model *awkward_model(void);

/* Seats 0 and 1 hold terms, and seat 2 whole tensors. */
enum { AWKWARD_SEATS = 3 };
rf_plan *awkward_plan(const rf_model *model);

/* Rounds a model's floating values as the wire does. */
void round_to_wire(rf_model *model, rf_wire wire);

#endif
