/* Sets of examples from NumPy's arrays. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "formats/axes.h"
#include "formats/numpy_array.h"
#include "formats/numpy_names.h"
#include "formats/roster.h"
#include "formats/utf8.h"

#define CHUNK_BYTES 32768

/* Follows the elements of an array, in the order stored, to their places. */
typedef struct {
    size_t rank, at;
    struct {
        size_t size, step, index;
    } axes[1 + RF_MAX_AXES]; /* the fastest first */
} odometer;

static odometer odometer_of(const rf_npy *x, const rf_axes *axes)
{
    odometer o = {.rank = x->rank};
    for (size_t i = 0; i < x->rank; i++) {
        size_t axis = x->fortran ? i : x->rank - 1 - i;
        o.axes[i].size = x->sizes[axis];
        o.axes[i].step =
            axis ? axes->steps[axis - 1] : rf_extent_values(axes->extent);
    }
    return o;
}

static void advance(odometer *o)
{
    for (size_t i = 0; i < o->rank; i++) {
        o->at += o->axes[i].step;
        if (++o->axes[i].index < o->axes[i].size)
            return;
        o->at -= o->axes[i].size * o->axes[i].step;
        o->axes[i].index = 0;
    }
}

static rf_status read_values(rf_dataset *data, rf_npy *x, const rf_axes *axes,
                             rf_error *err)
{
    uint8_t chunk[CHUNK_BYTES];
    odometer o = odometer_of(x, axes);
    for (size_t left = x->count, step; left; left -= step) {
        step = rf_min(left, sizeof chunk / x->type.size);
        RF_TRY(rf_npy_read(chunk, x, step, err));
        for (size_t i = 0; i < step; i++, advance(&o)) {
            if (data->bytes) {
                data->bytes[o.at] = chunk[i];
                continue;
            }
            double value = rf_npy_number(chunk + i * x->type.size, x->type);
            data->reals[o.at] = (float)value;
            if (!isfinite(data->reals[o.at]))
                return rf_fail(
                    err, RF_EINVAL, "%s: example %zu holds a value that is %s",
                    x->name.text, o.at / rf_extent_values(data->extent),
                    isfinite(value) ? "too large for float32" : "not finite");
        }
    }
    return rf_npy_finish(x, err);
}

static rf_status read_examples(rf_dataset **out, rf_npy *x,
                               const rf_reading *how, rf_error *err)
{
    const char *name = x->name.text;
    if (rf_npy_is_text(x->type))
        return rf_fail(err, RF_EINVAL,
                       "%s holds strings, and examples are numbers", name);
    if (x->rank < 1 || x->rank > 1 + RF_MAX_AXES)
        return rf_fail(err, RF_EINVAL, "%s has %zu axes; 1 to %d are supported",
                       name, x->rank, 1 + RF_MAX_AXES);
    rf_axes axes = {.rank = x->rank - 1};
    memcpy(axes.sizes, x->sizes + 1, axes.rank * sizeof *axes.sizes);
    rf_status st = rf_axes_interpret(&axes, how, err);
    bool as_bytes = x->type.kind == 'u' && x->type.size == 1 &&
                    rf_axes_are_pixels(axes.extent, how);
    if (st == RF_OK)
        st = rf_dataset_create(out, x->sizes[0], axes.extent, as_bytes, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", name);
    RF_TRY(read_values(*out, x, &axes, err));
    return rf_axes_narrow_pixels(
        *out, x->type.kind == 'i' || x->type.kind == 'u', how, err);
}

typedef struct {
    char text[4 * RF_NPY_MAX_TEXT + 1];
} element_name;

static bool spell_string(element_name *out, const uint8_t *element,
                         rf_npy_type type)
{
    char *end = out->text;
    if (type.kind == 'S') {
        memcpy(end, element, type.size);
        end += type.size;
    }
    *end = '\0';
    for (size_t i = 0; type.kind == 'U' && i < type.size; i += 4) {
        double code =
            rf_npy_number(element + i, (rf_npy_type){'u', 4, type.big_endian});
        if (code > 0x10FFFF)
            return false;
        end = rf_utf8_encode(end, (uint32_t)code);
    }
    return out->text[0] && rf_text_is_utf8(out->text);
}

/* Clients are often numbered by a hash, which a double would round. */
static void spell_word(element_name *out, const uint8_t *element,
                       rf_npy_type type)
{
    uint64_t bits;
    memcpy(&bits, element, sizeof bits);
    bits = type.big_endian ? __builtin_bswap64(bits) : bits;
    bool negative = type.kind == 'i' && bits >> 63;
    snprintf(out->text, sizeof out->text, "%s%" PRIu64, negative ? "-" : "",
             negative ? -bits : bits);
}

static rf_status enter_next(uint32_t *place, rf_roster *roster, rf_npy *array,
                            size_t example, rf_error *err)
{
    uint8_t element[4 * RF_NPY_MAX_TEXT];
    rf_npy_type type = array->type;
    RF_TRY(rf_npy_read(element, array, 1, err));
    element_name name;
    if (rf_npy_is_text(type)) {
        if (!spell_string(&name, element, type))
            return rf_fail(
                err, RF_EINVAL,
                "%s: the string of example %zu is empty, or not Unicode",
                array->name.text, example);
    } else if (type.kind != 'f' && type.size == 8) {
        spell_word(&name, element, type);
    } else {
        rf_decimal whole;
        double value = rf_npy_number(element, type);
        if (!rf_roster_name_of(&whole, value))
            return rf_fail(
                err, RF_EINVAL,
                "%s: example %zu has %s, which is not a whole number",
                array->name.text, example, rf_decimal_of(value).text);
        return rf_roster_enter(place, roster, whole.text, err);
    }
    return rf_roster_enter(place, roster, name.text, err);
}

static rf_status not_one_hot(const rf_npy *y, size_t example, rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "%s: row %zu is not one-hot, a single 1 among zeros",
                   y->name.text, example);
}

