#include <inttypes.h>
#include <string.h>

#include "core/memory.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "formats/source.h"

typedef struct {
    rf_tensor like; /* its name is borrowed from the header */
    uint64_t begin, end;
} entry;

static bool read_sizes(uint64_t *out, const json_t *array, size_t most)
{
    if (!json_is_array(array) || json_array_size(array) > most)
        return false;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        out[i] = (uint64_t)json_integer_value(item);
    }
    return true;
}

static rf_status parse_entry(entry *e, const char *name, const json_t *info,
                             rf_error *err)
{
    const char *type = json_string_value(json_object_get(info, "dtype"));
    int dtype = type ? rf_word_index(rf_dtype_names, type) : -1;
    if (dtype < 0)
        return rf_fail(err, RF_EINVAL,
                       "tensor '%s' has the unsupported type '%s'", name,
                       type ? type : "");

    uint64_t dims[RF_MAX_DIMS] = {0}, offsets[2] = {0};
    const json_t *shape = json_object_get(info, "shape"),
                 *span = json_object_get(info, "data_offsets");
    if (!read_sizes(dims, shape, RF_MAX_DIMS))
        return rf_fail(err, RF_EINVAL,
                       "tensor '%s' needs a shape of at most %d whole numbers",
                       name, RF_MAX_DIMS);
    if (!read_sizes(offsets, span, 2) || json_array_size(span) != 2 ||
        offsets[1] < offsets[0])
        return rf_fail(err, RF_EINVAL, "tensor '%s' has malformed data_offsets",
                       name);

    *e = (entry){.begin = offsets[0], .end = offsets[1]};
    e->like.name = (char *)name;
    e->like.dtype = (rf_dtype)dtype;
    e->like.role =
        rf_dtype_is_float(e->like.dtype) ? RF_ROLE_DENSE : RF_ROLE_BUFFER;
    e->like.shape.rank = json_array_size(shape);
    for (size_t i = 0; i < e->like.shape.rank; i++)
        e->like.shape.dims[i] = dims[i] < SIZE_MAX ? (size_t)dims[i] : SIZE_MAX;
    size_t bytes =
        rf_mul(rf_shape_count(&e->like.shape), rf_dtype_size(e->like.dtype));
    if (bytes == SIZE_MAX || bytes != e->end - e->begin)
        return rf_fail(err, RF_EINVAL,
                       "tensor '%s' has %" PRIu64 " bytes, which is not %s %s",
                       name, e->end - e->begin, type,
                       rf_shape_describe(&e->like.shape).text);
    return RF_OK;
}

static rf_status parse_metadata(rf_model *model, json_t *metadata,
                                rf_error *err)
{
    if (!json_is_null(metadata) && !json_is_object(metadata))
        return rf_fail(err, RF_EINVAL, "its metadata are not a JSON object");
    if (json_object_size(metadata) > RF_SAFETENSORS_MAX_METADATA)
        return rf_fail(err, RF_EINVAL, "it has more than %d metadata keys",
                       RF_SAFETENSORS_MAX_METADATA);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return rf_fail(err, RF_EINVAL,
                           "the metadata value of '%s' is not a string", key);
        RF_TRY(rf_model_set(model, key, json_string_value(value), err));
    }
    return RF_OK;
}

static int by_offset(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->like.name, b->like.name);
}

/* Leaves the entries in the order of their data, which they must tile. */
static rf_status parse_header(entry *entries, size_t *count, rf_model *model,
                              json_t *header, rf_error *err)
{
    const char *name;
    json_t *info;
    json_object_foreach (header, name, info) {
        if (strcmp(name, RF_SAFETENSORS_METADATA) == 0)
            RF_TRY(parse_metadata(model, info, err));
        else
            RF_TRY(parse_entry(&entries[(*count)++], name, info, err));
    }
    qsort(entries, *count, sizeof *entries, by_offset);
    for (size_t i = 0; i < *count; i++) {
        uint64_t expected = i ? entries[i - 1].end : 0;
        if (entries[i].begin != expected)
            return rf_fail(
                err, RF_EINVAL, "tensor '%s' %s", entries[i].like.name,
                entries[i].begin < expected ? "overlaps another"
                                            : "follows a hole in the data");
    }
    return RF_OK;
}

