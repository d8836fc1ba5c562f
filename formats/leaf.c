/* Sets of examples from LEAF's files, with each user as a client. */
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/leaf_file.h"
#include "formats/source.h"
#include "formats/utf8.h"

/* ---- Finding the files --------------------------------------------------- */

static bool is_json_name(const char *name)
{
    return rf_text_ends_with(name, ".json") ||
           rf_text_ends_with(name, ".json.gz");
}

static int by_version(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* Whether `name` has the word with no letter next to it, as in "all_test_9". */
static bool has_word(const char *name, const char *word)
{
    for (const char *at = name; (at = strcasestr(at, word)); at++) {
        int before = at > name ? at[-1] | 0x20 : 0,
            after = at[strlen(word)] | 0x20;
        if ((before < 'a' || before > 'z') && (after < 'a' || after > 'z'))
            return true;
    }
    return false;
}

/* As in all_data_test_9.json or mytest.json. */
static rf_set set_of(const char *name)
{
    return (has_word(name, "test") || has_word(name, "mytest")) &&
                   !has_word(name, "train")
               ? RF_TEST_SET
               : RF_TRAIN_SET;
}

/* Adds the JSON files of `sets`, if one of them is LEAF's. A file that is there
 * both packed and unpacked counts once. */
static rf_status list_files(rf_strings *paths, const char *folder,
                            unsigned sets, rf_error *err)
{
    if (!rf_path_is_folder(folder))
        return RF_OK;
    rf_strings names = {0};
    bool recognized = false;
    rf_status st = rf_folder_list(&names, folder, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        const char *name = names.items[i], *last = i ? names.items[i - 1] : "";
        bool repeats = *last && strncmp(name, last, strlen(last)) == 0 &&
                       strcmp(name + strlen(last), ".gz") == 0;
        if (!is_json_name(name) || repeats || !(set_of(name) & sets))
            continue;
        rf_path path;
        st = rf_path_join(&path, folder, name, err);
        if (st == RF_OK)
            st = rf_strings_add(paths, path.text, err);
        recognized =
            recognized || (st == RF_OK && rf_leaf_recognizes(path.text));
    }
    rf_strings_clear(&names);
    if (recognized)
        qsort(paths->items, paths->count, sizeof *paths->items, by_version);
    else
        rf_strings_clear(paths);
    return st;
}

static rf_status find_files(rf_strings *paths, const char *path, rf_set set,
                            rf_error *err)
{
    static const char *const train[] = {"train", "data/train", NULL};
    static const char *const test[] = {"test", "data/test", "val", "data/val",
                                       NULL};
    if (!rf_path_is_folder(path))
        return set == RF_TRAIN_SET && rf_leaf_recognizes(path)
                   ? rf_strings_add(paths, path, err)
                   : RF_OK;
    for (const char *const *name = set == RF_TRAIN_SET ? train : test;
         *name && !paths->count; name++) {
        rf_path folder;
        RF_TRY(rf_path_join(&folder, path, *name, err));
        RF_TRY(list_files(paths, folder.text, RF_TRAIN_SET | RF_TEST_SET, err));
    }
    return paths->count ? RF_OK : list_files(paths, path, set, err);
}

static rf_status probe_leaf(unsigned *sets, const char *path, rf_error *err)
{
    *sets = 0;
    for (unsigned set = RF_TRAIN_SET; set <= RF_TEST_SET; set *= 2) {
        rf_strings paths = {0};
        rf_status st = find_files(&paths, path, set, err);
        *sets |= paths.count ? set : 0;
        rf_strings_clear(&paths);
        RF_TRY(st);
    }
    return RF_OK;
}

/* Among LEAF's files, any other JSON object is a note of some kind. What is not
 * even JSON was probably meant to be one of them. */
static rf_status pile_up(rf_leaf_pile *pile, const rf_strings *paths,
                         const rf_reading *how, rf_error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (rf_leaf_recognizes(path)) {
            RF_TRY(rf_leaf_add_file(pile, path, how->unlabelled, err));
        } else if (rf_leaf_is_json(path)) {
            rf_reading_note(how, "left out %s, which has no user_data", path);
        } else {
            return rf_source_misfit(path, "LEAF's JSON", err);
        }
    }
    return RF_OK;
}

/* ---- Text ---------------------------------------------------------------- */

static rf_status enter_character(uint32_t *place, rf_roster *roster, float code,
                                 rf_error *err)
{
    char name[8];
    rf_utf8_encode(name, (uint32_t)code);
    return rf_roster_enter(place, roster, name, err);
}

/* Whether the example's characters are all among the first `known` of
 * `alphabet`, which gains the others. */
