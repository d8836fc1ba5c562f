#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "formats/checkpoint.h"
#include "formats/json.h"
#include "formats/safetensors.h"

rf_tensor *rf_checkpoint_part(const rf_model *file, const char *name,
                              const char *part)
{
    char full[1024];
    int length = snprintf(full, sizeof full, "%s.%s", name, part);
    return length > 0 && (size_t)length < sizeof full
               ? rf_model_find(file, full)
               : NULL;
}

typedef struct {
    rf_tensor *u, *v, *omega, *index;
    rf_tensor *residual; /* or NULL */
} parts;

/* If `t` is one of a full set of parts, finds them and the name they share. */
static bool find_parts(parts *p, char *stem, size_t stem_size,
                       const rf_model *file, const rf_tensor *t)
{
    static const char *const suffixes[] = {".u",     ".v",        ".omega",
                                           ".index", ".residual", NULL};
    const char *dot = strrchr(t->name, '.');
    if (!dot || rf_word_index(suffixes, dot) < 0)
        return false;
    snprintf(stem, stem_size, "%.*s", (int)(dot - t->name), t->name);
    p->u = rf_checkpoint_part(file, stem, "u");
    p->v = rf_checkpoint_part(file, stem, "v");
    p->omega = rf_checkpoint_part(file, stem, "omega");
    p->index = rf_checkpoint_part(file, stem, "index");
    p->residual = rf_checkpoint_part(file, stem, "residual");
    return p->u && p->v && p->omega && p->index &&
           (t == p->u || t == p->v || t == p->omega || t == p->index ||
            t == p->residual);
}

static rf_status add_residual(rf_tensor *t, const rf_tensor *from,
                              rf_error *err)
{
    if (from->dtype != RF_BF16 || !rf_shape_equal(&from->shape, &t->shape))
        return rf_fail(err, RF_EINVAL, "'%s' must be BF16 %s", from->name,
                       rf_shape_describe(&t->shape).text);
    size_t total = rf_tensor_values(from, 0);
    t->residual = rf_malloc(total, sizeof *t->residual);
    float *values = rf_malloc(RF_BLOCK_VALUES, sizeof *values);
    rf_status st = t->residual && values ? RF_OK : rf_fail_nomem(err);
    for (size_t at = 0; st == RF_OK && at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        st = rf_tensor_read(values, from, block, err);
        if (st == RF_OK)
            rf_dtype_encode(t->residual + at, values, RF_BF16, block.count);
    }
    free(values);
    return st;
}

static rf_status add_terms(rf_model *model, char *name, const parts *p,
                           rf_error *err)
{
    size_t rows = rf_tensor_rows(p->u), n = rf_tensor_cols(p->u),
           cols = rf_tensor_cols(p->v);
    rf_shape vector = {1, {n}};
    if (!rf_tensor_is_matrix(p->u) || !rf_tensor_is_matrix(p->v) ||
        rf_tensor_rows(p->v) != n ||
        !rf_shape_equal(&p->omega->shape, &vector) ||
        !rf_dtype_is_float(p->omega->dtype) ||
        !rf_shape_equal(&p->index->shape, &vector) || p->index->dtype != RF_I32)
        return rf_fail(err, RF_EINVAL,
                       "'%s' needs floating u (rows, n), v (n, cols) and omega "
                       "(n), and an I32 index (n)",
                       name);
    rf_tensor *all[] = {p->u, p->v, p->omega, p->index};
    for (size_t i = 0; i < RF_COUNT(all); i++)
        RF_TRY(rf_tensor_fetch(all[i], err));
    const int32_t *index = p->index->data;
    for (size_t i = 0; i < n; i++)
        if (index[i] <= (i ? index[i - 1] : -1) ||
            (size_t)index[i] >= rf_min(rows, cols))
            return rf_fail(err, RF_EINVAL,
                           "'%s.index' must ascend from 0 or more to below %zu",
                           name, rf_min(rows, cols));

    rf_tensor *t, like = {.name = name,
                          .role = RF_ROLE_FACTOR,
                          .shape = {2, {rows, cols}}};
    RF_TRY(rf_model_add(&t, model, &like, n, err));
    memcpy(rf_tensor_u(t), p->u->data, rf_tensor_bytes(p->u, 0));
    memcpy(rf_tensor_v(t), p->v->data, rf_tensor_bytes(p->v, 0));
    memcpy(t->omega, p->omega->data, n * sizeof *t->omega);
    memcpy(t->index, index, n * sizeof *t->index);
    return p->residual ? add_residual(t, p->residual, err) : RF_OK;
}

