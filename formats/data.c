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

static bool is_empty(const sets *found)
{
    return !found->train.text[0] && !found->test.text[0];
}

static bool is_split(const sets *found)
{
    return found->train.text[0] && found->test.text[0];
}

/* Whether `b` is `a` again, compressed or with other punctuation. */
static bool is_same_set(const char *a, const char *b)
{
    size_t stem = (size_t)(strcasestr(rf_path_name(a), "images") - a);
    return strncmp(a, b, stem + strlen("images")) == 0;
}

/* The last of these words decides, as in "latest-train-images". */
static bool names_test_set(const char *name)
{
    bool test = false;
    for (; *name; name++)
        if (strncasecmp(name, "train", 5) == 0)
            test = false;
        else if (strncasecmp(name, "test", 4) == 0 ||
                 strncasecmp(name, "t10k", 4) == 0)
            test = true;
    return test;
}

static rf_status consider_idx(sets *found, const char *path, rf_error *err)
{
    rf_path *slot =
        names_test_set(rf_path_name(path)) ? &found->test : &found->train;
    if (!slot->text[0])
        return rf_path_format(slot, err, "%s", path);
    if (is_same_set(slot->text, path))
        return RF_OK;
    return rf_fail(err, RF_EINVAL,
                   "both %s and %s could be meant; give the path of one",
                   slot->text, path);
}

/* Below the first level, only raw/ and folders named after a file count. */
static bool may_hold_idx(const char *name, int depth)
{
    return depth == 0 ? !rf_image_folder_ignores(name)
                      : depth < SEARCH_DEPTH && (strcmp(name, "raw") == 0 ||
                                                 rf_idx_names_images(name));
}

/* Looks at the files in `folder`, and if it has none, into its folders. */
static rf_status find_idx(sets *found, const char *folder, int depth,
                          rf_error *err)
{
    rf_strings names = {0};
    rf_path path;
    bool settled = false;
    rf_status st = rf_folder_list(&names, folder, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        if (!rf_idx_names_images(names.items[i]))
            continue;
        st = rf_path_join(&path, folder, names.items[i], err);
        if (st == RF_OK && !rf_path_is_folder(path.text)) {
            st = consider_idx(found, path.text, err);
            settled = true;
        }
    }
    for (size_t i = 0; st == RF_OK && !settled && i < names.count; i++) {
        if (!may_hold_idx(names.items[i], depth))
            continue;
        st = rf_path_join(&path, folder, names.items[i], err);
        if (st == RF_OK && rf_path_is_folder(path.text))
            st = find_idx(found, path.text, depth + 1, err);
    }
    rf_strings_clear(&names);
    return st;
}

/* For NAME-train-images..., the NAME-t10k- or NAME-test- file beside it. */
static rf_status find_sibling_test(rf_path *out, const char *path,
                                   rf_error *err)
{
    static const char *const words[] = {"t10k", "test"};
    const char *name = rf_path_name(path), *train = strcasestr(name, "train");
    const char *images = train ? strcasestr(train, "images") : NULL;
    for (size_t i = 0; images && !out->text[0] && i < RF_COUNT(words); i++) {
        const char *rest = train + strlen("train");
        rf_path start;
        RF_TRY(rf_path_format(&start, err, "%.*s%s%.*simages",
                              (int)(train - name), name, words[i],
                              (int)(images - rest), rest));
        RF_TRY(rf_idx_find_beside(out, path, start.text, err));
    }
    return RF_OK;
}

/* The names of the splits; those of the test set, best first. */
static const char *const train_words[] = {"train", "training", NULL};
static const char *const test_words[] = {"test",  "testing",    "val",
                                         "valid", "validation", NULL};

static bool is_among(const char *const *words, const char *name)
{
    while (*words && strcasecmp(*words, name) != 0)
        words++;
    return *words != NULL;
}

/* Makes `path` the split's folder of class folders, or empty if there is none:
 * competitions ship test images without labels, and a class may be "train". */