static rf_status enter_one_hot(uint32_t *places, rf_roster *roster, rf_npy *y,
                               rf_error *err)
{
    size_t rows = y->sizes[0], cols = y->sizes[1];
    memset(places, 0xFF, rows * sizeof *places);
    for (size_t i = 0; i < y->count; i++) {
        size_t row = y->fortran ? i % rows : i / cols,
               col = y->fortran ? i / rows : i % cols;
        uint8_t element[sizeof(long double)];
        RF_TRY(rf_npy_read(element, y, 1, err));
        double value = rf_npy_number(element, y->type);
        if (value == 0)
            continue;
        rf_decimal name;
        if (value != 1 || places[row] != UINT32_MAX ||
            !rf_roster_name_of(&name, (double)col))
            return not_one_hot(y, row, err);
        RF_TRY(rf_roster_enter(&places[row], roster, name.text, err));
    }
    for (size_t row = 0; row < rows; row++)
        if (places[row] == UINT32_MAX)
            return not_one_hot(y, row, err);
    return RF_OK;
}

/* Reads the labels or the owners of `count` examples. */
static rf_status enter_all(uint32_t *places, rf_roster *roster, rf_npy *array,
                           size_t count, rf_error *err)
{
    size_t rows = array->rank ? array->sizes[0] : 1;
    if (array->count == count && (rows == count || rows == 1)) {
        for (size_t i = 0; i < count; i++)
            RF_TRY(enter_next(&places[i], roster, array, i, err));
    } else if (rows != count) {
        return rf_fail(err, RF_EINVAL, "%s has %zu rows for %zu examples",
                       array->name.text, rows, count);
    } else if (array->rank == 2 && !rf_npy_is_text(array->type)) {
        RF_TRY(enter_one_hot(places, roster, array, err));
    } else {
        return rf_fail(err, RF_EINVAL,
                       "%s does not hold one value for each example",
                       array->name.text);
    }
    return rf_npy_finish(array, err);
}

static rf_status open_role(rf_npy *array, const rf_numpy_set *found,
                           rf_numpy_role role, rf_error *err)
{
    if (found->zipped)
        return rf_npy_open(array, found->path.text, found->chosen[role], err);
    rf_path path;
    RF_TRY(rf_path_join(&path, found->path.text, found->chosen[role], err));
    return rf_npy_open(array, path.text, NULL, err);
}

static rf_status read_role(rf_dataset *data, const rf_numpy_set *found,
                           rf_numpy_role role, rf_error *err)
{
    if (role == RF_NUMPY_OWNERS &&
        !(data->owners = rf_malloc(data->count, sizeof *data->owners)))
        return rf_fail_nomem(err);
    rf_npy array = {0};
    rf_roster roster = {0};
    rf_status st = open_role(&array, found, role, err);
    if (st == RF_OK)
        st = enter_all(role == RF_NUMPY_Y ? data->labels : data->owners,
                       &roster, &array, data->count, err);
    if (st == RF_OK) {
        st = role == RF_NUMPY_Y ? rf_roster_settle_classes(data, &roster, err)
                                : rf_roster_settle(&data->clients, data->owners,
                                                   data->count, &roster, err);
        if (st != RF_OK)
            rf_error_prefix(err, "%s", array.name.text);
    }
    rf_roster_release(&roster);
    rf_npy_close(&array);
    return st;
}

