/* The many ways in which IDX files are named, and where their companions lie.
 */
#include <string.h>
#include <strings.h>

#include "formats/idx.h"

/* Whether what follows "images" or "labels" is like "-idx3-ubyte.gz" or
 * ".idx3-ubyte", and does not go on to name another kind of file. */
static bool is_idx_ending(const char *ending)
{
    size_t length = strlen(ending) - (rf_text_ends_with(ending, ".gz") ? 3 : 0);
    const char *dot = memrchr(ending, '.', length);
    const char *last = dot ? dot : ending;
    return strcasestr(last, "idx") || strcasestr(last, "byte");
}

bool rf_idx_names_images(const char *name)
{
    const char *images = strcasestr(name, "images");
    return images && is_idx_ending(images);
}

/* The first file, or with `folders` the first folder, that begins with `start`.
 * It must have an IDX ending, or else the given `extension`. */
static rf_status find_entry(rf_path *out, const char *folder, const char *start,
                            const char *extension, bool folders, rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    bool found = false;
    for (size_t i = 0; st == RF_OK && !found && i < names.count; i++) {
        const char *name = names.items[i];
        if (strncasecmp(name, start, strlen(start)) != 0)
            continue;
        const char *ending = name + strlen(start);
        st = rf_path_join(out, folder, name, err);
        found = st == RF_OK && rf_path_is_folder(out->text) == folders &&
                (is_idx_ending(ending) ||
                 strcasecmp(strchrnul(ending, '.'), extension) == 0);
    }
    rf_strings_clear(&names);
    if (!found)
        out->text[0] = '\0';
    return st;
}

rf_status rf_idx_find_beside(rf_path *out, const char *path, const char *start,
                             rf_error *err)
{
    const char *name = rf_path_name(path), *images = strcasestr(name, "images");
    const char *extension = strchrnul(images ? images : name, '.');
    rf_path folder = rf_path_parent(path), twin;
    RF_TRY(find_entry(out, folder.text, start, extension, false, err));
    if (out->text[0] || !rf_idx_names_images(rf_path_name(folder.text)))
        return RF_OK;

    /* Some archivers unpack each file into a folder of its own name. */
    RF_TRY(find_entry(&twin, rf_path_parent(folder.text).text, start, extension,
                      true, err));
    return twin.text[0]
               ? find_entry(out, twin.text, start, extension, false, err)
               : RF_OK;
}
