/* The few things that we do with Jansson more than once. */
#ifndef RF_FORMATS_JSON_H
#define RF_FORMATS_JSON_H

#include <jansson.h>

#include "core/tensor.h"

/* Enough for a header of the most tensors, each of the most dimensions. */
#define RF_JSON_MAX_VALUES 3000000

/* An object or an array without repeated keys. The message gives only the
 * cause, for the caller to put in context. Never call Jansson's json_load
 * functions, which corrupt memory when an allocation fails. */
rf_status rf_json_parse(json_t **out, const char *text, size_t length,
                        rf_error *err);

/* The same for what Refract itself has written, of any size. */
rf_status rf_json_load(json_t **out, const char *text, size_t length,
                       rf_error *err);

/* An object's member, or 0 or "" if it has none of that type. */
static inline json_int_t rf_json_integer_at(const json_t *object,
                                            const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline double rf_json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *rf_json_string_at(const json_t *object,
                                            const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Each of these returns NULL when it fails, and takes NULL as a failure before
 * it, so a caller checks only the last. */

/* Appends `item` to `array`, taking over both. */
json_t *rf_json_append(json_t *array, json_t *item);

/* Sets `key` in `object`, taking over `object` and `value`. */
json_t *rf_json_set(json_t *object, const char *key, json_t *value);

json_t *rf_json_of_source(const char *text); /* parsed */
json_t *rf_json_of_file(const char *path);   /* of up to 1 MiB */
json_t *rf_json_of_text(
    const char *text); /* a path or a name, even if it is not UTF-8 */
json_t *rf_json_of_strings(const rf_strings *list);
json_t *rf_json_of_shape(const rf_shape *shape);
json_t *rf_json_of_real(double value); /* null if it is not finite */

char *rf_json_dump(const json_t *value, size_t flags); /* to be freed */

/* Releases `value` and returns it as one line of text, to be freed. */
char *rf_json_finish(json_t *value);

#endif
