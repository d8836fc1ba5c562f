/* The few things that we do with Jansson more than once. */
#ifndef RF_FORMATS_JSON_H
#define RF_FORMATS_JSON_H

#include <jansson.h>

#include "core/tensor.h"

/* Enough for a header of the most tensors, each of the most dimensions. */
#define RF_JSON_MAX_VALUES 3000000

/* An object or an array without repeated keys. The message gives only the
 * cause, for the caller to put in context. */
rf_status rf_json_parse(json_t **out, const char *text, size_t length,
                        rf_error *err);

/* Each of these returns NULL when it fails, and takes NULL as a failure before
 * it, so a caller checks only the last. */

/* Appends `item` to `array`, taking over both. */
json_t *rf_json_append(json_t *array, json_t *item);

/* Sets `key` in `object`, taking over `object` and `value`. */
json_t *rf_json_set(json_t *object, const char *key, json_t *value);

json_t *rf_json_of_strings(const rf_strings *list);
json_t *rf_json_of_shape(const rf_shape *shape);
json_t *rf_json_of_real(double value); /* null if it is not finite */

/* Releases `value` and returns it as one line of text, to be freed. */
char *rf_json_finish(json_t *value);

#endif
