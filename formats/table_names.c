#include "formats/table_names.h"

#include <string.h>

#include "core/memory.h"
#include "core/name_hash.h"
#include "formats/roster.h"

static rf_status enter(uint32_t *place, rf_roster *roster, const char *name,
                       rf_error *err)
{
    return rf_roster_enter(place, roster,
                           rf_hashed_name_of(rf_name_hash(name)).text, err);
}

/* Adds the names, numbering those that repeat, so that each has a place of its
 * own. */
static rf_status place_names(uint32_t *places, rf_roster *all,
                             const char *const *names, size_t count,
                             rf_error *err)
{
    rf_roster own = {0};
    uint32_t *repeats = rf_calloc(count, sizeof *repeats);
    rf_status st = repeats ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < count; i++) {
        uint32_t at;
        st = enter(&at, &own, names[i], err);
        if (st != RF_OK)
            break;
        char *key = rf_format("%u %s", repeats[at]++, own.names.items[at]);
        st = key ? rf_roster_enter(&places[i], all, key, err)
                 : rf_fail_nomem(err);
        free(key);
    }
    free(repeats);
    rf_roster_release(&own);
    return st;
}

rf_status rf_names_pair(size_t *twins, const char *const *wanted,
                        size_t wanted_count, const char *const *names,
                        size_t count, rf_error *err)
{
    /* Being placed first, the wanted names get their own numbers. */
    rf_roster all = {0};
    uint32_t *places = rf_malloc(rf_max(wanted_count, count), sizeof *places);
    rf_status st = places ? place_names(places, &all, wanted, wanted_count, err)
                          : rf_fail_nomem(err);
    if (st == RF_OK)
        st = place_names(places, &all, names, count, err);
    for (size_t i = 0; i < wanted_count; i++)
        twins[i] = SIZE_MAX;
    for (size_t i = 0; st == RF_OK && i < count; i++)
        if (places[i] < wanted_count)
            twins[places[i]] = i;
    free(places);
    rf_roster_release(&all);
    return st;
}

static rf_status lacks(const rf_sheet *sheet, const rf_strings *features,
                       size_t place, rf_error *err)
{
    if (rf_name_is_hashed(features->items[place]))
        return rf_fail(err, RF_EINVAL,
                       "%s lacks feature %zu of the model's %zu, which are the "
                       "columns of its run's first device",
                       sheet->path, place + 1, features->count);
    return rf_fail(err, RF_EINVAL, "%s lacks the model's feature '%.200s'",
                   sheet->path, features->items[place]);
}

rf_status rf_features_refuse(const rf_sheet *sheet, size_t column,
                             rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "%s has %s, which is not among the model's features; leave "
                   "it out with --ignore",
                   sheet->path, rf_sheet_column(sheet, column).text);
}

/* `all` is empty, and `found` has room for the features. */
static rf_status find(bool *marks, bool *found, rf_roster *all,
                      const rf_sheet *sheet, const rf_strings *features,
                      rf_error *err)
{
    uint32_t place;
    for (size_t i = 0; i < features->count; i++)
        RF_TRY(enter(&place, all, features->items[i], err));
    size_t distinct = all->names.count;
    for (size_t i = 0; i < sheet->width; i++) {
        RF_TRY(enter(&place, all, sheet->names[i], err));
        marks[i] = place < distinct;
        if (marks[i])
            found[place] = true;
    }
    /* A hash tells the user little, so that waits until a column can be named
     * in its place. */
    for (size_t i = 0; i < features->count; i++) {
        RF_TRY(enter(&place, all, features->items[i], err));
        if (!found[place] && !rf_name_is_hashed(features->items[i]))
            return lacks(sheet, features, i, err);
    }
    return RF_OK;
}

rf_status rf_features_find(bool **marks, const rf_sheet *sheet,
                           const rf_strings *features, rf_error *err)
{
    rf_roster all = {0};
    bool *found = rf_calloc(features->count, sizeof *found);
    *marks = rf_calloc(sheet->width, sizeof **marks);
    rf_status st = *marks && found
                       ? find(*marks, found, &all, sheet, features, err)
                       : rf_fail_nomem(err);
    free(found);
    rf_roster_release(&all);
    return st;
}

/* `names` has room for those of the columns, and `twins` for the features. */
static rf_status arrange(size_t *columns, size_t count, const char **names,
                         size_t *twins, const rf_sheet *sheet,
                         const rf_strings *features, rf_error *err)
{
    for (size_t i = 0; i < count; i++)
        names[i] = sheet->names[columns[i]];
    RF_TRY(rf_names_pair(twins, (const char *const *)features->items,
                         features->count, names, count, err));
    for (size_t i = 0; i < features->count; i++)
        if (twins[i] != SIZE_MAX)
            names[twins[i]] = NULL;
    for (size_t i = 0; i < count; i++)
        if (names[i])
            return rf_features_refuse(sheet, columns[i], err);
    for (size_t i = 0; i < features->count; i++) {
        if (twins[i] == SIZE_MAX)
            return lacks(sheet, features, i, err);
        twins[i] = columns[twins[i]];
    }
    memcpy(columns, twins, count * sizeof *columns);
    return RF_OK;
}

rf_status rf_features_arrange(size_t *columns, size_t count,
                              const rf_sheet *sheet, const rf_strings *features,
                              rf_error *err)
{
    const char **names = rf_calloc(sheet->width, sizeof *names);
    size_t *twins = rf_calloc(features->count, sizeof *twins);
    rf_status st = names && twins ? arrange(columns, count, names, twins, sheet,
                                            features, err)
                                  : rf_fail_nomem(err);
    free(names);
    free(twins);
    return st;
}
