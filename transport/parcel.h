/* A parcel is a shard, an update or a model as the content of frames: the size
 * of a Manifest in four bytes, that Manifest, and each tensor's values. */
#ifndef RF_TRANSPORT_PARCEL_H
#define RF_TRANSPORT_PARCEL_H

#include "core/plan.h"
#include "transport/frames.h"

#define RF_MAX_MANIFEST_BYTES ((size_t)16 << 20)

typedef enum { RF_WIRE_FLOAT32, RF_WIRE_BFLOAT16 } rf_wire;

extern const char *const rf_wire_names[]; /* ends with NULL */

/* Tensors as one client holds them: those of `model`, but where `plan`, if
 * there is one, gives its `seat` terms. */
typedef struct {
    const rf_model *model;
    const rf_plan *plan;
    size_t seat;
    rf_wire wire;
    uint64_t frozen; /* unless 0, frozen tensors travel apart, under this key */
} rf_cargo;

size_t rf_cargo_terms(const rf_cargo *cargo, size_t layer);

/* What a tensor's values travel as, and their size if held with `terms`. */
rf_dtype rf_wire_dtype(const rf_tensor *t, rf_wire wire);
uint64_t rf_wire_bytes(const rf_tensor *t, size_t terms, rf_wire wire);

/* What they add to a round each way; a frozen tensor travels in none. */
uint64_t rf_wire_bytes_up(const rf_tensor *t, size_t terms, rf_wire wire);
uint64_t rf_wire_bytes_down(const rf_tensor *t, size_t terms, rf_wire wire,
                            bool residual);

/* The size of the whole layer that goes with a tensor's terms; or 0. */
uint64_t rf_cargo_residual_bytes(const rf_cargo *cargo, size_t layer);

/* ---- Sending ------------------------------------------------------------- */

/* Makes any part of the body on demand, from cargo that must outlive it. */
typedef struct rf_parcel rf_parcel;

/* With a `report` it is an update, which leaves out frozen tensors,
 * multipliers and metadata. */
rf_status rf_parcel_create(rf_parcel **out, const rf_cargo *cargo,
                           const rf_report *report, uint64_t key,
                           rf_error *err);
void rf_parcel_destroy(rf_parcel *parcel);

uint64_t rf_parcel_size(const rf_parcel *parcel); /* of its frames */

/* Gives from 1 to `room` bytes of the frames from `offset`, which is below
 * their size, and returns how many; 0 only if the model's file or the plan's
 * cannot be read.
 */
size_t rf_parcel_read(uint8_t *out, const rf_parcel *parcel, uint64_t offset,
                      size_t room);

/* Writes all the frames at the start of a file. Unless `digest` is NULL, it
 * gets a checksum of the whole. */
rf_status rf_parcel_write(uint64_t *digest, int fd, const rf_parcel *parcel,
                          const char *path, rf_error *err);

/* ---- Receiving; RF_EINVAL always means that the body is at fault --------- */

/* Reads a shard or a model, and checks that its values are finite. Each
 * residual is as yet the whole layer. Unless `*frozen` is 0, the frozen tensors
 * have no values until the second is given the parcel of that key. */
rf_status rf_parcel_unpack(rf_model **out, rf_wire *wire, uint64_t *frozen,
                           const rf_framed *file, rf_error *err);
rf_status rf_parcel_thaw(rf_model *model, const rf_framed *file, rf_error *err);

/* The least and the most bytes that the frames of an update of `sent` take. */
void rf_update_bounds(uint64_t *least, uint64_t *most, const rf_cargo *sent);

/* Checks every frame of an update, its tensors against those that were sent,
 * and that their values are finite. */
rf_status rf_update_check(rf_report *out, const rf_framed *file,
                          const rf_cargo *sent, rf_error *err);

/* Reads some of one tensor of a checked update, laid out as rf_tensor's `data`.
 */
rf_status rf_update_read(void *out, const rf_framed *file, const rf_cargo *sent,
                         size_t layer, rf_span span, rf_error *err);

#endif
