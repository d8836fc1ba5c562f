/* The names of a model's features and classes, in the order of its inputs and
 * outputs. A list that a server learnt from a device is hashed. */
#ifndef RF_NN_NAMES_H
#define RF_NN_NAMES_H

#include "core/model.h"
#include "core/name_hash.h"

/* Metadata keys; docs/formats.md describes them. */
#define RF_KEY_FEATURES "refract.features"
#define RF_KEY_CLASSES "refract.classes"
#define RF_KEY_FEATURE_HASHES "refract.feature_hashes"
#define RF_KEY_CLASS_HASHES "refract.class_hashes"

typedef enum { RF_FEATURES, RF_CLASSES, RF_NAME_KINDS } rf_name_kind;
extern const char *const rf_name_kinds[]; /* "features" and "classes" */

/* A list is empty if its names are not known. */
typedef struct {
    rf_strings of[RF_NAME_KINDS];
} rf_names;

void rf_names_clear(rf_names *names);

/* To and from a model's metadata. An empty list records nothing, and a model
 * without one adds nothing to `list`. */
rf_status rf_names_record(rf_model *model, rf_name_kind kind,
                          const rf_strings *list, rf_error *err);
rf_status rf_names_recall(rf_strings *list, const rf_model *model,
                          rf_name_kind kind, rf_error *err);

/* RF_EINVAL, naming the first that differs, unless the lists are the same in
 * the same order or one is empty. */
rf_status rf_names_compare(const rf_strings *own, const rf_strings *run,
                           rf_name_kind kind, rf_error *err);

#endif
