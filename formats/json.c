#include "formats/json.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"

#define MOST_FILE_BYTES ((size_t)1 << 20)

/* A tree takes up to eighty times the room of its text, so the values are
 * counted first. Each but the root follows a comma or an opening bracket. */
static size_t count_values(const char *text, size_t length)
{
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < length; i++)
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    return count;
}

static _Thread_local bool parsing;
static json_malloc_t allocate;
static void (*abandon)(void);

static void *allocate_or_abandon(size_t size)
{
    void *memory = allocate(size);
    if (!memory && parsing)
        abandon();
    return memory;
}

void rf_json_on_starving(void (*end_process)(void))
{
    json_free_t release;
    json_get_alloc_funcs(&allocate, &release);
    abandon = end_process;
    json_set_alloc_funcs(allocate_or_abandon, release);
}

rf_status rf_json_load(json_t **out, const char *text, size_t length,
                       rf_error *err)
{
    json_error_t why;
    errno = 0;
    parsing = true;
    json_t *value = json_loadb(text, length, JSON_REJECT_DUPLICATES, &why);
    parsing = false;
    if (!value)
        return errno == ENOMEM ? rf_fail_nomem(err)
                               : rf_fail(err, RF_EINVAL, "%s", why.text);
    *out = value;
    return RF_OK;
}

json_t *rf_json_of_source(const char *text)
{
    json_t *value = NULL;
    (void)rf_json_load(&value, text, strlen(text), &(rf_error){0});
    return value;
}

json_t *rf_json_of_file(const char *path)
{
    char *text;
    size_t length;
    if (rf_source_slurp(&text, &length, path, MOST_FILE_BYTES,
                        &(rf_error){0}) != RF_OK)
        return NULL;
    json_t *value = rf_json_of_source(text);
    free(text);
    return value;
}

rf_status rf_json_parse(json_t **out, const char *text, size_t length,
                        rf_error *err)
{
    if (count_values(text, length) > RF_JSON_MAX_VALUES)
        return rf_fail(err, RF_EINVAL, "more than %d JSON values",
                       RF_JSON_MAX_VALUES);
    return rf_json_load(out, text, length, err);
}

json_t *rf_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *rf_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *rf_json_of_text(const char *text)
{
    if (rf_text_is_utf8(text))
        return json_string(text);
    rf_path copy;
    snprintf(copy.text, sizeof copy.text, "%s", text);
    rf_text_defuse(copy.text);
    return json_string(copy.text);
}

json_t *rf_json_of_strings(const rf_strings *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        array = rf_json_append(array, json_string(list->items[i]));
    return array;
}

json_t *rf_json_of_shape(const rf_shape *shape)
{
    json_t *array = json_array();
    for (size_t i = 0; i < shape->rank; i++)
        array = rf_json_append(array, json_integer((json_int_t)shape->dims[i]));
    return array;
}

json_t *rf_json_of_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Not by json_dumps, which can leave a key out when its buffer fails to grow.
 */
char *rf_json_dump(const json_t *value, size_t flags)
{
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length ? rf_calloc(length + 1, 1) : NULL;
    if (text && json_dumpb(value, text, length, flags) == length)
        return text;
    free(text);
    return NULL;
}

char *rf_json_finish(json_t *value)
{
    /* Ten digits tell float32 values apart, and print 0.1 as 0.1. */
    char *text = rf_json_dump(value, JSON_REAL_PRECISION(10));
    json_decref(value);
    return text;
}
