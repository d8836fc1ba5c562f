#include <math.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "transport/manifest.h"

const char *const rf_wire_names[] = {"float32", "bfloat16", NULL};

struct rf_parcel {
    rf_cargo cargo;
    uint64_t key;
    uint8_t *head;
    /* Of each tensor's values in the content, and their end. */
    uint64_t starts[];
};

size_t rf_cargo_terms(const rf_cargo *cargo, size_t layer)
{
    return cargo->plan ? cargo->plan->layers[layer].draws[cargo->seat].count
                       : cargo->model->tensors[layer].terms;
}

rf_dtype rf_wire_dtype(const rf_tensor *t, rf_wire wire)
{
    if (!rf_dtype_is_float(t->dtype))
        return t->dtype;
    return wire == RF_WIRE_BFLOAT16 ? RF_BF16 : RF_F32;
}

uint64_t rf_wire_bytes(const rf_tensor *t, size_t terms, rf_wire wire)
{
    return (uint64_t)rf_tensor_values(t, terms) *
           rf_dtype_size(rf_wire_dtype(t, wire));
}

uint64_t rf_wire_bytes_up(const rf_tensor *t, size_t terms, rf_wire wire)
{
    return t->role == RF_ROLE_FROZEN ? 0 : rf_wire_bytes(t, terms, wire);
}

uint64_t rf_wire_bytes_down(const rf_tensor *t, size_t terms, rf_wire wire,
                            bool residual)
{
    return rf_wire_bytes_up(t, terms, wire) + terms * sizeof *t->omega +
           (terms && residual ? rf_wire_bytes(t, 0, RF_WIRE_BFLOAT16) : 0);
}

uint64_t rf_cargo_residual_bytes(const rf_cargo *cargo, size_t layer)
{
    bool sent =
        cargo->plan && cargo->plan->residual && rf_cargo_terms(cargo, layer);
    return sent ? rf_wire_bytes(&cargo->model->tensors[layer], 0,
                                RF_WIRE_BFLOAT16)
                : 0;
}

/* ---- The head ------------------------------------------------------------ */

static rf_status pack_head(rf_parcel *p, const Rf__Pb__Manifest *m,
                           rf_error *err)
{
    size_t size = rf__pb__manifest__get_packed_size(m);
    if (size > RF_MAX_MANIFEST_BYTES)
        return rf_fail(err, RF_EINVAL,
                       "the model's names and metadata take %zu bytes, and the "
                       "limit is %zu",
                       size, RF_MAX_MANIFEST_BYTES);
    uint32_t prefix = (uint32_t)size;
    p->head = rf_malloc(sizeof prefix + size, 1);
    if (!p->head)
        return rf_fail_nomem(err);
    memcpy(p->head, &prefix, sizeof prefix);
    p->starts[0] =
        sizeof prefix + rf__pb__manifest__pack(m, p->head + sizeof prefix);
    return RF_OK;
}

static rf_status make_head(rf_parcel *p, const rf_report *report, rf_error *err)
{
    rf_manifest m;
    rf_status st = rf_manifest_draw(&m, &p->cargo, report, err);
    if (st == RF_OK)
        st = pack_head(p, &m.message, err);
    rf_manifest_clear(&m);
    return st;
}

rf_status rf_parcel_create(rf_parcel **out, const rf_cargo *cargo,
                           const rf_report *report, uint64_t key, rf_error *err)
{
    const rf_model *model = cargo->model;
    rf_parcel *p =
        rf_calloc(1, sizeof *p + (model->count + 1) * sizeof *p->starts);
    if (!p)
        return rf_fail_nomem(err);
    p->cargo = *cargo;
    p->key = key;
    rf_status st = make_head(p, report, err);
    if (st != RF_OK) {
        rf_parcel_destroy(p);
        return st;
    }
    for (size_t i = 0; i < model->count; i++) {
        const rf_tensor *t = &model->tensors[i];
        p->starts[i + 1] =
            p->starts[i] + (report ? 0 : rf_cargo_residual_bytes(cargo, i));
        if (t->role != RF_ROLE_FROZEN || !(report || cargo->frozen))
            p->starts[i + 1] +=
                rf_wire_bytes(t, rf_cargo_terms(cargo, i), cargo->wire);
    }
    *out = p;
    return RF_OK;
}

void rf_parcel_destroy(rf_parcel *parcel)
{
    if (parcel)
        free(parcel->head);
    free(parcel);
}

/* ---- The values ---------------------------------------------------------- */

static uint64_t content_of(const rf_parcel *p)
{
    return p->starts[p->cargo.model->count];
}

uint64_t rf_parcel_size(const rf_parcel *parcel)
{
    return rf_frames_size(content_of(parcel));
}

/* Copies a tensor's values from `first` on to `out`, which need not be aligned,
 * and cuts `*count` to as many as lie together. False on a failure. */
static bool copy_values(uint8_t *out, size_t *count, const rf_cargo *cargo,
                        size_t layer, size_t first)
{
    const rf_tensor *t = &cargo->model->tensors[layer];
    size_t n = cargo->plan ? rf_cargo_terms(cargo, layer) : 0;
    rf_error ignored;
    if (n == 0)
        return rf_tensor_read(out, t, (rf_span){first, *count}, &ignored) ==
               RF_OK;

    const rf_terms *terms = &cargo->plan->layers[layer].terms;
    const uint32_t *slot = cargo->plan->layers[layer].draws[cargo->seat].slot;
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t);
    if (first >= rows * n) {
        size_t term = (first - rows * n) / cols,
               col = (first - rows * n) % cols;
        *count = rf_min(*count, cols - col);
        return rf_plan_read_v(out, cargo->plan, layer, slot[term] * cols + col,
                              *count, &ignored) == RF_OK;
    }
    *count = rf_min(*count, rows * n - first);
    /* A plan's u is by term, and is read so: the terms lie a power of two
     * apart, and reading across them would crowd a few of the cache's sets. */
    for (size_t start = 0; start < rf_min(n, *count); start++) {
        const float *from =
            terms->u + slot[(first + start) % n] * rows + (first + start) / n;
        for (size_t i = start; i < *count; i += n)
            memcpy(out + i * sizeof *from, from++, sizeof *from);
    }
    return true;
}