/* Takes the values of `from` over, where copying would double the peak. */
static rf_status add_whole(rf_model *model, rf_tensor *from, rf_error *err)
{
    rf_tensor *t;
    RF_TRY(rf_model_declare(&t, model, from, err));
    t->data = from->data;
    from->data = NULL;
    if (rf_text_ends_with(t->name, "running_mean") ||
        rf_text_ends_with(t->name, "running_var") ||
        rf_text_ends_with(t->name, "mask"))
        t->role = RF_ROLE_BUFFER;
    /* GPT-2's causal masks, which older checkpoints hold. */
    if ((rf_text_ends_with(t->name, "attn.bias") && t->shape.rank == 4) ||
        rf_text_ends_with(t->name, "attn.masked_bias"))
        t->role = RF_ROLE_FROZEN;
    return RF_OK;
}

static rf_status gather_tensors(rf_model *model, rf_model *file, rf_error *err)
{
    for (rf_tensor *t = file->tensors; t < file->tensors + file->count; t++) {
        char stem[1024];
        parts p;
        if (!find_parts(&p, stem, sizeof stem, file, t))
            RF_TRY(add_whole(model, t, err));
        else if (t == p.u)
            RF_TRY(add_terms(model, stem, &p, err));
    }
    return RF_OK;
}

/* Writers leave a tie as a key that is no tensor, with a value that is one.
 * Asking for a dot keeps a note such as "output": "head" from being read so. */
static bool looks_like_tie(const char *key)
{
    static const char ours[] = "refract.";
    return strchr(key, '.') && strncmp(key, ours, strlen(ours)) != 0;
}

static rf_status gather_metadata(rf_model *model, const rf_model *file,
                                 rf_error *err)
{
    for (size_t i = 0; i < file->keys.count; i++) {
        const char *key = file->keys.items[i], *value = file->values.items[i];
        rf_tensor *stored = rf_model_find(model, value);
        const rf_tensor *named = stored ? rf_model_find(model, key) : NULL;
        bool tied = named && named == stored && strcmp(key, stored->name) != 0;
        if (stored && !named && looks_like_tie(key))
            RF_TRY(rf_strings_add(&stored->ties, key, err));
        else if (!tied && strcmp(key, RF_KEY_TENSORS) != 0)
            RF_TRY(rf_model_set(model, key, value, err));
    }
    return RF_OK;
}

/* A recorded tie holds while the file's metadata still state it. */
static rf_status restore_ties(rf_tensor *t, const json_t *ties,
                              const rf_model *model, const rf_model *file,
                              rf_error *err)
{
    size_t count = rf_min(json_array_size(ties), file->keys.count);
    for (size_t i = 0; i < count; i++) {
        const char *tie = json_string_value(json_array_get(ties, i));
        const char *stored = tie ? rf_model_get(file, tie) : NULL;
        if (stored && strcmp(stored, t->name) == 0 &&
            !rf_model_find(model, tie))
            RF_TRY(rf_strings_add(&t->ties, tie, err));
    }
    return RF_OK;
}

static int word_at(const json_t *record, const char *key,
                   const char *const *words)
{
    const char *word = json_string_value(json_object_get(record, key));
    return word ? rf_word_index(words, word) : -1;
}

/* Other tools edit tensors and copy the metadata along, so a record counts only
 * as far as it still fits. Returns whether its role did. */
