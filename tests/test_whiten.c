/* Whitening, judged by what it must keep and what it must change. */
#include <math.h>
#include <string.h>

#include "spectral/svd.h"
#include "spectral/whiten.h"
#include "tests/support/tensors.h"

enum { SIDE = 6, LONG = 15, COUNT = SIDE * LONG };

static void check_whitened(rf_shape shape, backend_kind kind,
                           const double *values, const double *wanted)
{
    rf_backend backend = backend_open(kind, 2);
    rf_model *model = empty_model();
    rf_tensor *t = add_whole_tensor(model, "w", RF_ROLE_DENSE, RF_F32, shape);
    set_singular_values(t, values);
    float before[COUNT];
    memcpy(before, t->data, sizeof before);
    memset(t->data, 0, sizeof before);
    for (int half = 0; half < 2; half++)
        CHECK_OK(
            rf_add_whitened(&(rf_stride){t, before, 0.5}, 1, &backend, &err));

    rf_array array = pushed_array(&backend, t->data, COUNT);
    rf_spectrum s = {t, array.buffer, SIDE};
    CHECK_OK(rf_svd_exact(&s, 1, &backend, &err));
    double product = 0, most = 0, unit = wanted[0];
    for (size_t i = 0; i < SIDE; i++) {
        CHECK_NEAR(s.values[i] / unit, wanted[i] / unit, 2e-3);
        most += values[i] / unit * wanted[i] / unit;
    }
    /* Only the same singular vectors reach this, by von Neumann's inequality.
     */
    for (size_t i = 0; i < COUNT; i++)
        product += before[i] / unit * ((float *)t->data)[i] / unit;
    CHECK_NEAR(product, most, 1e-3);

    rf_spectrum_clear(&s, &backend);
    rf_array_clear(&array, &backend);
    rf_model_destroy(model);
    backend_close(&backend);
}

static void check_every_way(const double *values, const double *wanted)
{
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        check_whitened(SHAPE(SIDE, 5, 3), kind, values, wanted);
        check_whitened(SHAPE(LONG, SIDE), kind, values, wanted);
    }
}

static void test_values_become_equal_at_any_scale(void **state)
{
    for (int exponent = -20; exponent <= 20; exponent += 20) {
        double values[SIDE] = {6, 3, 2, 2, 0.8, 0.6}, wanted[SIDE];
        for (size_t i = 0; i < SIDE; i++) {
            values[i] *= pow(10, exponent);
            wanted[i] = 3 * pow(10, exponent);
        }
        check_every_way(values, wanted);
    }
}

static void test_null_directions_stay_small(void **state)
{
    double level = sqrt(25 / 2.25);
    check_every_way((double[SIDE]){4, 3, 2 * RF_WHITEN_FLOOR},
                    (double[SIDE]){level, level, level / 2});
}

static rf_model *assortment(void)
{
    rf_model *model = empty_model();
    const rf_shape shapes[] = {SHAPE(9),    SHAPE(1, 9), SHAPE(4, 4),
                               SHAPE(4, 4), SHAPE(3, 7), SHAPE(7, 3),
                               SHAPE(5, 5)};
    for (size_t i = 0; i < RF_COUNT(shapes); i++)
        add_whole_tensor(model, rf_decimal_of((double)i).text, RF_ROLE_DENSE,
                         RF_F32, shapes[i]);
    memset(model->tensors[2].data, 0, 16 * sizeof(float));
    *(float *)model->tensors[3].data = INFINITY;
    return model;
}

static void test_what_has_no_directions_is_added_as_it_is(void **state)
{
    rf_model *model = assortment(), *copy = assortment();
    rf_stride strides[7];
    rf_backend backend = backend_open(OPENBLAS, 2);
    long nth = 0;
    do {
        nth++;
        for (size_t i = 0; i < model->count; i++) {
            const rf_tensor *t = &model->tensors[i];
            memset(t->data, 0, rf_tensor_bytes(t, 0));
            strides[i] = (rf_stride){t, copy->tensors[i].data, 1};
        }
    } while (
        STARVES(nth, rf_add_whitened(strides, model->count, &backend, &err)));
    for (size_t i = 0; i < model->count; i++)
        CHECK((memcmp(model->tensors[i].data, copy->tensors[i].data,
                      rf_tensor_bytes(&model->tensors[i], 0)) == 0) == (i < 4));
    backend_close(&backend);
    rf_model_destroy(model);
    rf_model_destroy(copy);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_become_equal_at_any_scale),
        cmocka_unit_test(test_null_directions_stay_small),
        cmocka_unit_test(test_what_has_no_directions_is_added_as_it_is),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
