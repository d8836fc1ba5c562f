#include "formats/image_folder.h"

#include <string.h>
#include <sys/stat.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/expansion.h"
#include "formats/image.h"

#define MAX_DEPTH 32
#define SIZE_SAMPLE 101
#define MAX_GUESSED_PIXELS ((size_t)512 * 512)

typedef struct {
    rf_strings paths, classes;
    size_t *ends; /* by class: where its paths end */
    rf_dataset *data;
    bool *coloured; /* by image */
} folder;

static bool has_suffix(const char *name, const char *const *suffixes)
{
    while (*suffixes && !rf_text_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes != NULL;
}

bool rf_image_folder_ignores(const char *name)
{
    static const char *const litter[] = {
        "__MACOSX",   "@eaDir", "$RECYCLE.BIN", "System Volume Information",
        "lost+found", NULL};
    return rf_word_index(litter, name) >= 0;
}

static rf_status add_file(rf_strings *paths, const char *path, rf_error *err)
{
    static const char *const known[] = {".jpg", ".jpeg", ".jpe", ".jfif",
                                        ".png", ".bmp",  NULL};
    /* Passing over these would silently train on part of the data. */
    static const char *const unreadable[] = {".webp", ".heic", ".heif", ".avif",
                                             ".jxl",  ".jp2",  ".gif",  ".tif",
                                             ".tiff", ".ppm",  ".pgm",  NULL};
    if (has_suffix(path, unreadable))
        return rf_fail(err, RF_EINVAL,
                       "%s is in an image format that is not supported; "
                       "convert it to JPEG or PNG, or remove it",
                       path);
    bool image = has_suffix(path, known);
    if (!strchr(rf_path_name(path), '.'))
        RF_TRY(rf_image_detect(&image, path, err));
    return image ? rf_strings_add(paths, path, err) : RF_OK;
}

/* The folders above the one being read, to notice a link that leads back. */
typedef struct trail {
    const struct trail *parent;
    struct stat info;
} trail;

/* Adds the images under `name` in `above`, until there are `enough`. Files
 * directly in the root, which has no `parent`, belong to no class. */
static rf_status gather(rf_strings *paths, size_t enough, const char *above,
                        const char *name, const trail *parent, rf_error *err)
{
    if (rf_image_folder_ignores(name))
        return RF_OK;
    rf_path joined;
    RF_TRY(rf_path_join(&joined, above, name, err));
    const char *path = joined.text;
    trail here = {.parent = parent};
    if (stat(path, &here.info) != 0)
        return rf_fail_errno(err, "read", path);
    if (!S_ISDIR(here.info.st_mode))
        return parent && S_ISREG(here.info.st_mode) ? add_file(paths, path, err)
                                                    : RF_OK;

    int depth = 0;
    for (const trail *t = parent; t; t = t->parent, depth++)
        if (t->info.st_dev == here.info.st_dev &&
            t->info.st_ino == here.info.st_ino)
            return rf_fail(err, RF_EINVAL, "%s links back to a folder above it",
                           path);
    if (depth > MAX_DEPTH)
        return rf_fail(err, RF_EINVAL, "%s is more than %d folders deep", path,
                       MAX_DEPTH);

    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, path, err);
    for (size_t i = 0; st == RF_OK && i < names.count && paths->count < enough;
         i++)
        st = gather(paths, enough, path, names.items[i], &here, err);
    rf_strings_clear(&names);
    return st;
}

rf_status rf_image_folder_classes(rf_strings *classes, const char *path,
                                  rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, path, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        rf_strings first = {0};
        st = gather(&first, 1, path, names.items[i], NULL, err);
        if (st != RF_ENOMEM && (st != RF_OK || first.count))
            st = rf_strings_add(classes, names.items[i], err);
        rf_strings_clear(&first);
    }
    rf_strings_clear(&names);
    return st;
}

rf_status rf_image_folder_list(rf_strings *paths, const char *path,
                               rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, path, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++)
        st = gather(paths, SIZE_MAX, path, names.items[i], &(trail){0}, err);
    rf_strings_clear(&names);
    return st;
}

static rf_status gather_class(folder *f, const char *root, const char *name,
                              rf_error *err)
{
    size_t before = f->paths.count;
    RF_TRY(gather(&f->paths, SIZE_MAX, root, name, NULL, err));
    if (f->paths.count == before)
        return RF_OK;
    if (!rf_text_is_utf8(name))
        return rf_fail(
            err, RF_EINVAL,
            "the name of the class folder '%s' in %s is not UTF-8; rename it",
            name, root);
    if (f->classes.count == RF_MAX_CLASSES)
        return rf_fail(err, RF_EINVAL, "%s has more than %d classes", root,
                       RF_MAX_CLASSES);
    f->ends[f->classes.count] = f->paths.count;
    return rf_strings_add(&f->classes, name, err);
}