static bool apply_record(rf_tensor *t, const json_t *record)
{
    const json_t *dims = json_object_get(record, "shape");
    rf_tensor recorded = {.shape.rank =
                              rf_min(json_array_size(dims), RF_MAX_DIMS)};
    for (size_t i = 0; i < recorded.shape.rank; i++)
        recorded.shape.dims[i] =
            (size_t)json_integer_value(json_array_get(dims, i));
    if (t->terms && recorded.shape.rank >= 2 &&
        rf_tensor_rows(&recorded) == rf_tensor_rows(t) &&
        rf_tensor_cols(&recorded) == rf_tensor_cols(t))
        t->shape = recorded.shape;

    int dtype = word_at(record, "dtype", rf_dtype_names);
    if (t->dtype == RF_F32 && dtype >= 0 && rf_dtype_is_float((rf_dtype)dtype))
        t->dtype = (rf_dtype)dtype;

    int role = word_at(record, "role", rf_role_names);
    if (role < 0 || (role == RF_ROLE_FACTOR && !rf_tensor_is_matrix(t)))
        return false;
    if (!t->terms && (rf_dtype_is_float(t->dtype) || role == RF_ROLE_FROZEN))
        t->role = (rf_role)role;
    return true;
}

static rf_status apply_records(rf_model *model, const rf_model *file,
                               rf_error *err)
{
    const char *text = rf_model_get(file, RF_KEY_TENSORS);
    if (!text)
        return RF_OK;
    json_t *all;
    rf_status st = rf_json_parse(&all, text, strlen(text), err);
    if (st == RF_EINVAL)
        rf_error_prefix(err, "its " RF_KEY_TENSORS " metadata are damaged");
    RF_TRY(st);
    const json_t *records = json_object_get(all, "tensors");
    rf_strings order = {0};
    for (size_t i = 0; st == RF_OK && i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        const char *name = json_string_value(json_object_get(record, "name"));
        rf_tensor *t = name ? rf_model_find(model, name) : NULL;
        if (!t)
            continue;
        st = restore_ties(t, json_object_get(record, "ties"), model, file, err);
        if (st == RF_OK && apply_record(t, record))
            st = rf_strings_add(&order, t->name, err);
    }
    if (st == RF_OK)
        st = rf_model_reorder(model, &order, err);
    model->roles_chosen =
        model->ordered && json_is_true(json_object_get(all, "roles_chosen"));
    model->ordered &= json_is_true(json_object_get(all, "ordered"));
    rf_strings_clear(&order);
    json_decref(all);
    return st;
}

static rf_status interpret(rf_model *model, rf_model *file, rf_error *err)
{
    const char *format = rf_model_get(file, RF_KEY_FORMAT);
    uint64_t version = 0;
    if (format &&
        (!rf_parse_count(&version, format) || version > RF_CHECKPOINT_FORMAT))
        return rf_fail(err, RF_EINVAL,
                       "it has format '%s', and this Refract reads up to %d; "
                       "upgrade Refract",
                       format, RF_CHECKPOINT_FORMAT);
    model->depot = file->depot;
    file->depot = NULL;
    RF_TRY(gather_tensors(model, file, err));
    RF_TRY(apply_records(model, file, err));
    return gather_metadata(model, file, err);
}

rf_status rf_checkpoint_open(rf_model **out, const char *path, rf_error *err)
{
    rf_path found;
    RF_TRY(rf_checkpoint_locate(&found, path, err));
    bool sharded;
    RF_TRY(rf_safetensors_detect_index(&sharded, found.text, err));
    rf_model *file, *model = NULL;
    RF_TRY(sharded ? rf_safetensors_open_index(&file, found.text, err)
                   : rf_safetensors_open(&file, found.text, err));
    rf_status st = rf_model_create(&model, err);
    if (st == RF_OK)
        st = interpret(model, file, err);
    rf_model_destroy(file);
    if (st != RF_OK)
        rf_error_prefix(err, "%s", found.text);

    /* Any other file may merely lie beside some model's configuration. */
    bool owns_folder = sharded || rf_path_is_folder(path) ||
                       strcmp(rf_path_name(path), RF_WEIGHTS_FILE) == 0;
    if (st == RF_OK && owns_folder)
        st = rf_checkpoint_configure(model, rf_path_parent(found.text).text,
                                     err);
    return rf_model_deliver(out, model, st);
}

rf_status rf_checkpoint_read(rf_model **out, const char *path, rf_error *err)
{
    rf_model *model;
    RF_TRY(rf_checkpoint_open(&model, path, err));
    return rf_model_deliver(out, model, rf_model_fetch(model, err));
}
