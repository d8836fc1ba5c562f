/* Nothing here trusts the body: sizes are checked against the bytes that are
 * there before any memory is taken for them. */
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "transport/manifest.h"

#define PREFIX sizeof(uint32_t)

/* `*start` gets the place of the first value. */
static rf_status read_manifest(Rf__Pb__Manifest **out, uint64_t *start,
                               const rf_framed *file, uint64_t limit,
                               rf_error *err)
{
    uint32_t size;
    RF_TRY(rf_framed_read(&size, file, 0, PREFIX, err));
    if (size > limit || size > rf_frames_content(file->size) - PREFIX)
        return rf_fail(err, RF_EINVAL,
                       "a manifest of %" PRIu32 " bytes is too long", size);
    uint8_t *bytes = rf_malloc(size, 1);
    rf_status st = bytes ? rf_framed_read(bytes, file, PREFIX, size, err)
                         : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_message_unpack(out, &rf__pb__manifest__descriptor, bytes, size,
                               err);
    free(bytes);
    *start = PREFIX + size;
    return st;
}

/* Narrow floats are read into the far end of their place, and widened from the
 * front a piece at a time. */
static rf_status read_values(void *out, const rf_framed *file, uint64_t at,
                             rf_dtype dtype, size_t count, rf_error *err)
{
    if (dtype != RF_BF16)
        return rf_framed_read(out, file, at, count * rf_dtype_size(dtype), err);
    uint16_t *narrow = (uint16_t *)out + count, piece[1024];
    RF_TRY(rf_framed_read(narrow, file, at, count * sizeof *narrow, err));
    for (size_t done = 0, step; done < count; done += step) {
        step = rf_min(RF_COUNT(piece), count - done);
        memcpy(piece, narrow + done, step * sizeof *piece);
        rf_dtype_decode((float *)out + done, piece, dtype, step);
    }
    return RF_OK;
}

/* ---- Shards and models --------------------------------------------------- */

static rf_status unpack_whole(rf_tensor *t, const rf_framed *file, uint64_t at,
                              rf_error *err)
{
    enum { EXPONENT = 0x7F80 };
    size_t count = rf_tensor_values(t, 0);
    RF_TRY(rf_tensor_reserve_residual(t, err));
    RF_TRY(rf_framed_read(t->residual, file, at, count * sizeof *t->residual,
                          err));
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= (t->residual[i] & EXPONENT) != EXPONENT;
    return finite
               ? RF_OK
               : rf_fail(err, RF_EINVAL,
                         "the residual of tensor '%s' is not finite", t->name);
}

static rf_status unpack_tensor(rf_model *model, uint64_t *at,
                               const Rf__Pb__Manifest__Tensor *entry,
                               const Rf__Pb__Manifest *m, const rf_framed *file,
                               rf_error *err)
{
    rf_wire wire = (rf_wire)m->wire;
    rf_tensor *t, like;
    RF_TRY(rf_manifest_tensor(&like, entry, err));
    if (m->frozen && like.role == RF_ROLE_FROZEN)
        return rf_model_declare(&t, model, &like, err);
    uint64_t bytes = rf_wire_bytes(&like, entry->terms, wire),
             whole = entry->with_whole
                         ? rf_wire_bytes(&like, 0, RF_WIRE_BFLOAT16)
                         : 0;
    if (bytes + whole > rf_frames_content(file->size) - *at)
        return rf_fail(err, RF_EINVAL, "the body ends inside tensor '%s'",
                       entry->name);

    RF_TRY(rf_model_add(&t, model, &like, entry->terms, err));
    for (size_t i = 0; i < t->terms; i++) {
        t->omega[i] = entry->omega[i];
        t->index[i] = (int32_t)entry->index[i];
    }
    RF_TRY(read_values(t->data, file, *at, rf_wire_dtype(t, wire),
                       rf_tensor_values(t, t->terms), err));
    if (whole)
        RF_TRY(unpack_whole(t, file, *at + bytes, err));
    *at += bytes + whole;
    return rf_tensor_check_finite(t, err);
}

