/* One NumPy array, in an .npy file or an .npz, read from start to end. */
#ifndef RF_FORMATS_NUMPY_ARRAY_H
#define RF_FORMATS_NUMPY_ARRAY_H

#include "core/file.h"
#include "formats/source.h"

#define RF_NPY_MAGIC "\x93NUMPY"
#define RF_NPY_MAX_RANK 8
#define RF_NPY_MAX_TEXT 1024 /* characters in a string */
#define RF_NPZ_MAX_ARRAYS 65536

/* As in "<f4". */
typedef struct {
    char kind; /* b, i, u, f; S for bytes, U for UTF-32 */
    size_t size;
    bool big_endian;
} rf_npy_type;

rf_status rf_npy_type_parse(rf_npy_type *out, const char *text, rf_error *err);

static inline bool rf_npy_is_text(rf_npy_type type)
{
    return type.kind == 'S' || type.kind == 'U';
}

/* An element of a numeric type. */
double rf_npy_number(const uint8_t *element, rf_npy_type type);

typedef struct {
    rf_path name; /* for messages: PATH, or PATH[KEY] */
    rf_npy_type type;
    bool fortran;
    size_t rank, sizes[RF_NPY_MAX_RANK], count;

    rf_source *source; /* private: one of these two is open */
    struct archive *zip;
    uint64_t most; /* bounds what the zip's member holds */
} rf_npy;

/* Reads the header of the file, or of its `member` if that is not NULL.
 * `array` starts zeroed, and is to be closed whatever the outcome. */
rf_status rf_npy_open(rf_npy *array, const char *path, const char *member,
                      rf_error *err);
void rf_npy_close(rf_npy *array);

/* The next `count` elements, as stored. */
rf_status rf_npy_read(void *out, rf_npy *array, size_t count, rf_error *err);

/* Fails if anything is left, or a checksum is wrong. */
rf_status rf_npy_finish(rf_npy *array, rf_error *err);

/* Adds the names of the .npy members of a zip, unless it expands too far. */
rf_status rf_npz_list(rf_strings *members, const char *path, rf_error *err);

#endif