static rf_status gather_classes(folder *f, const char *root, rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, root, err);
    if (st == RF_OK && !(f->ends = rf_calloc(names.count, sizeof *f->ends)))
        st = rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++)
        st = gather_class(f, root, names.items[i], err);
    rf_strings_clear(&names);
    if (st == RF_OK && f->paths.count == 0)
        return rf_fail(err, RF_EINVAL, "%s holds no images", root);
    return st;
}

static rf_status guess_extent(rf_extent *out, const rf_strings *paths,
                              const char *root, rf_error *err)
{
    rf_extent sizes[SIZE_SAMPLE] = {0};
    size_t count = rf_min(SIZE_SAMPLE, paths->count), most = 0;
    for (size_t i = 0; i < count; i++) {
        rf_image image;
        RF_TRY(rf_image_read(
            &image, paths->items[(uint64_t)i * paths->count / count], err));
        free(image.rgb);
        sizes[i] = (rf_extent){3, image.height, image.width};
        size_t alike = 0;
        for (size_t j = 0; j <= i; j++)
            alike += rf_extent_equal(sizes[i], sizes[j]);
        if (alike > most) {
            most = alike;
            *out = sizes[i];
        }
    }
    if (rf_extent_pixels(*out) > MAX_GUESSED_PIXELS)
        return rf_fail(err, RF_EINVAL,
                       "the images in %s are about %zu by %zu pixels; say what "
                       "size to train at, such as --input 3x64x64",
                       root, out->width, out->height);
    return RF_OK;
}

/* A size that the files chose must be in proportion to them all together. */
static rf_status check_expansion(const rf_strings *paths, rf_extent extent,
                                 const char *root, rf_error *err)
{
    uint64_t size = (uint64_t)paths->count * rf_extent_values(extent),
             file_bytes = 0;
    for (size_t i = 0; size > rf_expansion_limit(file_bytes); i++) {
        struct stat info;
        if (i == paths->count)
            return rf_fail_expansion(err, root,
                                     "give the images' size with --input");
        if (stat(paths->items[i], &info) != 0)
            return rf_fail_errno(err, "read", paths->items[i]);
        file_bytes += (uint64_t)info.st_size;
    }
    return RF_OK;
}

static rf_status decode_one(void *context, size_t i, size_t worker,
                            rf_error *err)
{
    const folder *f = context;
    rf_image image;
    RF_TRY(rf_image_read(&image, f->paths.items[i], err));
    f->coloured[i] = !rf_image_is_grey(&image);
    rf_image_fit(f->data->bytes + i * rf_extent_values(f->data->extent),
                 f->data->extent, &image);
    free(image.rgb);
    return RF_OK;
}

static rf_status keep_one_channel(rf_dataset *data, rf_error *err)
{
    size_t pixels = data->count * rf_extent_pixels(data->extent);
    uint8_t *grey = rf_malloc(pixels, 1);
    if (!grey)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < pixels; i++)
        grey[i] = data->bytes[3 * i];
    free(data->bytes);
    data->bytes = grey;
    data->extent.channels = 1;
    return RF_OK;
}

static rf_status read_folder(folder *f, const char *root, rf_extent extent,
                             rf_pool *pool, rf_error *err)
{
    bool guessed = extent.channels == 0;
    RF_TRY(gather_classes(f, root, err));
    if (guessed) {
        RF_TRY(guess_extent(&extent, &f->paths, root, err));
        RF_TRY(check_expansion(&f->paths, extent, root, err));
    }
    if (extent.channels != 1 && extent.channels != 3)
        return rf_fail(
            err, RF_EINVAL,
            "%s holds images, which have 1 or 3 channels and not %zu", root,
            extent.channels);
    rf_status st =
        rf_dataset_create(&f->data, f->paths.count, extent, true, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", root);
    rf_dataset *data = f->data;
    if (!(f->coloured = rf_malloc(data->count, sizeof *f->coloured)))
        return rf_fail_nomem(err);
    RF_TRY(rf_pool_run(pool, data->count, decode_one, f, err));

    for (size_t i = 0, label = 0; i < data->count; i++) {
        label += i == f->ends[label];
        data->labels[i] = (uint32_t)label;
    }
    if (guessed && !memchr(f->coloured, true, data->count))
        RF_TRY(keep_one_channel(data, err));
    return rf_strings_add_all(&data->classes, &f->classes, err);
}

rf_status rf_image_folder_read(rf_dataset **out, const char *path,
                               rf_extent extent, rf_pool *pool, rf_error *err)
{
    folder f = {0};
    rf_status st = read_folder(&f, path, extent, pool, err);
    rf_strings_clear(&f.paths);
    rf_strings_clear(&f.classes);
    free(f.ends);
    free(f.coloured);
    if (st != RF_OK) {
        rf_dataset_destroy(f.data);
        return st;
    }
    *out = f.data;
    return RF_OK;
}