static rf_status unpack_model(rf_model *model, const Rf__Pb__Manifest *m,
                              uint64_t at, const rf_framed *file, rf_error *err)
{
    RF_TRY(rf_manifest_check(m, err));
    for (size_t i = 0; i < m->n_tensors; i++)
        RF_TRY(unpack_tensor(model, &at, m->tensors[i], m, file, err));
    if (at != rf_frames_content(file->size))
        return rf_fail(err, RF_EINVAL,
                       "the body goes on after its last tensor");
    return rf_manifest_metadata(model, m, err);
}

rf_status rf_parcel_unpack(rf_model **out, rf_wire *wire, uint64_t *frozen,
                           const rf_framed *file, rf_error *err)
{
    Rf__Pb__Manifest *m;
    uint64_t start;
    RF_TRY(read_manifest(&m, &start, file, RF_MAX_MANIFEST_BYTES, err));
    rf_model *model = NULL;
    rf_status st = rf_model_create(&model, err);
    if (st == RF_OK)
        st = unpack_model(model, m, start, file, err);
    if (st == RF_OK) {
        *out = model;
        *wire = (rf_wire)m->wire;
        *frozen = m->frozen;
    } else {
        rf_model_destroy(model);
    }
    rf_message_free(m);
    return st;
}

rf_status rf_parcel_thaw(rf_model *model, const rf_framed *file, rf_error *err)
{
    rf_model *frozen;
    RF_TRY(rf_parcel_unpack(&frozen, &(rf_wire){0}, &(uint64_t){0}, file, err));
    rf_status st = RF_OK;
    for (rf_tensor *t = model->tensors;
         st == RF_OK && t < model->tensors + model->count; t++) {
        if (t->data)
            continue;
        rf_tensor *from = rf_model_find(frozen, t->name);
        if (from && from->data && from->role == RF_ROLE_FROZEN &&
            from->dtype == t->dtype &&
            rf_shape_equal(&from->shape, &t->shape)) {
            t->data = from->data;
            from->data = NULL;
        } else {
            st = rf_fail(
                err, RF_EINVAL,
                "frozen tensor '%s' is missing, or of another type or shape",
                t->name);
        }
    }
    rf_model_destroy(frozen);
    return st;
}

/* ---- Updates ------------------------------------------------------------- */

/* The bytes of an update's values from tensor `first` on. */
static uint64_t bytes_from(const rf_cargo *sent, size_t first)
{
    uint64_t bytes = 0;
    for (size_t layer = first; layer < sent->model->count; layer++)
        if (sent->model->tensors[layer].role != RF_ROLE_FROZEN)
            bytes += rf_wire_bytes(&sent->model->tensors[layer],
                                   rf_cargo_terms(sent, layer), sent->wire);
    return bytes;
}

/* Room for a client that sends its shard's manifest back as it came. */
static uint64_t manifest_limit(const rf_cargo *sent)
{
    const rf_model *model = sent->model;
    uint64_t bytes = 4096;
    for (size_t layer = 0; layer < model->count; layer++) {
        const rf_tensor *t = &model->tensors[layer];
        bytes += 256 + 2 * strlen(t->name) + 10 * rf_cargo_terms(sent, layer);
        for (size_t i = 0; i < t->ties.count; i++)
            bytes += 8 + strlen(t->ties.items[i]);
    }
    for (size_t i = 0; i < model->keys.count; i++)
        bytes +=
            16 + strlen(model->keys.items[i]) + strlen(model->values.items[i]);
    return bytes < RF_MAX_MANIFEST_BYTES ? bytes : RF_MAX_MANIFEST_BYTES;
}

void rf_update_bounds(uint64_t *least, uint64_t *most, const rf_cargo *sent)
{
    *least = rf_frames_size(PREFIX + bytes_from(sent, 0));
    *most = rf_frames_size(PREFIX + manifest_limit(sent) + bytes_from(sent, 0));
}

