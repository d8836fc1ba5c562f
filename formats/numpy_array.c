#include "formats/numpy_array.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>
#include <sys/stat.h>

#include "core/dtype.h"
#include "core/memory.h"
#include "formats/expansion.h"

#define MOST_HEADER_BYTES 65535

static bool is_supported(char kind, uint64_t size)
{
    bool is_word = size == 1 || size == 2 || size == 4 || size == 8;
    switch (kind) {
    case 'b':
        return size == 1;
    case 'i':
    case 'u':
        return is_word;
    case 'f':
        return (is_word && size > 1) || size == sizeof(long double);
    case 'S':
    case 'U':
        return size >= 1 && size <= RF_NPY_MAX_TEXT;
    default:
        return false;
    }
}

rf_status rf_npy_type_parse(rf_npy_type *out, const char *text, rf_error *err)
{
    const char *kind = text + (*text && strchr("<>|=", *text));
    if (*kind == 'O')
        return rf_fail(
            err, RF_EINVAL,
            "it is an array of Python objects, which only a pickle can hold; "
            "save it with astype('float32') or astype(str)");
    if (*kind == 'c')
        return rf_fail(
            err, RF_EINVAL,
            "it holds complex numbers; save their parts as channels");
    uint64_t size;
    if (!*kind || !rf_parse_count(&size, kind + 1) ||
        !is_supported(*kind, size))
        return rf_fail(err, RF_EINVAL,
                       "its type '%s' is neither a number nor a string of at "
                       "most %d characters",
                       text, RF_NPY_MAX_TEXT);
    *out = (rf_npy_type){*kind, (size_t)size * (*kind == 'U' ? 4 : 1),
                         *text == '>'};
    return RF_OK;
}

double rf_npy_number(const uint8_t *element, rf_npy_type type)
{
    union {
        uint8_t bytes[sizeof(long double)];
        uint64_t bits;
        float single;
        double twice;
        long double extended;
    } x = {0};
    for (size_t i = 0; i < type.size; i++)
        x.bytes[i] = element[type.big_endian ? type.size - 1 - i : i];
    if (type.kind == 'i') {
        uint64_t sign = (uint64_t)1 << (8 * type.size - 1) % 64;
        return (double)(int64_t)((x.bits ^ sign) - sign);
    }
    if (type.kind != 'f')
        return type.kind == 'b' ? x.bits != 0 : (double)x.bits;
    if (type.size == 2) {
        float value;
        rf_dtype_decode(&value, x.bytes, RF_F16, 1);
        return value;
    }
    return type.size == 4   ? x.single
           : type.size == 8 ? x.twice
                            : (double)x.extended;
}

static rf_status damaged(struct archive *zip, const char *name, rf_error *err)
{
    const char *why = archive_error_string(zip);
    return rf_fail(err, RF_EINVAL,
                   "%s is truncated or damaged (%s); copy or download it again",
                   name, why ? why : "it ends early");
}

/* The caller frees `*zip` whatever the outcome. */
static rf_status open_zip(struct archive **zip, const char *path, rf_error *err)
{
    *zip = archive_read_new();
    if (!*zip)
        return rf_fail_nomem(err);
    archive_read_support_filter_gzip(*zip);
    archive_read_support_format_zip(*zip);
    return archive_read_open_filename(*zip, path, 65536) == ARCHIVE_OK
               ? RF_OK
               : damaged(*zip, path, err);
}

/* Gives NULL at the end. */
static rf_status next_member(struct archive_entry **entry, struct archive *zip,
                             const char *path, rf_error *err)
{
    int code = archive_read_next_header(zip, entry);
    if (code == ARCHIVE_EOF)
        *entry = NULL;
    else if (code != ARCHIVE_OK && code != ARCHIVE_WARN)
        return damaged(zip, path, err);
    return RF_OK;
}

/* It is "" if this locale cannot spell it. */
static const char *name_of(struct archive_entry *entry)
{
    const char *name = archive_entry_pathname(entry);
    return name ? name : "";
}

static rf_status list_members(rf_strings *members, struct archive *zip,
                              const char *path, rf_error *err)
{
    for (size_t count = 0; count <= RF_NPZ_MAX_ARRAYS; count++) {
        struct archive_entry *entry;
        RF_TRY(next_member(&entry, zip, path, err));
        if (!entry)
            return RF_OK;
        if (rf_text_ends_with(name_of(entry), ".npy"))
            RF_TRY(rf_strings_add(members, name_of(entry), err));
    }
    return rf_fail(err, RF_EINVAL, "%s holds more than the limit of %d arrays",
                   path, RF_NPZ_MAX_ARRAYS);
}

static rf_status check_expansion(const char *path, rf_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return rf_fail_errno(err, "read", path);
    uint64_t size, limit = rf_expansion_limit((uint64_t)info.st_size);
    RF_TRY(rf_expansion_measure(&size, path, limit, err));
    return size <= limit
               ? RF_OK
               : rf_fail_expansion(err, path, "unzip it, and give the folder");
}

rf_status rf_npz_list(rf_strings *members, const char *path, rf_error *err)
{
    RF_TRY(check_expansion(path, err));
    struct archive *zip;
    rf_status st = open_zip(&zip, path, err);
    if (st == RF_OK)
        st = list_members(members, zip, path, err);
    archive_read_free(zip);
    return st;
}