static rf_status enter_split(rf_path *path, rf_error *err)
{
    rf_strings classes = {0};
    rf_status st = rf_image_folder_classes(&classes, path->text, err);
    if (st == RF_OK && classes.count == 0)
        path->text[0] = '\0';
    /* Unpacking train.zip into a new folder gives train/train/. */
    if (st == RF_OK && classes.count == 1 &&
        strcasecmp(classes.items[0], rf_path_name(path->text)) == 0) {
        st = rf_path_join(path, path->text, classes.items[0], err);
        if (st == RF_OK)
            st = enter_split(path, err);
    }
    rf_strings_clear(&classes);
    return st;
}

static rf_status find_split(rf_path *out, const char *folder,
                            const rf_strings *names, const char *const *words,
                            rf_error *err)
{
    for (; *words; words++)
        for (size_t i = 0; !out->text[0] && i < names->count; i++)
            if (strcasecmp(names->items[i], *words) == 0) {
                RF_TRY(rf_path_join(out, folder, names->items[i], err));
                RF_TRY(enter_split(out, err));
            }
    return RF_OK;
}

/* `names` are the folders in `folder` that hold images. */
static rf_status pick_splits(sets *found, const char *folder,
                             const rf_strings *names, rf_error *err)
{
    RF_TRY(find_split(&found->train, folder, names, train_words, err));
    RF_TRY(find_split(&found->test, folder, names, test_words, err));

    const char *train = NULL, *test = NULL, *other = NULL;
    for (size_t i = 0; i < names->count; i++)
        if (is_among(train_words, names->items[i]))
            train = names->items[i];
        else if (is_among(test_words, names->items[i]))
            test = names->items[i];
        else
            other = names->items[i];
    if (train && test && !found->train.text[0])
        return rf_fail(err, RF_EINVAL,
                       "the images of '%s' in %s have no labels; put each "
                       "class's in a folder of its name",
                       train, folder);
    if (other && !is_empty(found) && !is_split(found))
        return rf_fail(err, RF_EINVAL,
                       "'%s' in %s could be a set, or a class like '%s'; "
                       "give its path if it is a set, or else rename it",
                       found->train.text[0] ? train : test, folder, other);
    return RF_OK;
}

/* An archive often holds one folder with everything in it, so with `unwrap` a
 * folder that stands alone is searched too. */
static rf_status find_image_splits(sets *found, const char *folder, bool unwrap,
                                   rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_image_folder_classes(&names, folder, err);
    if (st == RF_OK)
        st = pick_splits(found, folder, &names, err);
    if (st == RF_OK && unwrap && is_empty(found) && names.count == 1) {
        rf_path inner;
        st = rf_path_join(&inner, folder, names.items[0], err);
        if (st == RF_OK)
            st = find_image_splits(found, inner.text, false, err);
    }
    rf_strings_clear(&names);
    return st;
}

rf_status rf_data_locate(rf_data_location *out, const char *path, rf_error *err)
{
    if (!rf_path_exists(path))
        return rf_fail_errno(err, "read", path);
    sets found = {0};
    if (rf_path_is_folder(path)) {
        RF_TRY(find_idx(&found, path, 0, err));
        if (is_empty(&found))
            RF_TRY(find_image_splits(&found, path, true, err));
    } else {
        RF_TRY(rf_path_format(&found.train, err, "%s", path));
        RF_TRY(find_sibling_test(&found.test, path, err));
    }
    if (is_empty(&found))
        RF_TRY(rf_path_format(&found.train, err, "%s", path));
    out->split = is_split(&found);
    out->train = found.train.text[0] ? found.train : found.test;
    out->test = found.test.text[0] ? found.test : found.train;
    return RF_OK;
}

/* Whether `flat` is the pixels of the one-channel `image` in a row. */
static bool is_flattened(rf_extent flat, rf_extent image)
{
    return image.channels == 1 &&
           rf_extent_equal(flat, (rf_extent){rf_extent_pixels(image), 1, 1});
}

static rf_status conform(rf_dataset *data, rf_extent extent,
                         const rf_strings *classes, rf_error *err)
{
    if (is_flattened(data->extent, extent) ||
        is_flattened(extent, data->extent))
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
