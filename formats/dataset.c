#include "formats/dataset.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "core/memory.h"

rf_extent_label rf_extent_describe(rf_extent e)
{
    rf_extent_label label;
    snprintf(label.text, sizeof label.text, "%zux%zux%zu", e.channels, e.height,
             e.width);
    return label;
}

static bool is_within_limits(rf_extent e)
{
    size_t values = rf_mul(e.channels, rf_mul(e.height, e.width));
    return values > 0 && values <= RF_MAX_EXAMPLE_VALUES;
}

rf_status rf_extent_parse(rf_extent *out, const char *text, rf_error *err)
{
    rf_strings words = {0};
    rf_status st = rf_strings_split(&words, text, 'x', err);
    uint64_t sizes[3] = {1, 1, 1};
    bool sound = words.count == 1 || words.count == 3;
    for (size_t i = 0; sound && i < words.count; i++)
        sound = rf_parse_count(&sizes[i], words.items[i]) &&
                sizes[i] <= RF_MAX_EXAMPLE_VALUES;
    rf_strings_clear(&words);
    rf_extent e = {(size_t)sizes[0], (size_t)sizes[1], (size_t)sizes[2]};
    if (st == RF_OK && (!sound || !is_within_limits(e)))
        st = rf_fail(
            err, RF_EINVAL,
            "'%s' is not a shape such as 3x32x32, of at most %zu values", text,
            RF_MAX_EXAMPLE_VALUES);
    if (st == RF_OK)
        *out = e;
    return st;
}

rf_status rf_dataset_create(rf_dataset **out, size_t count, rf_extent extent,
                            bool as_bytes, rf_error *err)
{
    size_t size = as_bytes ? 1 : sizeof(float);
    if (count == 0)
        return rf_fail(err, RF_EINVAL, "there are no examples");
    if (!is_within_limits(extent) || count > RF_MAX_EXAMPLES ||
        (uint64_t)count * rf_extent_values(extent) * size > RF_MAX_DATA_BYTES)
        return rf_fail(err, RF_EINVAL,
                       "%zu examples of %s are outside the limits of %zu "
                       "examples, 1 to %zu values each and %d GiB in all",
                       count, rf_extent_describe(extent).text, RF_MAX_EXAMPLES,
                       RF_MAX_EXAMPLE_VALUES, (int)(RF_MAX_DATA_BYTES >> 30));

    rf_dataset *data = rf_calloc(1, sizeof *data);
    if (!data)
        return rf_fail_nomem(err);
    void *values = rf_malloc(count, rf_extent_values(extent) * size);
    data->count = count;
    data->extent = extent;
    data->bytes = as_bytes ? values : NULL;
    data->reals = as_bytes ? NULL : values;
    data->labels = rf_malloc(count, sizeof *data->labels);
    if (!values || !data->labels) {
        rf_dataset_destroy(data);
        return rf_fail_nomem(err);
    }
    *out = data;
    return RF_OK;
}

void rf_dataset_destroy(rf_dataset *data)
{
    if (!data)
        return;
    free(data->bytes);
    free(data->reals);
    free(data->labels);
    free(data->owners);
    free(data->families);
    rf_strings_clear(&data->features);
    rf_strings_clear(&data->clients);
    rf_strings_clear(&data->classes);
    free(data);
}

/* Compares two pointers into lists of names. */
static int by_name(const void *a, const void *b)
{
    return strcmp(**(char **const *)a, **(char **const *)b);
}

static rf_status match_classes(uint32_t *places, const rf_strings *own,
                               const rf_strings *classes, rf_error *err)
{
    char ***sorted = rf_malloc(classes->count, sizeof *sorted);
    if (!sorted)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < classes->count; i++)
        sorted[i] = &classes->items[i];
    qsort(sorted, classes->count, sizeof *sorted, by_name);
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < own->count; i++) {
        char **name = &own->items[i],
             ***found = bsearch(&name, sorted, classes->count, sizeof *sorted,
                                by_name);
        if (found)
            places[i] = (uint32_t)(*found - classes->items);
        else
            st = rf_fail(err, RF_EINVAL,
                         "the class '%s' is not among the model's %zu, which "
                         "begin with '%s'",
                         *name, classes->count,
                         classes->count ? classes->items[0] : "");
    }
    free(sorted);
    return st;
}

static bool are_places(uint32_t *places, const rf_strings *names,
                       const rf_strings *classes)
{
    uint64_t place;
    for (size_t i = 0; i < classes->count; i++)
        if (rf_parse_count(&place, classes->items[i]))
            return false;
    for (size_t i = 0; i < names->count; i++) {
        if (!rf_parse_count(&place, names->items[i]) || place >= classes->count)
            return false;
        places[i] = (uint32_t)place;
    }
    return true;
}

rf_status rf_classes_match(uint32_t *places, const rf_strings *names,
                           const rf_strings *classes, rf_error *err)
{
    return are_places(places, names, classes)
               ? RF_OK
               : match_classes(places, names, classes, err);
}

rf_status rf_dataset_relabel(rf_dataset *data, const rf_strings *classes,
                             rf_error *err)
{
    rf_strings names = {0};
    uint32_t *places = rf_calloc(data->classes.count, sizeof *places);
    rf_status st = places
                       ? rf_classes_match(places, &data->classes, classes, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_strings_add_all(&names, classes, err);
    if (st == RF_OK) {
        for (size_t i = 0; i < data->count; i++)
            data->labels[i] = places[data->labels[i]];
        for (size_t i = 0;
             data->is_text && i < data->count * data->extent.width; i++)
            data->reals[i] = (float)places[(size_t)data->reals[i]];
        rf_strings old = data->classes;
        data->classes = names;
        names = old;
    }
    rf_strings_clear(&names);
    free(places);
    return st;
}

uint32_t rf_dataset_fingerprint(const rf_dataset *data)
{
    size_t values = data->count * rf_extent_values(data->extent);
    uLong crc = crc32_z(0, (const Bytef *)data->labels,
                        data->count * sizeof *data->labels);
    return (uint32_t)(data->bytes ? crc32_z(crc, data->bytes, values)
                                  : crc32_z(crc, (const Bytef *)data->reals,
                                            values * sizeof(float)));
}

rf_status rf_dataset_gather(rf_dataset **out, const rf_examples *examples,
                            rf_error *err)
{
    const rf_dataset *from = examples->data;
    rf_dataset *to;
    RF_TRY(rf_dataset_create(&to, examples->count, from->extent,
                             from->bytes != NULL, err));
    if (rf_strings_add_all(&to->classes, &from->classes, err) != RF_OK ||
        rf_strings_add_all(&to->features, &from->features, err) != RF_OK) {
        rf_dataset_destroy(to);
        return RF_ENOMEM;
    }
    to->is_text = from->is_text;
    size_t values = rf_extent_values(from->extent);
    for (size_t i = 0; i < examples->count; i++) {
        size_t index = rf_examples_at(examples, i);
        to->labels[i] = from->labels[index];
        if (from->bytes)
            memcpy(to->bytes + i * values, from->bytes + index * values,
                   values);
        else
            memcpy(to->reals + i * values, from->reals + index * values,
                   values * sizeof(float));
    }
    *out = to;
    return RF_OK;
}