static rf_status lacks(const rf_numpy_set *found, const char *path,
                       const char *what, const char *wanted, rf_error *err)
{
    rf_text text = {0};
    for (size_t i = 0; i < rf_min(found->names.count, 8); i++)
        rf_text_append(&text, "%s%s", i ? ", " : "", found->names.items[i]);
    char *names = rf_text_finish(&text);
    if (!names)
        return rf_fail_nomem(err);
    rf_error_set(err, "%s has no %s: there is no array named %s among %s", path,
                 what, wanted, *names ? names : "its files");
    free(names);
    return RF_EINVAL;
}

static rf_status check_choice(const rf_numpy_set *found, const char *path,
                              const rf_reading *how, rf_error *err)
{
    if (!found->chosen[RF_NUMPY_X])
        return lacks(found, path, "examples", "x, x_train or x_test", err);
    if (found->rival)
        return rf_fail(
            err, RF_EINVAL, "both %s and %s in %s could be the examples",
            found->chosen[RF_NUMPY_X], found->rival, found->path.text);
    if (!found->chosen[RF_NUMPY_Y] && !how->unlabelled)
        return lacks(found, path, "labels",
                     how->label ? how->label
                                : "y (y_train for x_train, y_test for x_test)",
                     err);
    return RF_OK;
}

static rf_status read_set(rf_dataset **out, const rf_numpy_set *found,
                          const rf_reading *how, rf_error *err)
{
    rf_npy x = {0};
    rf_status st = open_role(&x, found, RF_NUMPY_X, err);
    if (st == RF_OK)
        st = read_examples(out, &x, how, err);
    rf_npy_close(&x);
    RF_TRY(st);
    memset((*out)->labels, 0, (*out)->count * sizeof *(*out)->labels);
    for (rf_numpy_role role = RF_NUMPY_Y; role < RF_NUMPY_ROLES; role++)
        if (found->chosen[role])
            RF_TRY(read_role(*out, found, role, err));
    return RF_OK;
}

static rf_status read_numpy(rf_dataset **out, const char *path, rf_set set,
                            const rf_reading *how, rf_error *err)
{
    rf_numpy_set found = {0};
    rf_dataset *data = NULL;
    rf_status st = rf_numpy_find(&found, path, set, how, err);
    if (st == RF_OK)
        st = check_choice(&found, path, how, err);
    /* A test set need not say whose its examples are. */
    if (st == RF_OK && how->owner && set == RF_TRAIN_SET && !how->unlabelled &&
        !found.chosen[RF_NUMPY_OWNERS])
        st = lacks(&found, path, "clients", how->owner, err);
    if (st == RF_OK)
        st = read_set(&data, &found, how, err);
    rf_strings_clear(&found.names);
    if (st != RF_OK) {
        rf_dataset_destroy(data);
        return st;
    }
    *out = data;
    return RF_OK;
}

/* A folder must have labels too: a stray array is common beside other data. */
static rf_status probe_numpy(unsigned *sets, const char *path, rf_error *err)
{
    bool is_folder = rf_path_is_folder(path);
    *sets = 0;
    if (!is_folder && !rf_numpy_recognizes(path))
        return RF_OK;
    for (unsigned set = RF_TRAIN_SET; set <= RF_TEST_SET; set *= 2) {
        rf_numpy_set found = {0};
        rf_status st = rf_numpy_find(&found, path, set, &(rf_reading){0}, err);
        if (st == RF_EINVAL && set == RF_TRAIN_SET)
            *sets |= set;
        if (found.chosen[RF_NUMPY_X] &&
            (found.chosen[RF_NUMPY_Y] || *sets || !is_folder))
            *sets |= set;
        rf_strings_clear(&found.names);
        if (st == RF_ENOMEM)
            return st;
    }
    if (!is_folder && !*sets)
        *sets = RF_TRAIN_SET;
    return RF_OK;
}

const rf_reader rf_numpy_reader = {"NumPy", probe_numpy, read_numpy,
                                   RF_USES_LABEL | RF_USES_OWNER |
                                       RF_USES_WINDOW};
