#include "formats/data.h"

#include <string.h>
#include <strings.h>

#include "core/memory.h"
#include "formats/idx.h"
#include "formats/image_folder.h"

/* torchvision puts its files in NAME/raw/ under the folder that it is given. */
#define SEARCH_DEPTH 2

/* The candidates found so far; an empty path is none. */
typedef struct {
    rf_path train, test;
} sets;

/* Whether `b` is `a` again, compressed or with other punctuation. */
static bool is_same_set(const char *a, const char *b)
{
    size_t stem = (size_t)(strcasestr(rf_path_name(a), "images") - a);
    return strncmp(a, b, stem + strlen("images")) == 0;
}

static rf_status consider_idx(sets *found, const char *path, rf_error *err)
{
    const char *name = rf_path_name(path);
    rf_path *slot = strcasestr(name, "t10k") || strcasestr(name, "test")
                        ? &found->test
                        : &found->train;
    if (!slot->text[0])
        return rf_path_format(slot, err, "%s", path);
    if (is_same_set(slot->text, path))
        return RF_OK;
    return rf_fail(err, RF_EINVAL,
                   "both %s and %s could be meant; give the path of one",
                   slot->text, path);
}

static rf_status find_idx(sets *found, const char *folder, int depth,
                          rf_error *err);

/* Looks at the files among `names`, or else into the folders. */
static rf_status scan(sets *found, const char *folder, const rf_strings *names,
                      bool files, int depth, rf_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        bool idx_name = rf_idx_names_images(name);
        if (files ? !idx_name
                  : depth == 1 && strcmp(name, "raw") != 0 && !idx_name)
            continue;
        rf_path path;
        RF_TRY(rf_path_join(&path, folder, name, err));
        if (files && !rf_path_is_folder(path.text))
            RF_TRY(consider_idx(found, path.text, err));
        else if (!files && rf_path_is_folder(path.text) &&
                 strcmp(name, "lost+found") != 0)
            RF_TRY(find_idx(found, path.text, depth + 1, err));
    }
    return RF_OK;
}

static rf_status find_idx(sets *found, const char *folder, int depth,
                          rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    if (st == RF_OK)
        st = scan(found, folder, &names, true, depth, err);
    bool settled = depth == 0 && (found->train.text[0] || found->test.text[0]);
    if (st == RF_OK && !settled && depth < SEARCH_DEPTH)
        st = scan(found, folder, &names, false, depth, err);
    rf_strings_clear(&names);
    return st;
}

/* The first of `wanted` that is a folder among `names`, in any letter case. */
static rf_status find_folder(rf_path *out, const char *folder,
                             const rf_strings *names, const char *const *wanted,
                             rf_error *err)
{
    for (; *wanted; wanted++)
        for (size_t i = 0; i < names->count; i++) {
            if (strcasecmp(names->items[i], *wanted) != 0)
                continue;
            RF_TRY(rf_path_join(out, folder, names->items[i], err));
            if (rf_path_is_folder(out->text))
                return RF_OK;
        }
    out->text[0] = '\0';
    return RF_OK;
}

/* Whether `folder` holds folders, as a split does and a class of trains would
 * not. */
static bool holds_folders(const char *folder)
{
    rf_strings names = {0};
    rf_error ignored;
    rf_path path;
    bool found = false;
    if (folder[0] && rf_folder_list(&names, folder, &ignored) == RF_OK)
        for (size_t i = 0; !found && i < names.count; i++)
            found = rf_path_join(&path, folder, names.items[i], &ignored) ==
                        RF_OK &&
                    rf_path_is_folder(path.text);
    rf_strings_clear(&names);
    return found;
}

static rf_status find_image_splits(sets *found, const char *folder,
                                   rf_error *err)
{
    static const char *const train[] = {"train", "training", NULL};
    static const char *const test[] = {"test", "testing", NULL};
    static const char *const validation[] = {"val", "valid", "validation",
                                             NULL};
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    if (st == RF_OK)
        st = find_folder(&found->train, folder, &names, train, err);
    if (st == RF_OK)
        st = find_folder(&found->test, folder, &names, test, err);
    /* Competitions ship a test folder without labels, beside one with them. */
    if (st == RF_OK && !holds_folders(found->test.text))
        st = find_folder(&found->test, folder, &names, validation, err);
    rf_strings_clear(&names);
    if (!holds_folders(found->train.text))
        found->train.text[0] = '\0';
    if (!holds_folders(found->test.text))
        found->test.text[0] = '\0';
    return st;
}

/* For NAME-train-images..., the NAME-test- or NAME-t10k- file beside it. */
static rf_status find_sibling_test(rf_path *out, const char *path,
                                   rf_error *err)
{
    const char *name = rf_path_name(path), *train = strstr(name, "train");
    static const char *const words[] = {"t10k", "test"};
    for (size_t i = 0; train && i < RF_COUNT(words); i++) {
        RF_TRY(rf_path_format(out, err, "%.*s%s%s", (int)(train - path), path,
                              words[i], train + strlen("train")));
        if (rf_path_exists(out->text))
            return RF_OK;
    }
    out->text[0] = '\0';
    return RF_OK;
}

rf_status rf_data_locate(rf_data_location *out, const char *path, rf_error *err)
{
    if (!rf_path_exists(path))
        return rf_fail_errno(err, "read", path);
    sets found = {0};
    if (rf_path_is_folder(path)) {
        RF_TRY(find_idx(&found, path, 0, err));
        if (!found.train.text[0] && !found.test.text[0])
            RF_TRY(find_image_splits(&found, path, err));
    } else {
        RF_TRY(rf_path_format(&found.train, err, "%s", path));
        RF_TRY(find_sibling_test(&found.test, path, err));
    }
    if (!found.train.text[0] && !found.test.text[0])
        RF_TRY(rf_path_format(&found.train, err, "%s", path));
    out->split = found.train.text[0] && found.test.text[0];
    out->train = found.train.text[0] ? found.train : found.test;
    out->test = found.test.text[0] ? found.test : found.train;
    return RF_OK;
}

static rf_status conform(rf_dataset *data, rf_extent extent,
                         const rf_strings *classes, rf_error *err)
{
    /* Flat vectors of one channel's pixels are the same values either way. */
    if (extent.channels == 1 &&
        rf_extent_equal(data->extent,
                        (rf_extent){rf_extent_values(extent), 1, 1}))
        data->extent = extent;
    if (extent.channels && !rf_extent_equal(data->extent, extent))
        return rf_fail(err, RF_EINVAL,
                       "its examples are %s, but the model takes %s",
                       rf_extent_describe(data->extent).text,
                       rf_extent_describe(extent).text);
    return classes && classes->count ? rf_dataset_relabel(data, classes, err)
                                     : RF_OK;
}

rf_status rf_data_read(rf_dataset **out, const char *path, rf_extent extent,
                       const rf_strings *classes, rf_pool *pool, rf_error *err)
{
    rf_dataset *data;
    RF_TRY(rf_path_is_folder(path)
               ? rf_image_folder_read(&data, path, extent, pool, err)
               : rf_idx_read(&data, path, err));
    rf_status st = conform(data, extent, classes, err);
    if (st != RF_OK) {
        rf_dataset_destroy(data);
        return rf_fail_in(err, st, "%s", path);
    }
    *out = data;
    return RF_OK;
}