/* A buffer may hold infinities, as a mask does; the fold looks closer. */
static rf_status check_values(const rf_framed *file, uint64_t at,
                              const rf_cargo *sent, size_t layer, rf_error *err)
{
    enum { PIECE = 32768 };
    const rf_tensor *t = &sent->model->tensors[layer];
    rf_dtype dtype = rf_wire_dtype(t, sent->wire);
    size_t terms = rf_cargo_terms(sent, layer),
           count = rf_tensor_values(t, terms);
    for (size_t done = 0, step; done < count; done += step) {
        float piece[PIECE];
        step =
            rf_min(count - done, rf_dtype_is_float(dtype) ? PIECE : PIECE / 2);
        RF_TRY(read_values(piece, file, at + done * rf_dtype_size(dtype), dtype,
                           step, err));
        if (!rf_dtype_is_float(dtype) || isfinite(rf_sum_squares(piece, step)))
            continue;
        for (size_t i = 0; i < step; i++)
            if (isnan(piece[i]) ||
                (isinf(piece[i]) && (terms || t->role != RF_ROLE_BUFFER)))
                return rf_fail(err, RF_EINVAL,
                               "tensor '%s' is not finite at element %zu",
                               t->name, done + i);
    }
    return RF_OK;
}

static rf_status check_update(const Rf__Pb__Manifest *m, uint64_t at,
                              const rf_framed *file, const rf_cargo *sent,
                              rf_error *err)
{
    if ((rf_wire)m->wire != sent->wire)
        return rf_fail(err, RF_EINVAL, "the values must travel as %s",
                       rf_wire_names[sent->wire]);
    size_t listed = 0;
    for (size_t layer = 0; layer < sent->model->count; layer++) {
        const rf_tensor *t = &sent->model->tensors[layer];
        if (t->role == RF_ROLE_FROZEN)
            continue;
        const Rf__Pb__Manifest__Tensor *entry =
            listed < m->n_tensors ? m->tensors[listed++] : NULL;
        size_t terms = rf_cargo_terms(sent, layer);
        rf_shape shape;
        if (!entry || strcmp(entry->name, t->name) != 0 ||
            entry->terms != terms || !rf_manifest_shape(&shape, entry) ||
            !rf_shape_equal(&shape, &t->shape))
            return rf_fail(
                err, RF_EINVAL,
                "tensor '%s' of shape %s with %zu terms is not in its place",
                t->name, rf_shape_describe(&t->shape).text, terms);
        RF_TRY(check_values(file, at, sent, layer, err));
        at += rf_wire_bytes(t, terms, sent->wire);
    }
    if (listed < m->n_tensors || at != rf_frames_content(file->size))
        return rf_fail(err, RF_EINVAL,
                       "the update holds more than its shard did");
    return RF_OK;
}

rf_status rf_update_check(rf_report *out, const rf_framed *file,
                          const rf_cargo *sent, rf_error *err)
{
    Rf__Pb__Manifest *m;
    uint64_t start;
    RF_TRY(read_manifest(&m, &start, file, manifest_limit(sent), err));
    rf_status st = check_update(m, start, file, sent, err);
    if (st == RF_OK)
        *out = (rf_report){m->examples, m->loss};
    rf_message_free(m);
    return st;
}

/* The values end with the body, so the manifest need not be read again. */
rf_status rf_update_read(void *out, const rf_framed *file, const rf_cargo *sent,
                         size_t layer, rf_span span, rf_error *err)
{
    const rf_tensor *t = &sent->model->tensors[layer];
    assert(t->role != RF_ROLE_FROZEN);
    rf_dtype dtype = rf_wire_dtype(t, sent->wire);
    uint64_t start = rf_frames_content(file->size) - bytes_from(sent, layer);
    return read_values(out, file,
                       start + (uint64_t)span.first * rf_dtype_size(dtype),
                       dtype, span.count, err);
}
