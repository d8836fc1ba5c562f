#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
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
    if (st == RF_OK) {
        st = rf_json_parse(out, text, (size_t)length, err);
        if (st == RF_EINVAL)
            rf_error_prefix(err, "%s has a damaged header", path);
    }
    free(text);
    return st;
}

/* The tensors' values. Without a descriptor they can be read only in order. */
typedef struct {
    rf_depot depot;
    rf_source *source;
    int fd;
    uint64_t start;
    rf_path path;
    struct {
        uint64_t begin;
        rf_dtype dtype;
    } stored[];
} contents;

static rf_status read_bytes(void *out, const contents *c, size_t count,
                            uint64_t at, rf_error *err)
{
    return c->fd < 0 ? rf_source_read(out, c->source, count, err)
                     : rf_read_at(out, c->fd, count, c->start + at,
                                  c->path.text, err);
}

static rf_status read_values(void *out, const rf_tensor *t, rf_span span,
                             rf_error *err)
{
    const contents *c = (const contents *)t->depot;
    rf_dtype dtype = c->stored[t->place].dtype;
    size_t size = rf_dtype_size(dtype);
    uint64_t at = c->stored[t->place].begin + (uint64_t)span.first * size;
    if (dtype == RF_F32 || !rf_dtype_is_float(dtype))
        return read_bytes(out, c, span.count * size, at, err);
    float decoded[4096];
    double chunk[RF_COUNT(decoded)];
    for (size_t done = 0, step; done < span.count; done += step) {
        step = rf_min(span.count - done, RF_COUNT(decoded));
        RF_TRY(
            read_bytes(chunk, c, step * size, at + (uint64_t)done * size, err));
        rf_dtype_decode(decoded, chunk, dtype, step);
        memcpy((char *)out + done * sizeof *decoded, decoded,
               step * sizeof *decoded);
    }
    return RF_OK;
}

static void close_contents(rf_depot *depot)
{
    contents *c = (contents *)depot;
    if (c->fd >= 0)
        close(c->fd);
    free(c);
}

static rf_status read_data(rf_model *model, rf_source *source, const char *path,
                           entry *entries, size_t count, rf_error *err)
{
    contents *c = rf_malloc(1, sizeof *c + count * sizeof *c->stored);
    if (!c)
        return rf_fail_nomem(err);
    *c = (contents){{read_values, close_contents}, source, -1};
    model->depot = &c->depot;
    RF_TRY(rf_path_format(&c->path, err, "%s", path));
    RF_TRY(rf_source_defer(&c->fd, &c->start, source,
                           count ? entries[count - 1].end : 0, err));
    for (size_t i = 0; i < count; i++) {
        c->stored[i].begin = entries[i].begin;
        c->stored[i].dtype = entries[i].like.dtype;
        entries[i].like.depot = &c->depot;
        entries[i].like.place = i;
        RF_TRY(
            rf_model_declare(&(rf_tensor *){0}, model, &entries[i].like, err));
    }
    if (c->fd < 0)
        RF_TRY(rf_model_fetch(model, err));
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
    st = st == RF_OK ? read_data(model, source, path, entries, count, err)
                     : rf_fail_in(err, st, "%s", path);
    free(entries);
    return st;
}

rf_status rf_safetensors_open(rf_model **out, const char *path, rf_error *err)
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
    return rf_model_deliver(out, model, st);
}

rf_status rf_safetensors_read(rf_model **out, const char *path, rf_error *err)
{
    rf_model *model;
    RF_TRY(rf_safetensors_open(&model, path, err));
    return rf_model_deliver(out, model, rf_model_fetch(model, err));
}
