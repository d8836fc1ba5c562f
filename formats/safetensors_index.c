/* A sharded checkpoint: a JSON index whose weight_map gives each tensor's file.
 */
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "formats/source.h"

/* Keeps the files open. Each tensor is away in its own file's depot. */
typedef struct {
    rf_depot depot;
    size_t count;
    rf_model *files[RF_SAFETENSORS_MAX_FILES];
} file_set;

static void close_files(rf_depot *depot)
{
    file_set *set = (file_set *)depot;
    for (size_t i = 0; i < set->count; i++)
        rf_model_destroy(set->files[i]);
    free(set);
}

/* An index is a download, and must not lead out of its folder. */
static bool is_plain_name(const char *name)
{
    return name && name[0] && name[0] != '.' && !strpbrk(name, "/\\");
}

/* Makes the files' names the keys of `names`. */
static rf_status list_files(json_t *names, json_t *map, rf_error *err)
{
    if (json_object_size(map) > RF_SAFETENSORS_MAX_TENSORS)
        return rf_fail(err, RF_EINVAL, "it has more than %d tensors",
                       RF_SAFETENSORS_MAX_TENSORS);
    const char *tensor;
    json_t *file;
    json_object_foreach (map, tensor, file) {
        if (!is_plain_name(json_string_value(file)))
            return rf_fail(
                err, RF_EINVAL,
                "tensor '%s' needs the plain name of a file beside the index",
                tensor);
        if (json_object_set_new(names, json_string_value(file), json_null()) !=
            0)
            return rf_fail_nomem(err);
    }
    if (json_object_size(names) > RF_SAFETENSORS_MAX_FILES)
        return rf_fail(err, RF_EINVAL, "it names more than %d files",
                       RF_SAFETENSORS_MAX_FILES);
    return RF_OK;
}

static rf_status add_metadata(rf_model *model, const char *key,
                              const char *value, rf_error *err)
{
    RF_TRY(rf_model_set(model, key, value, err));
    if (model->keys.count > RF_SAFETENSORS_MAX_METADATA)
        return rf_fail(err, RF_EINVAL, "it has more than %d metadata keys",
                       RF_SAFETENSORS_MAX_METADATA);
    return RF_OK;
}

static rf_status take_file(rf_model *model, rf_model *file, const char *name,
                           const json_t *map, rf_error *err)
{
    for (rf_tensor *from = file->tensors; from < file->tensors + file->count;
         from++) {
        const char *home = json_string_value(json_object_get(map, from->name));
        if (!home)
            return rf_fail(err, RF_EINVAL,
                           "%s holds a tensor '%s' that is not listed", name,
                           from->name);
        if (strcmp(home, name) != 0)
            return rf_fail(err, RF_EINVAL,
                           "%s holds tensor '%s', which is listed under %s",
                           name, from->name, home);
        rf_tensor *t;
        RF_TRY(rf_model_declare(&t, model, from, err));
        t->data = from->data;
        from->data = NULL;
    }
    for (size_t i = 0; i < file->keys.count; i++)
        RF_TRY(add_metadata(model, file->keys.items[i], file->values.items[i],
                            err));
    return RF_OK;
}

static rf_status open_files(rf_model *model, json_t *names, const json_t *map,
                            const char *folder, rf_error *err)
{
    file_set *set = rf_calloc(1, sizeof *set);
    if (!set)
        return rf_fail_nomem(err);
    set->depot.close = close_files;
    model->depot = &set->depot;
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused) {
        rf_path path;
        RF_TRY(rf_path_join(&path, folder, name, err));
        if (!rf_path_exists(path.text))
            return rf_fail(err, RF_EINVAL,
                           "%s is missing; copy or download it again", name);
        RF_TRY(rf_safetensors_open(&set->files[set->count], path.text, err));
        RF_TRY(take_file(model, set->files[set->count++], name, map, err));
    }
    return RF_OK;
}

static int as_in_one_file(const void *left, const void *right)
{
    const rf_tensor *a = *(const rf_tensor *const *)left,
                    *b = *(const rf_tensor *const *)right;
    size_t a_size = rf_dtype_size(a->dtype), b_size = rf_dtype_size(b->dtype);
    if (a_size != b_size)
        return a_size > b_size ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* The safetensors library writes the widest types first, and each by name. In
 * that order, nothing depends on where the model was split. */
static rf_status sort_tensors(rf_model *model, rf_error *err)
{
    const rf_tensor **order =
        rf_malloc(model->count, sizeof(const rf_tensor *));
    if (!order)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < model->count; i++)
        order[i] = &model->tensors[i];
    qsort(order, model->count, sizeof(const rf_tensor *), as_in_one_file);
    rf_strings names = {0};
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < model->count; i++)
        st = rf_strings_add(&names, order[i]->name, err);
    if (st == RF_OK)
        st = rf_model_reorder(model, &names, err);
    model->ordered = false;
    rf_strings_clear(&names);
    free(order);
    return st;
}

static rf_status assemble(rf_model *model, json_t *names, const json_t *index,
                          const char *folder, rf_error *err)
{
    json_t *map = json_object_get(index, "weight_map"), *value;
    RF_TRY(list_files(names, map, err));
    RF_TRY(open_files(model, names, map, folder, err));
    const char *key;
    json_object_foreach (map, key, value) {
        if (!rf_model_find(model, key))
            return rf_fail(err, RF_EINVAL, "tensor '%s' is missing from %s",
                           key, json_string_value(value));
    }
    /* huggingface_hub records ties here, among the sizes. */
    json_t *metadata = json_object_get(index, "metadata");
    json_object_foreach (metadata, key, value) {
        if (json_is_string(value))
            RF_TRY(add_metadata(model, key, json_string_value(value), err));
    }
    return sort_tensors(model, err);
}

static rf_status read_index(json_t **out, const char *path, rf_error *err)
{
    char *text;
    size_t length;
    RF_TRY(
        rf_source_slurp(&text, &length, path, RF_SAFETENSORS_MAX_INDEX, err));
    size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    rf_status st = rf_json_parse(out, text + mark, length - mark, err);
    free(text);
    if (st == RF_EINVAL)
        rf_error_prefix(
            err, "%s is not a safetensors file, nor a sound index of some",
            path);
    RF_TRY(st);
    if (json_object_size(json_object_get(*out, "weight_map")) == 0)
        return rf_fail(err, RF_EINVAL,
                       "%s is not a safetensors file, nor an index of some: it "
                       "has no tensors in a weight_map",
                       path);
    return RF_OK;
}

rf_status rf_safetensors_open_index(rf_model **out, const char *path,
                                    rf_error *err)
{
    json_t *index = NULL, *names = json_object();
    rf_model *model = NULL;
    rf_status st = names ? read_index(&index, path, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_model_create(&model, err);
    if (st == RF_OK) {
        st = assemble(model, names, index, rf_path_parent(path).text, err);
        if (st != RF_OK)
            rf_error_prefix(err, "%s", path);
    }
    json_decref(names);
    json_decref(index);
    return rf_model_deliver(out, model, st);
}

rf_status rf_safetensors_detect_index(bool *out, const char *path,
                                      rf_error *err)
{
    char head[64] = {0};
    size_t length = 0;
    if (rf_source_is_file(path))
        RF_TRY(rf_source_peek(head, &length, path, sizeof head - 1, err));
    /* A header's length has zeros in it, and JSON has none. */
    *out = strlen(head) == length &&
           head[strspn(head, " \t\r\n\xEF\xBB\xBF")] == '{';
    return RF_OK;
}
