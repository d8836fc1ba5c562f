#include "nn/names.h"

#include "core/memory.h"
#include <string.h>

#include "formats/json.h"

const char *const rf_name_kinds[] = {"features", "classes"};

static const struct {
    const char *noun, *key, *hashed_key;
} kinds[RF_NAME_KINDS] = {
    [RF_FEATURES] = {"feature", RF_KEY_FEATURES, RF_KEY_FEATURE_HASHES},
    [RF_CLASSES] = {"class", RF_KEY_CLASSES, RF_KEY_CLASS_HASHES},
};

void rf_names_clear(rf_names *names)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        rf_strings_clear(&names->of[kind]);
}

rf_status rf_names_record(rf_model *model, rf_name_kind kind,
                          const rf_strings *list, rf_error *err)
{
    if (list->count == 0)
        return RF_OK;
    const char *key = rf_name_is_hashed(list->items[0]) ? kinds[kind].hashed_key
                                                        : kinds[kind].key;
    char *text = rf_json_finish(rf_json_of_strings(list));
    rf_status st =
        text ? rf_model_set(model, key, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

rf_status rf_names_recall(rf_strings *list, const rf_model *model,
                          rf_name_kind kind, rf_error *err)
{
    const char *text = rf_model_get(model, kinds[kind].key);
    if (!text && !(text = rf_model_get(model, kinds[kind].hashed_key)))
        return RF_OK;
    json_t *array = NULL;
    if (rf_json_load(&array, text, strlen(text), err) == RF_ENOMEM)
        return RF_ENOMEM;
    size_t count = json_array_size(array);
    rf_status st = RF_OK;
    for (size_t i = 0;
         st == RF_OK && i < count && json_is_string(json_array_get(array, i));
         i++)
        st = rf_strings_add(list, json_string_value(json_array_get(array, i)),
                            err);
    json_decref(array);
    if (st == RF_OK && (count == 0 || list->count != count))
        return rf_fail(err, RF_EINVAL, "the %s are not a list of names",
                       rf_name_kinds[kind]);
    return st;
}

/* The first place of `name` from `first` on, or the list's length. */
static size_t place_of(const char *name, const rf_strings *list, size_t first)
{
    uint64_t hash = rf_name_hash(name);
    while (first < list->count && rf_name_hash(list->items[first]) != hash)
        first++;
    return first;
}

rf_status rf_names_compare(const rf_strings *own, const rf_strings *run,
                           rf_name_kind kind, rf_error *err)
{
    const char *noun = kinds[kind].noun;
    for (size_t i = 0; run->count && i < own->count; i++) {
        size_t place = place_of(own->items[i], run, i);
        if (place == run->count)
            return rf_fail(err, RF_EINVAL,
                           "the %s '%.200s' is not among the run's", noun,
                           own->items[i]);
        if (place != i)
            return rf_fail(err, RF_EINVAL,
                           "the %s '%.200s' is number %zu here, but number %zu "
                           "in the run",
                           noun, own->items[i], i + 1, place + 1);
    }
    if (own->count && own->count < run->count)
        return rf_fail(err, RF_EINVAL,
                       "the run's %s number %zu, '%.200s', is missing", noun,
                       own->count + 1, run->items[own->count]);
    return RF_OK;
}