/* Masks are often filled with -FLT_MAX, which bfloat16 would round to an
 * infinity that the model does not have. */
static void saturate(float *values, size_t count)
{
    const float largest = 0x1.FEp127F;
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i]) && fabsf(values[i]) > largest)
            values[i] = copysignf(largest, values[i]);
}

/* Gives from 1 to `room` bytes of a tensor as it travels, from byte `at`; or 0,
 * on a failure. */
static size_t read_tensor(uint8_t *out, const rf_cargo *cargo, size_t layer,
                          size_t at, size_t room)
{
    const rf_tensor *t = &cargo->model->tensors[layer];
    rf_dtype dtype = rf_wire_dtype(t, cargo->wire);
    size_t size = rf_dtype_size(dtype), skip = at % size;
    bool split = skip > 0 || room < size; /* a frame ends inside this value */
    size_t count = split ? 1 : room / size;
    uint8_t one[sizeof(int64_t)], *to = split ? one : out;
    float wide[RF_FRAME_CONTENT / 2];
    if (!copy_values(dtype == RF_BF16 ? (uint8_t *)wide : to, &count, cargo,
                     layer, at / size))
        return 0;
    if (dtype == RF_BF16) {
        if (t->role == RF_ROLE_BUFFER || t->role == RF_ROLE_FROZEN)
            saturate(wide, count);
        rf_dtype_encode(to, wide, dtype, count);
    }
    if (!split)
        return count * size;
    memcpy(out, one + skip, rf_min(size - skip, room));
    return rf_min(size - skip, room);
}

/* The same for a tensor with whatever whole layer follows it. */
static size_t read_entry(uint8_t *out, const rf_cargo *cargo, size_t layer,
                         size_t at, size_t room)
{
    size_t own =
        (size_t)rf_wire_bytes(&cargo->model->tensors[layer],
                              rf_cargo_terms(cargo, layer), cargo->wire);
    return at < own
               ? read_tensor(out, cargo, layer, at, rf_min(room, own - at))
               : read_tensor(
                     out, &(rf_cargo){cargo->model, .wire = RF_WIRE_BFLOAT16},
                     layer, at - own, room);
}

/* The first tensor whose values end after `at`. */
static size_t layer_at(const rf_parcel *p, uint64_t at)
{
    size_t low = 0, high = p->cargo.model->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (p->starts[middle + 1] > at)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Returns the frame's size, or 0 on a failure. */
static size_t make_frame(uint8_t *frame, const rf_parcel *p, uint64_t index)
{
    uint64_t first = index * RF_FRAME_CONTENT, end = first + RF_FRAME_CONTENT;
    if (end > content_of(p))
        end = content_of(p);
    uint64_t at = first;
    if (at < p->starts[0]) {
        at = p->starts[0] < end ? p->starts[0] : end;
        memcpy(frame, p->head + first, (size_t)(at - first));
    }
    for (size_t layer = layer_at(p, at); at < end; layer++) {
        uint64_t stop = p->starts[layer + 1] < end ? p->starts[layer + 1] : end;
        while (at < stop) {
            size_t given = read_entry(frame + (at - first), &p->cargo, layer,
                                      (size_t)(at - p->starts[layer]),
                                      (size_t)(stop - at));
            if (given == 0)
                return 0;
            at += given;
        }
    }
    rf_frame_seal(frame, (size_t)(end - first), p->key, index);
    return (size_t)rf_frames_size(end - first);
}

size_t rf_parcel_read(uint8_t *out, const rf_parcel *parcel, uint64_t offset,
                      size_t room)
{
    size_t skip = (size_t)(offset % RF_FRAME_SIZE), given = 0;
    if (skip > 0 || room < RF_FRAME_SIZE) {
        uint8_t frame[RF_FRAME_SIZE];
        size_t size = make_frame(frame, parcel, offset / RF_FRAME_SIZE);
        given = size ? rf_min(room, size - skip) : 0;
        memcpy(out, frame + skip, given);
        return given;
    }
    while (room - given >= RF_FRAME_SIZE &&
           offset + given < rf_parcel_size(parcel)) {
        size_t size =
            make_frame(out + given, parcel, (offset + given) / RF_FRAME_SIZE);
        if (size == 0)
            break;
        given += size;
    }
    return given;
}

rf_status rf_parcel_write(uint64_t *digest, int fd, const rf_parcel *parcel,
                          const char *path, rf_error *err)
{
    uint64_t sum = 0;
    for (uint64_t at = 0; at < rf_parcel_size(parcel); at += RF_FRAME_SIZE) {
        uint8_t frame[RF_FRAME_SIZE];
        size_t size = make_frame(frame, parcel, at / RF_FRAME_SIZE);
        if (size == 0)
            return rf_fail(err, RF_EIO, "cannot read the values for %s", path);
        uint64_t checksum;
        memcpy(&checksum, frame + size - sizeof checksum, sizeof checksum);
        sum ^= checksum; /* each is seeded by its place */
        RF_TRY(rf_write_at(fd, frame, size, at, path, err));
    }
    if (digest)
        *digest = sum;
    return RF_OK;
}
