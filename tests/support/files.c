#include "tests/support/files.h"

#include <dirent.h>
#include <png.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/support/fault.h"

file_bytes get_file(const char *path)
{
    struct stat info;
    FILE *file = fopen(path, "rb");
    CHECK(file && fstat(fileno(file), &info) == 0);
    size_t length = (size_t)info.st_size;
    uint8_t *bytes = rf_calloc(length + 1, 1);
    CHECK(bytes && fread(bytes, 1, length, file) == length);
    fclose(file);
    return (file_bytes){bytes, length};
}

static rf_path make_way(const char *name)
{
    rf_path path = scratch_path(name);
    CHECK_OK(rf_folder_create(rf_path_parent(path.text).text, &err));
    return path;
}

static void overwrite(const char *path, const void *bytes, size_t length)
{
    unlink(path); /* truncating makes some file systems flush */
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, length, file) == length);
    CHECK(fclose(file) == 0);
}

rf_path put_file(const char *name, const void *bytes, size_t length)
{
    rf_path path = make_way(name);
    overwrite(path.text, bytes, length);
    return path;
}

rf_path put_text(const char *name, const char *text)
{
    return put_file(name, text, strlen(text));
}

rf_path put_gzip(const char *name, const void *bytes, size_t length)
{
    rf_path path = make_way(name);
    gzFile file = gzopen(path.text, "wb");
    CHECK(file && gzfwrite(bytes, 1, length, file) == length);
    CHECK(gzclose(file) == Z_OK);
    return path;
}

rf_path put_link(const char *name, const char *target)
{
    rf_path path = make_way(name);
    CHECK(symlink(target, path.text) == 0);
    return path;
}

rf_path put_swatch(const char *name, size_t height, size_t width,
                   uint32_t colour)
{
    uint8_t *rgb = rf_malloc(height * width, 3);
    CHECK(rgb);
    for (size_t i = 0; i < 3 * height * width; i++)
        rgb[i] = (uint8_t)(colour >> (16 - 8 * (i % 3)));
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)width,
                     .height = (png_uint_32)height,
                     .format = PNG_FORMAT_RGB};
    rf_path path = make_way(name);
    CHECK(png_image_write_to_file(&png, path.text, 0, rgb, 0, NULL));
    free(rgb);
    return path;
}

size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    CHECK(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2; /* less . and .. */
}

void check_survives_no_memory(rf_status (*attempt)(const char *argument),
                              const char *argument)
{
    for (long nth = 1;; nth++) {
        fault_arm(FAULT_MEMORY, nth);
        rf_status st = attempt(argument);
        if (!fault_disarm()) {
            CHECK_OK(st);
            CHECK(nth > 1);
            return;
        }
        CHECK_FAILS(st, RF_ENOMEM, "out of memory");
    }
}

static bool is_taken(rf_status (*attempt)(const char *path), const char *path,
                     const uint8_t *bytes, size_t length)
{
    overwrite(path, bytes, length);
    rf_status st = attempt(path);
    if (st != RF_OK)
        CHECK_FAILS(st, RF_EINVAL, rf_path_name(path));
    return st == RF_OK;
}

size_t check_survives_damage(rf_status (*attempt)(const char *path),
                             const char *path, size_t span, size_t mutations)
{
    file_bytes whole = get_file(path);
    size_t taken = 0;
    for (size_t length = 0; length < whole.length; length++)
        taken += is_taken(attempt, path, whole.bytes, length);

    rf_random random = test_random(rf_path_name(path));
    uint8_t *copy = rf_malloc(whole.length, 1);
    CHECK(copy);
    span = rf_min(span, whole.length);
    for (size_t i = 0; i < mutations; i++) {
        memcpy(copy, whole.bytes, whole.length);
        /* A byte from elsewhere in the file is likelier to get past a parser.
         */
        for (size_t n = 1 + rf_random_below(&random, 3); n > 0; n--) {
            size_t to = rf_random_below(&random, span);
            copy[to] = i % 2 ? whole.bytes[rf_random_below(&random, span)]
                             : (uint8_t)rf_random_bits(&random);
        }
        is_taken(attempt, path, copy, whole.length);
    }
    CHECK(is_taken(attempt, path, whole.bytes, whole.length));
    free(copy);
    free(whole.bytes);
    return taken;
}