static rf_status open_member(rf_npy *array, const char *path,
                             const char *member, rf_error *err)
{
    RF_TRY(rf_path_format(&array->name, err, "%s[%.*s]", path,
                          (int)(strlen(member) - strlen(".npy")), member));
    struct stat info;
    if (stat(path, &info) != 0)
        return rf_fail_errno(err, "read", path);
    array->most = rf_expansion_limit((uint64_t)info.st_size);
    RF_TRY(open_zip(&array->zip, path, err));
    struct archive_entry *entry;
    do {
        RF_TRY(next_member(&entry, array->zip, path, err));
        if (!entry)
            return damaged(array->zip, path, err);
    } while (strcmp(name_of(entry), member) != 0);
    if (archive_entry_size_is_set(entry) &&
        (uint64_t)archive_entry_size(entry) < array->most)
        array->most = (uint64_t)archive_entry_size(entry);
    return RF_OK;
}

static rf_status read_bytes(void *out, rf_npy *array, size_t count,
                            rf_error *err)
{
    if (array->source)
        return rf_source_read(out, array->source, count, err);
    for (size_t done = 0; done < count;) {
        la_ssize_t got =
            archive_read_data(array->zip, (char *)out + done, count - done);
        if (got <= 0)
            return damaged(array->zip, array->name.text, err);
        done += (size_t)got;
    }
    return RF_OK;
}

/* The header is a Python dictionary with three keys, in any order. */
static char *value_of(char *header, const char *key)
{
    char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : NULL;
}

static bool parse_shape(rf_npy *array, const char *text)
{
    if (*text++ != '(')
        return false;
    array->count = 1;
    while (*(text += strspn(text, " ")) != ')') {
        if (*text < '0' || *text > '9' || array->rank == RF_NPY_MAX_RANK)
            return false;
        char *end;
        size_t size = (size_t)strtoull(text, &end, 10);
        array->sizes[array->rank++] = size;
        array->count = rf_mul(array->count, size);
        text = end + strspn(end, "L, "); /* Python 2 writes 60000L */
    }
    return true;
}

static rf_status parse_header(rf_npy *array, char *header, rf_error *err)
{
    char *type = value_of(header, "descr"),
         *order = value_of(header, "fortran_order"),
         *shape = value_of(header, "shape");
    if (type && *type == '[')
        return rf_fail(err, RF_EINVAL,
                       "it is an array of records; save the features and the "
                       "labels as plain arrays");
    array->fortran = order && strncmp(order, "True", 4) == 0;
    if (!type || !order || !shape ||
        !(array->fortran || strncmp(order, "False", 5) == 0) ||
        !parse_shape(array, shape))
        return rf_fail(err, RF_EINVAL,
                       "its header does not give a type, an order and a shape "
                       "of at most %d axes",
                       RF_NPY_MAX_RANK);
    type[strcspn(type, "'\"")] = '\0';
    return rf_npy_type_parse(&array->type, type, err);
}

static rf_status read_header(rf_npy *array, rf_error *err)
{
    const char *name = array->name.text;
    uint8_t start[8];
    RF_TRY(read_bytes(start, array, sizeof start, err));
    if (memcmp(start, RF_NPY_MAGIC, 6) != 0)
        return array->source
                   ? rf_source_misfit(name, "a NumPy array", err)
                   : rf_fail(err, RF_EINVAL, "%s is not a NumPy array", name);
    if (start[6] < 1 || start[6] > 3)
        return rf_fail(
            err, RF_EINVAL,
            "%s is in version %d of NumPy's format; 1 to 3 are supported", name,
            start[6]);
    uint32_t length = 0;
    RF_TRY(read_bytes(&length, array, start[6] == 1 ? 2 : 4, err));
    if (length > MOST_HEADER_BYTES)
        return rf_fail(err, RF_EINVAL,
                       "%s has a header past the limit of %d bytes", name,
                       MOST_HEADER_BYTES);
    char *header = rf_calloc(length + 1, 1);
    rf_status st =
        header ? read_bytes(header, array, length, err) : rf_fail_nomem(err);
    if (st == RF_OK && parse_header(array, header, err) != RF_OK)
        st = rf_fail_in(err, RF_EINVAL, "%s", name);
    free(header);
    return st;
}

rf_status rf_npy_open(rf_npy *array, const char *path, const char *member,
                      rf_error *err)
{
    if (member) {
        RF_TRY(open_member(array, path, member, err));
    } else {
        RF_TRY(rf_path_format(&array->name, err, "%s", path));
        RF_TRY(rf_source_open(&array->source, array->name.text, err));
    }
    RF_TRY(read_header(array, err));
    size_t bytes = rf_mul(array->count, array->type.size);
    if (array->source)
        return rf_source_expect(array->source, bytes, err);
    return bytes <= array->most ? RF_OK
                                : damaged(array->zip, array->name.text, err);
}

void rf_npy_close(rf_npy *array)
{
    rf_source_close(array->source);
    archive_read_free(array->zip);
}

rf_status rf_npy_read(void *out, rf_npy *array, size_t count, rf_error *err)
{
    return read_bytes(out, array, count * array->type.size, err);
}

rf_status rf_npy_finish(rf_npy *array, rf_error *err)
{
    if (array->source)
        return rf_source_finish(array->source, err);
    char extra;
    la_ssize_t got = archive_read_data(array->zip, &extra, 1);
    if (got > 0)
        return rf_fail(err, RF_EINVAL,
                       "%s goes on past what its header describes",
                       array->name.text);
    return got ? damaged(array->zip, array->name.text, err) : RF_OK;
}
