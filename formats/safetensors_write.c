#include <math.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/json.h"
#include "formats/safetensors.h"

static rf_status check_metadata(const rf_model *described, rf_error *err)
{
    if (described->keys.count > RF_SAFETENSORS_MAX_METADATA)
        return rf_fail(err, RF_EINVAL, "more than %d metadata keys and ties",
                       RF_SAFETENSORS_MAX_METADATA);
    for (size_t i = 0; i < described->keys.count; i++)
        if (!rf_text_is_utf8(described->keys.items[i]) ||
            !rf_text_is_utf8(described->values.items[i]))
            return rf_fail(err, RF_EINVAL, "the metadata of '%s' are not UTF-8",
                           described->keys.items[i]);
    return RF_OK;
}

static rf_status add_entries(json_t *header, const rf_tensor *const *order,
                             size_t count, rf_error *err)
{
    if (count > RF_SAFETENSORS_MAX_TENSORS)
        return rf_fail(err, RF_EINVAL, "more than %d tensors",
                       RF_SAFETENSORS_MAX_TENSORS);
    json_int_t begin = 0;
    for (size_t i = 0; i < count; i++) {
        const rf_tensor *t = order[i];
        if (!rf_text_is_utf8(t->name) || json_object_get(header, t->name))
            return rf_fail(err, RF_EINVAL,
                           "the tensor name '%s' is taken, or is not UTF-8",
                           t->name);
        json_int_t end = begin + (json_int_t)(rf_tensor_values(t, 0) *
                                              rf_dtype_size(t->dtype));
        json_t *entry = json_pack(
            "{ss so s[II]}", "dtype", rf_dtype_names[t->dtype], "shape",
            rf_json_of_shape(&t->shape), "data_offsets", begin, end);
        if (json_object_set_new(header, t->name, entry) != 0)
            return rf_fail_nomem(err);
        begin = end;
    }
    return RF_OK;
}

/* Refuses what could not be read back. The keys are sorted, so that the bytes
 * do not depend on how the model came about. `*out` is the caller's to free,
 * even on failure. */
static rf_status make_header(char **out, const rf_tensor *const *order,
                             size_t count, const rf_model *described,
                             rf_error *err)
{
    RF_TRY(check_metadata(described, err));
    json_t *metadata = json_object();
    for (size_t i = 0; i < described->keys.count; i++)
        metadata = rf_json_set(metadata, described->keys.items[i],
                               json_string(described->values.items[i]));
    json_t *header =
        rf_json_set(json_object(), RF_SAFETENSORS_METADATA, metadata);
    rf_status st =
        header ? add_entries(header, order, count, err) : rf_fail_nomem(err);
    if (st == RF_OK &&
        !(*out = rf_json_dump(header, JSON_COMPACT | JSON_SORT_KEYS)))
        st = rf_fail_nomem(err);
    json_decref(header);
    if (st == RF_OK && strlen(*out) > RF_SAFETENSORS_MAX_HEADER)
        return rf_fail(err, RF_EINVAL, "its header would exceed %d bytes",
                       RF_SAFETENSORS_MAX_HEADER);
    return st;
}

/* Rounding to a narrow type must not turn a finite value into an infinity. */
static rf_status check_range(const float *values, size_t count,
                             const rf_tensor *t, const char *path,
                             rf_error *err)
{
    float largest = 0, back;
    for (size_t i = 0; i < count; i++) {
        float size = fabsf(values[i]);
        largest = size > largest && size < INFINITY ? size : largest;
    }
    double stored;
    rf_dtype_encode(&stored, &largest, t->dtype, 1);
    rf_dtype_decode(&back, &stored, t->dtype, 1);
    if (isinf(back))
        return rf_fail(
            err, RF_EINVAL,
            "cannot write %s: tensor '%s' reaches %g, which %s cannot hold",
            path, t->name, largest, rf_dtype_names[t->dtype]);
    return RF_OK;
}

static rf_status write_values(rf_draft *draft, const rf_tensor *t,
                              const void *values, size_t count, rf_error *err)
{
    size_t size = rf_dtype_size(t->dtype);
    if (t->dtype == RF_F32 || !rf_dtype_is_float(t->dtype))
        return rf_draft_write(draft, values, count * size, err);
    RF_TRY(check_range(values, count, t, draft->path.text, err));
    char chunk[32768];
    for (size_t done = 0, step; done < count; done += step) {
        step = rf_min(count - done, sizeof chunk / size);
        rf_dtype_encode(chunk, (const float *)values + done, t->dtype, step);
        RF_TRY(rf_draft_write(draft, chunk, step * size, err));
    }
    return RF_OK;
}

static rf_status write_tensor(rf_draft *draft, const rf_tensor *t,
                              rf_error *err)
{
    void *scratch = t->data ? NULL : rf_malloc(RF_BLOCK_BYTES, 1);
    rf_status st = t->data || scratch ? RF_OK : rf_fail_nomem(err);
    size_t total = rf_tensor_values(t, 0);
    for (size_t at = 0; st == RF_OK && at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        const void *values;
        st = rf_tensor_peek(&values, scratch, t, block, err);
        if (st == RF_OK)
            st = write_values(draft, t, values, block.count, err);
    }
    free(scratch);
    return st;
}

static rf_status write_contents(rf_draft *draft, const char *header,
                                const rf_tensor *const *order, size_t count,
                                rf_error *err)
{
    size_t length = strlen(header);
    uint64_t padded = rf_round_up(length, 8);
    RF_TRY(rf_draft_write(draft, &padded, sizeof padded, err));
    RF_TRY(rf_draft_write(draft, header, length, err));
    RF_TRY(rf_draft_write(draft, "       ", (size_t)padded - length, err));
    for (size_t i = 0; i < count; i++)
        RF_TRY(write_tensor(draft, order[i], err));
    return RF_OK;
}

rf_status rf_safetensors_write(const char *path, const rf_tensor *tensors,
                               size_t count, const rf_model *described,
                               rf_error *err)
{
    /* Widest types first, which leaves every tensor aligned. */
    const rf_tensor **order = rf_malloc(count, sizeof(const rf_tensor *));
    if (!order)
        return rf_fail_nomem(err);
    size_t placed = 0;
    for (size_t size = 8; size > 0; size /= 2)
        for (size_t i = 0; i < count; i++)
            if (rf_dtype_size(tensors[i].dtype) == size)
                order[placed++] = &tensors[i];

    char *header = NULL;
    rf_draft draft;
    rf_status st = make_header(&header, order, placed, described, err);
    st = st == RF_OK ? rf_draft_open(&draft, path, err)
                     : rf_fail_in(err, st, "cannot write %s", path);
    if (st == RF_OK)
        st = rf_draft_close(
            &draft, write_contents(&draft, header, order, placed, err), err);
    free(header);
    free(order);
    return st;
}