static rf_status is_spelled_with(bool *spelled, rf_roster *alphabet,
                                 size_t known, const float *text, size_t length,
                                 const char *label, rf_error *err)
{
    uint32_t place = 0;
    if (label)
        RF_TRY(rf_roster_enter(&place, alphabet, label, err));
    for (size_t i = 0; place < known && i < length; i++)
        RF_TRY(enter_character(&place, alphabet, text[i], err));
    *spelled = place < known;
    return RF_OK;
}

static const char *label_of(const rf_leaf_pile *pile, size_t i)
{
    uint32_t label = pile->examples[i].label;
    return label == RF_LEAF_UNLABELLED ? NULL : pile->labels.names.items[label];
}

/* Keeps the end of each text, as much as the model takes, and leaves out the
 * examples with characters that it lacks. */
static rf_status fit_text(rf_leaf_pile *pile, const char *path,
                          const rf_reading *how, rf_error *err)
{
    size_t stored = pile->axes.sizes[0],
           wanted = how->window ? how->window : how->extent.width;
    size_t length = wanted ? wanted : stored, kept = 0;
    if (length > stored)
        return rf_fail(
            err, RF_EINVAL,
            "its texts have %zu characters, fewer than the %zu needed", stored,
            length);
    rf_roster alphabet = {0};
    rf_status st = RF_OK;
    uint32_t place;
    for (size_t i = 0; st == RF_OK && how->classes && i < how->classes->count;
         i++)
        st = rf_roster_enter(&place, &alphabet, how->classes->items[i], err);
    size_t known = alphabet.names.count;
    for (size_t i = 0; st == RF_OK && i < pile->count; i++) {
        const float *text = pile->values + (i + 1) * stored - length;
        bool spelled = true;
        if (known)
            st = is_spelled_with(&spelled, &alphabet, known, text, length,
                                 label_of(pile, i), err);
        if (spelled) {
            memmove(pile->values + kept * length, text, length * sizeof *text);
            pile->examples[kept++] = pile->examples[i];
        }
    }
    rf_roster_release(&alphabet);
    RF_TRY(st);
    if (length < stored)
        rf_reading_note(how,
                        "%s: kept the last %zu of each text's %zu characters",
                        path, length, stored);
    if (kept < pile->count)
        rf_reading_note(how,
                        "%s: left out %zu of %zu examples, for characters that "
                        "the model lacks",
                        path, pile->count - kept, pile->count);
    pile->count = kept;
    pile->axes = (rf_axes){1, {length}, {1, 1, length}, {1}};
    return RF_OK;
}

/* Turns code points into places among the sorted characters, which `roster`
 * has so far only from the labels. */
static rf_status number_characters(rf_dataset *data, rf_roster *roster,
                                   bool labelled, rf_error *err)
{
    size_t count = data->count * data->extent.width;
    for (size_t i = 0; i < count; i++) {
        uint32_t place;
        RF_TRY(enter_character(&place, roster, data->reals[i], err));
        data->reals[i] = (float)place;
    }
    if (roster->names.count > RF_MAX_CLASSES)
        return rf_fail(
            err, RF_EINVAL,
            "there are more than the limit of %d different characters",
            RF_MAX_CLASSES);
    uint32_t *moved;
    RF_TRY(rf_roster_sort(&data->classes, &moved, roster, err));
    for (size_t i = 0; i < count; i++)
        data->reals[i] = (float)moved[(size_t)data->reals[i]];
    for (size_t i = 0; labelled && i < data->count; i++)
        data->labels[i] = moved[data->labels[i]];
    free(moved);
    return RF_OK;
}

/* ---- A set --------------------------------------------------------------- */

/* `spare` has room for one example. */
static void reorder_axes(rf_dataset *data, const rf_axes *axes, float *spare)
{
    size_t each = rf_extent_values(data->extent), sizes[RF_MAX_AXES];
    for (size_t i = 0; i < RF_MAX_AXES; i++)
        sizes[i] = i < axes->rank ? axes->sizes[i] : 1;
    for (size_t n = 0; n < data->count; n++) {
        float *example = data->reals + n * each;
        const float *from = memcpy(spare, example, each * sizeof *spare);
        for (size_t i = 0; i < sizes[0]; i++)
            for (size_t j = 0; j < sizes[1]; j++)
                for (size_t k = 0; k < sizes[2]; k++)
                    example[i * axes->steps[0] + j * axes->steps[1] +
                            k * axes->steps[2]] = *from++;
    }
}

static void swap_places(uint32_t *places, size_t a, size_t b)
{
    uint32_t first = places[a];
    places[a] = places[b];
    places[b] = first;
}

