/* YAML, and so JSON, as a tree of text that remembers its line numbers. */
#ifndef RF_FORMATS_YAML_H
#define RF_FORMATS_YAML_H

#include "core/text.h"

#define RF_YAML_MAX_BYTES ((size_t)1 << 20)
#define RF_YAML_MAX_DEPTH 16

typedef enum {
    RF_YAML_NULL,
    RF_YAML_SCALAR,
    RF_YAML_LIST,
    RF_YAML_MAP
} rf_yaml_kind;

typedef struct rf_yaml {
    rf_yaml_kind kind;
    size_t line;
    char *key;  /* within a map */
    char *text; /* of a scalar */
    struct rf_yaml *items;
    size_t count;
} rf_yaml;

/* One document, in UTF-8 or, with a byte-order mark, UTF-16. An empty one is
 * RF_YAML_NULL. Repeated keys and aliases are refused. */
rf_status rf_yaml_parse(rf_yaml *out, const char *bytes, size_t length,
                        rf_error *err);
rf_status rf_yaml_read(rf_yaml *out, const char *path, rf_error *err);
void rf_yaml_clear(rf_yaml *node);

const rf_yaml *rf_yaml_get(const rf_yaml *map, const char *key); /* or NULL */

/* Reads true, false and their other YAML spellings. */
bool rf_yaml_parse_bool(bool *out, const char *text);

/* Appends UTF-8 `value` as a scalar that reads back as the same text. */
void rf_yaml_append_scalar(rf_text *out, const char *value);

#endif
