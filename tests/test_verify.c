/* Probes of the SVD: what they catch, and that sound results pass. */
#include <math.h>
#include <string.h>

#include "spectral/svd.h"
#include "tests/support/saboteur.h"

enum { SIDE = 12, LONG = 40, TERMS = 4 };
typedef enum { EXACT, DEFERRED, RANDOMIZED, ROUTES } route;

typedef struct {
    double values[SIDE];
    float u[TERMS * LONG], v[TERMS * LONG];
} result;

static rf_status decompose(result *out, saboteur *s, const rf_tensor *t,
                           route by)
{
    const rf_backend *backend = &s->backend;
    rf_array weights;
    RF_TRY(rf_array_init(&weights, backend, t->data, rf_tensor_values(t, 0),
                         &err));
    CHECK_OK(
        backend->push(backend, weights.buffer, rf_tensor_values(t, 0), &err));
    rf_spectrum spectrum = {t, weights.buffer, by == RANDOMIZED ? TERMS : SIDE};
    rf_terms terms = {TERMS, (int32_t[]){0, 1, 2, 3}, out->u, out->v};
    *out = (result){0};
    rf_status st = by == RANDOMIZED
                       ? rf_svd_randomized(&spectrum, 1, backend, 1, 1, &err)
                       : (by == EXACT ? rf_svd_exact : rf_svd_values)(
                             &spectrum, 1, backend, &err);
    if (st == RF_OK)
        st = rf_svd_terms((rf_terms *[]){&terms}, &spectrum, 1, backend, &err);
    if (st == RF_OK)
        memcpy(out->values, spectrum.values,
               spectrum.count * sizeof *out->values);
    rf_spectrum_clear(&spectrum, backend);
    rf_array_clear(&weights, backend);
    return st;
}

static rf_model *one_layer(bool tall, double condition, double scale)
{
    rf_model *model = empty_model();
    rf_tensor *t =
        add_whole_tensor(model, "w", RF_ROLE_FACTOR, RF_F32,
                         tall ? SHAPE(LONG, SIDE) : SHAPE(SIDE, LONG));
    double *values = falling_spectrum(SIDE, condition);
    for (size_t i = 0; i < SIDE; i++)
        values[i] *= scale;
    set_singular_values(t, values);
    free(values);
    return model;
}

/* The limit is 100 roundings of float32, 6e-6, of a probe's whole answer. One
 * element's part in that may be small by chance, hence the room here. */
static void check_flip(saboteur *s, const rf_tensor *t, route by, plot flip,
                       const result *clean)
{
    result got;
    s->plot = flip;
    CHECK_OK(decompose(&got, s, t, by));
    CHECK(s->plot.times <= 0);
    if (rf_sentry_collect(&s->sentry).confirmed) {
        assert_memory_equal(&got, clean, sizeof got);
        return;
    }
    CHECK(flip.bit < 23);
    CHECK_CLOSE(got.u, clean->u, RF_COUNT(got.u), 1e-3);
    CHECK_CLOSE(got.v, clean->v, RF_COUNT(got.v), 1e-3);
    for (size_t i = 0; i < SIDE; i++)
        CHECK_NEAR(got.values[i], clean->values[i], 1e-4);
}

static void
test_a_flip_in_any_part_of_an_svd_is_caught_or_harmless(void **state)
{
    for (saboteur_kind kind = 0; kind < SABOTEUR_KINDS; kind++)
        for (route by = 0; by < ROUTES; by++) {
            saboteur *s = saboteur_create(kind, RF_CHECK_AUTO);
            rf_model *model = one_layer((kind + by) % 2, 10, 1);
            result clean;
            CHECK_OK(decompose(&clean, s, model->tensors, by));
            CHECK(rf_sentry_collect(&s->sentry).suspects == 0);
            /* A randomized route's last product makes the long factors. */
            for (unsigned where = IN_PRODUCT;
                 where <= (by == RANDOMIZED ? IN_VECTORS : IN_REDUCTION);
                 where++)
                for (unsigned bit = 0; bit < 32; bit++)
                    check_flip(
                        s, model->tensors, by,
                        (plot){where,
                               by == RANDOMIZED && where == IN_PRODUCT ? 8 : 1,
                               1, bit, where == IN_VECTORS ? 0 : 1},
                        &clean);
            rf_model_destroy(model);
            saboteur_destroy(s);
        }
}

static void
test_a_second_failure_changes_solver_and_a_third_is_an_error(void **state)
{
    saboteur *s = saboteur_create(ON_CPU, RF_CHECK_AUTO);
    rf_model *model = one_layer(false, 10, 1);
    for (route by = 0; by < ROUTES; by++)
        for (unsigned where = IN_VALUES; where <= IN_VECTORS; where++) {
            result clean, got;
            s->plot = (plot){0};
            CHECK_OK(decompose(&clean, s, model->tensors, by));
            s->plot = (plot){where, 1, 2, 30};
            CHECK_OK(decompose(&got, s, model->tensors, by));
            for (size_t i = 0; i < TERMS; i++)
                CHECK_NEAR(got.values[i], clean.values[i], 1e-5);
            s->plot = (plot){where, 1, 3, 30};
            CHECK_FAILS(decompose(&got, s, model->tensors, by), RF_EFAULT,
                        "tensor 'w': its SVD came out wrong");
        }
    rf_model_destroy(model);
    saboteur_destroy(s);
}

static void test_sound_results_pass_at_any_scale_and_rank(void **state)
{
    static const double scales[] = {0, 1e-42, 1e-30, 1, 1e30, 3e37},
                        conditions[] = {1, 1e3, 1e12, 1e300};
    for (saboteur_kind kind = ON_CPU; kind <= ON_COPIES; kind++) {
        saboteur *s = saboteur_create(kind, RF_CHECK_AUTO);
        for (size_t i = 0; i < 2 * RF_COUNT(scales) * RF_COUNT(conditions);
             i++) {
            rf_model *model =
                one_layer(i % 2, conditions[i / 2 % 4], scales[i / 8]);
            for (route by = 0; by < ROUTES; by++)
                CHECK_OK(decompose(&(result){0}, s, model->tensors, by));
            rf_model_destroy(model);
        }
        rf_fault_counts counts = rf_sentry_collect(&s->sentry);
        CHECK(counts.checks > 0 && counts.confirmed == 0);
        saboteur_destroy(s);
    }
}

static void test_running_out_of_memory_is_reported(void **state)
{
    saboteur *s = saboteur_create(ON_CPU, RF_CHECK_AUTO);
    rf_model *model = one_layer(true, 10, 1);
    for (route by = 0; by < ROUTES; by++)
        for (long nth = 1;; nth++) {
            s->plot = (plot){IN_VECTORS, 1, 2, 30};
            if (!STARVES(nth, decompose(&(result){0}, s, model->tensors, by)))
                break;
        }
    rf_model_destroy(model);
    saboteur_destroy(s);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_a_flip_in_any_part_of_an_svd_is_caught_or_harmless),
        cmocka_unit_test(
            test_a_second_failure_changes_solver_and_a_third_is_an_error),
        cmocka_unit_test(test_sound_results_pass_at_any_scale_and_rank),
        cmocka_unit_test(test_running_out_of_memory_is_reported),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