/* A stable counting sort, in place. */
static rf_status sort_by_owner(rf_dataset *data, float *spare, rf_error *err)
{
    uint32_t *starts = rf_calloc(data->clients.count + 1, sizeof *starts),
             *goals = rf_malloc(data->count, sizeof *goals);
    if (!starts || !goals) {
        free(starts);
        free(goals);
        return rf_fail_nomem(err);
    }
    for (size_t i = 0; i < data->count; i++)
        starts[data->owners[i] + 1]++;
    for (size_t i = 0; i < data->clients.count; i++)
        starts[i + 1] += starts[i];
    for (size_t i = 0; i < data->count; i++)
        goals[i] = starts[data->owners[i]]++;
    size_t each = rf_extent_values(data->extent), bytes = each * sizeof *spare;
    for (size_t i = 0; i < data->count; i++)
        for (size_t j; (j = goals[i]) != i;) {
            memcpy(spare, data->reals + i * each, bytes);
            memcpy(data->reals + i * each, data->reals + j * each, bytes);
            memcpy(data->reals + j * each, spare, bytes);
            swap_places(data->labels, i, j);
            swap_places(data->owners, i, j);
            swap_places(goals, i, j);
        }
    free(starts);
    free(goals);
    return RF_OK;
}

/* Only the users and labels of examples that were kept are named. */
static rf_status name_examples(rf_dataset *data, const rf_leaf_pile *pile,
                               rf_error *err)
{
    bool labelled = true;
    for (size_t i = 0; i < pile->count; i++)
        labelled = labelled && label_of(pile, i);
    rf_roster users = {0}, labels = {0};
    data->owners = rf_malloc(data->count, sizeof *data->owners);
    rf_status st = data->owners ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < data->count; i++) {
        data->labels[i] = 0;
        st = rf_roster_enter(&data->owners[i], &users,
                             pile->users.names.items[pile->examples[i].owner],
                             err);
        if (st == RF_OK && labelled)
            st = rf_roster_enter(&data->labels[i], &labels, label_of(pile, i),
                                 err);
    }
    if (st == RF_OK)
        st = rf_roster_settle(&data->clients, data->owners, data->count, &users,
                              err);
    if (st == RF_OK && data->is_text)
        st = number_characters(data, &labels, labelled, err);
    else if (st == RF_OK && labelled)
        st = rf_roster_settle_classes(data, &labels, err);
    rf_roster_release(&users);
    rf_roster_release(&labels);
    return st;
}

static rf_status make_set(rf_dataset **out, rf_leaf_pile *pile,
                          const char *path, const rf_reading *how,
                          rf_error *err)
{
    rf_axes *axes = &pile->axes;
    RF_TRY(pile->is_text ? fit_text(pile, path, how, err)
                         : rf_axes_interpret(axes, how, err));
    if (rf_extent_equal(axes->extent, (rf_extent){RF_FLAT_GLYPH, 1, 1})) {
        axes->extent = (rf_extent){1, 28, 28};
        rf_reading_note(
            how, "%s: took each row of %zu values as an image of 1x28x28", path,
            RF_FLAT_GLYPH);
    }
    RF_TRY(rf_dataset_create(out, pile->count, axes->extent, false, err));
    rf_dataset *data = *out;
    free(data->reals); /* untouched, so it never took memory */
    data->reals = pile->values;
    pile->values = NULL;
    data->is_text = pile->is_text;
    RF_TRY(name_examples(data, pile, err));

    float *spare = rf_malloc(rf_extent_values(data->extent), sizeof *spare);
    if (!spare)
        return rf_fail_nomem(err);
    if (axes->rank > 1)
        reorder_axes(data, axes, spare);
    rf_status st = sort_by_owner(data, spare, err);
    free(spare);
    return st == RF_OK && !data->is_text
               ? rf_axes_narrow_pixels(data, false, how, err)
               : st;
}

static rf_status read_leaf(rf_dataset **out, const char *path, rf_set set,
                           const rf_reading *how, rf_error *err)
{
    rf_strings paths = {0};
    rf_leaf_pile pile = {0};
    rf_dataset *data = NULL;
    rf_status st = find_files(&paths, path, set, err);
    if (st == RF_OK)
        st = pile_up(&pile, &paths, how, err);
    if (st == RF_OK && (st = make_set(&data, &pile, path, how, err)) != RF_OK)
        rf_error_prefix(err, "%s", path);
    rf_leaf_clear(&pile);
    rf_strings_clear(&paths);
    if (st != RF_OK) {
        rf_dataset_destroy(data);
        return st;
    }
    *out = data;
    return RF_OK;
}

const rf_reader rf_leaf_reader = {"LEAF", probe_leaf, read_leaf,
                                  RF_USES_WINDOW};