static rf_status read_header(json_t **out, rf_source *source, const char *path,
                             rf_error *err)
{
    char start[9];
    uint64_t length = 0;
    if (rf_source_read(start, source, sizeof start, err) == RF_OK)
        memcpy(&length, start, sizeof length);
    bool padded = length >= 2 && length <= RF_SAFETENSORS_MAX_HEADER &&
                  start[8] && strchr(" \t\r\n", start[8]);
    if (length < 2 || (start[8] != '{' && !padded))
        return rf_source_misfit(path, "a safetensors file", err);
    if (length > RF_SAFETENSORS_MAX_HEADER)
        return rf_fail(err, RF_EINVAL,
                       "%s claims a header of %" PRIu64
                       " bytes; the limit is %d",
                       path, length, RF_SAFETENSORS_MAX_HEADER);
    RF_TRY(rf_source_expect(source, length - 1, err));

    char *text = rf_malloc((size_t)length, 1);
    if (!text)
        return rf_fail_nomem(err);
    text[0] = start[8];
    rf_status st = rf_source_read(text + 1, source, (size_t)length - 1, err);
    if (st == RF_OK && rf_json_parse(out, text, (size_t)length, err) != RF_OK)
        st = rf_fail_in(err, RF_EINVAL, "%s has a damaged header", path);
    free(text);
    return st;
}

static rf_status read_values(rf_tensor *t, rf_source *source, rf_error *err)
{
    size_t count = rf_tensor_values(t, 0), size = rf_dtype_size(t->dtype);
    if (t->dtype == RF_F32 || !rf_dtype_is_float(t->dtype))
        return rf_source_read(t->data, source, count * size, err);
    char chunk[16384];
    for (size_t done = 0, step; done < count; done += step) {
        step = rf_min(count - done, sizeof chunk / size);
        RF_TRY(rf_source_read(chunk, source, step * size, err));
        rf_dtype_decode((float *)t->data + done, chunk, t->dtype, step);
    }
    return RF_OK;
}

static rf_status read_data(rf_model *model, rf_source *source,
                           const entry *entries, size_t count, rf_error *err)
{
    RF_TRY(rf_source_expect(source, count ? entries[count - 1].end : 0, err));
    for (size_t i = 0; i < count; i++) {
        rf_tensor *t;
        RF_TRY(rf_model_add(&t, model, &entries[i].like, 0, err));
        RF_TRY(read_values(t, source, err));
    }
    return rf_source_finish(source, err);
}

static rf_status read_described(rf_model *model, rf_source *source,
                                json_t *header, const char *path, rf_error *err)
{
    if (!json_is_object(header))
        return rf_source_misfit(path, "a safetensors file", err);
    size_t others = json_object_get(header, RF_SAFETENSORS_METADATA) != NULL;
    if (json_object_size(header) - others > RF_SAFETENSORS_MAX_TENSORS)
        return rf_fail(err, RF_EINVAL, "%s has more than %d tensors", path,
                       RF_SAFETENSORS_MAX_TENSORS);
    entry *entries = rf_malloc(json_object_size(header), sizeof *entries);
    if (!entries)
        return rf_fail_nomem(err);
    size_t count = 0;
    rf_status st = parse_header(entries, &count, model, header, err);
    st = st == RF_OK ? read_data(model, source, entries, count, err)
                     : rf_fail_in(err, st, "%s", path);
    free(entries);
    return st;
}

rf_status rf_safetensors_read(rf_model **out, const char *path, rf_error *err)
{
    rf_source *source;
    RF_TRY(rf_source_open(&source, path, err));
    json_t *header = NULL;
    rf_model *model = NULL;
    rf_status st = read_header(&header, source, path, err);
    if (st == RF_OK)
        st = rf_model_create(&model, err);
    if (st == RF_OK)
        st = read_described(model, source, header, path, err);
    json_decref(header);
    rf_source_close(source);
    if (st != RF_OK) {
        rf_model_destroy(model);
        return st;
    }
    *out = model;
    return RF_OK;
}
