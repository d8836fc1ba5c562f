/* Both routes to the SVD, on both back ends, against known spectra. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "spectral/svd.h"
#include "tests/support/tensors.h"

enum { MOST_LAYERS = 8, LONGEST_SPECTRUM = 64 };

typedef enum { EXACT, DEFERRED, RANDOMIZED } route;

/* One decomposition of every tensor of a model. */
typedef struct {
    rf_backend backend;
    size_t count;
    uint64_t round;
    rf_array weights[MOST_LAYERS];
    rf_spectrum spectra[MOST_LAYERS];
    rf_terms terms[MOST_LAYERS];
} batch;

/* Asks for at most `wanted` values of each layer, and for the term of each. */
static batch batch_create(const rf_model *model, backend_kind kind,
                          size_t threads, size_t wanted)
{
    batch b = {.backend = backend_open(kind, threads), .count = model->count};
    for (size_t i = 0; i < b.count; i++) {
        const rf_tensor *t = &model->tensors[i];
        size_t count = rf_min(wanted, rf_tensor_side(t));
        b.weights[i] =
            pushed_array(&b.backend, t->data, rf_tensor_values(t, 0));
        b.spectra[i] = (rf_spectrum){t, b.weights[i].buffer, .count = count};
        CHECK_OK(rf_terms_reserve(&b.terms[i], t, count, &err));
        for (size_t slot = 0; slot < count; slot++)
            b.terms[i].index[slot] = (int32_t)slot;
    }
    return b;
}

static void batch_destroy(batch *b)
{
    for (size_t i = 0; i < b->count; i++) {
        rf_terms_clear(&b->terms[i]);
        rf_spectrum_clear(&b->spectra[i], &b->backend);
        rf_array_clear(&b->weights[i], &b->backend);
    }
    backend_close(&b->backend);
}

static rf_status decompose(batch *b, route how)
{
    RF_TRY(how == RANDOMIZED ? rf_svd_randomized(b->spectra, b->count,
                                                 &b->backend, 1, b->round, &err)
                             : (how == EXACT ? rf_svd_exact : rf_svd_values)(
                                   b->spectra, b->count, &b->backend, &err));
    rf_terms *terms[MOST_LAYERS];
    for (size_t i = 0; i < b->count; i++)
        terms[i] = &b->terms[i];
    return rf_svd_terms(terms, b->spectra, b->count, &b->backend, &err);
}

static rf_tensor *add_layer(rf_model *model, size_t rows, size_t cols)
{
    char name[64];
    snprintf(name, sizeof name, "%zux%zu", rows, cols);
    return add_whole_tensor(model, name, RF_ROLE_FACTOR, RF_F32,
                            SHAPE(rows, cols));
}

/* Tall, wide and square layers, whose singular values are all `values`. */
static rf_model *model_with_spectrum(const double *values, size_t side)
{
    rf_model *model = empty_model();
    set_singular_values(add_layer(model, 2 * side + 3, side), values);
    set_singular_values(add_layer(model, side, 3 * side + 1), values);
    set_singular_values(add_layer(model, side, side), values);
    return model;
}

static double norm(const float *values, size_t count)
{
    return sqrt(rf_sum_squares(values, count));
}

/* The Frobenius norm of a layer less its terms. */
static double residual(const rf_tensor *t, const rf_terms *terms)
{
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t);
    double sum = 0;
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < cols; c++) {
            double left = ((const float *)t->data)[r * cols + c];
            for (size_t i = 0; i < terms->count; i++)
                left -= (double)terms->u[i * rows + r] * terms->v[i * cols + c];
            sum += left * left;
        }
    return sqrt(sum);
}

/* Twice the most that rounding a layer to float32 moves it, and so by Weyl's
 * inequality any singular value. */
static double rounding(const rf_tensor *t)
{
    size_t count = rf_tensor_values(t, 0);
    return FLT_EPSILON * norm(t->data, count) +
           FLT_TRUE_MIN * sqrt((double)count);
}

/* A product along the shorter side rounds once for each element, and such
 * errors add like a random walk. Four more come from scaling. */
static double roundings_in_product(const rf_tensor *t)
{
    return sqrt((double)rf_tensor_side(t)) + 4;
}

static double product_rounding(const rf_tensor *t)
{
    return roundings_in_product(t) * rounding(t);
}

static void check_balanced(const rf_spectrum *s, const rf_terms *terms)
{
    size_t rows = rf_tensor_rows(s->tensor), cols = rf_tensor_cols(s->tensor);
    for (size_t i = 0; i < s->live; i++) {
        double root = sqrt(s->values[i]),
               bound = roundings_in_product(s->tensor) * FLT_EPSILON * root;
        CHECK_NEAR(norm(terms->u + i * rows, rows), root, bound);
        CHECK_NEAR(norm(terms->v + i * cols, cols), root, bound);
    }
}

/* The first `wanted` of the values are all that are not zero. */
static void check_route(const double *values, size_t side, size_t wanted,
                        route how)
{
    rf_model *model = model_with_spectrum(values, side);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        batch b = batch_create(model, kind, 1, wanted);
        CHECK_OK(decompose(&b, how));
        for (size_t l = 0; l < b.count; l++) {
            const rf_spectrum *s = &b.spectra[l];
            double bound = how != RANDOMIZED ? rounding(s->tensor)
                                             : product_rounding(s->tensor);
            for (size_t i = 0; i < s->count; i++) {
                CHECK_NEAR(s->values[i], values[i], bound);
                CHECK(i == 0 || s->values[i] <= s->values[i - 1]);
            }
            CHECK_NEAR(residual(s->tensor, &b.terms[l]), 0,
                       product_rounding(s->tensor));
            check_balanced(s, &b.terms[l]);
        }
        batch_destroy(&b);
    }
    rf_model_destroy(model);
}

/* `rank` values that fall from `top`, and then zeros. The randomized route is
 * asked for no more than it needs, so it sees only part of a low-rank layer. */
static void check_spectrum(size_t side, size_t rank, double top,
                           double condition)
{
    double values[LONGEST_SPECTRUM] = {0},
           *falling = falling_spectrum(rank, condition);
    for (size_t i = 0; i < rank; i++)
        values[i] = top * falling[i];
    free(falling);
    check_route(values, side, side, EXACT);
    check_route(values, side, side, DEFERRED);
    check_route(values, side, rf_max(rank, 1), DEFERRED);
    check_route(values, side, rank + 1, RANDOMIZED);
}

static void test_layers_of_condition_1e4_decompose_and_rebuild(void **state)
{
    check_spectrum(2, 2, 3, 1e4);
    check_spectrum(33, 33, 3, 1e4);
}

static void test_single_rows_and_columns_decompose_and_rebuild(void **state)
{
    check_spectrum(1, 1, 3, 1);
}

static void test_deficient_layers_decompose_and_rebuild(void **state)
{
    check_spectrum(24, 0, 0, 1);
    check_spectrum(24, 1, 3, 1);
    check_spectrum(40, 7, 3, 1e3);
}

static void test_repeated_values_decompose_and_rebuild(void **state)
{
    check_spectrum(24, 24, 3, 1);
    check_spectrum(24, 5, 3, 1);
}

static void test_huge_and_tiny_layers_decompose_and_rebuild(void **state)
{
    const double tops[] = {1e30, 0.99 * FLT_MAX, 1e-30, FLT_MIN / 100,
                           50 * FLT_TRUE_MIN};
    for (size_t i = 0; i < RF_COUNT(tops); i++) {
        check_spectrum(20, 20, tops[i], 100);
        check_spectrum(20, 3, tops[i], 2);
    }
}

/* Runs a check by each route on each back end. */
static void check_everywhere(const rf_model *model, size_t wanted,
                             void check(batch *b, route how))
{
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++)
        for (route how = EXACT; how <= RANDOMIZED; how++) {
            batch b = batch_create(model, kind, 2, wanted);
            check(&b, how);
            batch_destroy(&b);
        }
}

static void check_constant_layer(batch *b, route how)
{
    CHECK_OK(decompose(b, how));
    const rf_tensor *t = b->spectra[0].tensor;
    CHECK(b->spectra[0].live == 1);
    CHECK_NEAR(b->spectra[0].values[0], norm(t->data, rf_tensor_values(t, 0)),
               product_rounding(t));
    CHECK_NEAR(residual(t, &b->terms[0]), 0, product_rounding(t));
}

/* The singular value of the first is itself past float32. */
static void
test_layers_at_the_ends_of_float32_decompose_and_rebuild(void **state)
{
    const float extremes[] = {FLT_MAX, -FLT_TRUE_MIN};
    for (size_t i = 0; i < RF_COUNT(extremes); i++) {
        rf_model *model = empty_model();
        rf_tensor *t = add_layer(model, 20, 50);
        for (size_t j = 0; j < rf_tensor_values(t, 0); j++)
            ((float *)t->data)[j] = extremes[i];
        check_everywhere(model, 4, check_constant_layer);
        rf_model_destroy(model);
    }
}

static float hadamard(size_t row, size_t col)
{
    return __builtin_parityl(row & col) ? -1.0F : 1.0F;
}

/* Hadamard vectors and powers of two make a layer that float32 holds exactly,
 * so all of the error is the route's: DBL_EPSILON s_1^2 in each square. */
static void test_small_values_keep_their_relative_accuracy(void **state)
{
    enum { SIDE = 16, LONG = 64 };
    rf_model *model = empty_model();
    float *w = add_layer(model, SIDE, LONG)->data;
    memset(w, 0, sizeof *w * SIDE * LONG);
    for (size_t i = 0; i < SIDE; i++)
        for (size_t at = 0; at < SIDE * LONG; at++)
            w[at] += ldexpf(hadamard(i, at / LONG) * hadamard(3 * i, at % LONG),
                            -(int)i - 5);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        batch b = batch_create(model, kind, 1, SIDE);
        CHECK_OK(decompose(&b, EXACT));
        for (int i = 0; i < SIDE; i++)
            CHECK_NEAR(ldexp(b.spectra[0].values[i], i), 1,
                       ldexp(SIDE * DBL_EPSILON, 2 * i));
        batch_destroy(&b);
    }
    rf_model_destroy(model);
}

/* On the shorter side the null terms are orthogonal to all the others. */
static void check_null_terms(const rf_spectrum *s, const rf_terms *terms)
{
    size_t rows = rf_tensor_rows(s->tensor), cols = rf_tensor_cols(s->tensor);
    size_t side = rf_min(rows, cols), other = rf_max(rows, cols);
    const float *shorter = rows > cols ? terms->v : terms->u;
    const float *longer = rows > cols ? terms->u : terms->v;
    double square = s->live ? s->values[s->live - 1] : 1 / (double)cols;
    for (size_t i = s->live; i < terms->count; i++) {
        CHECK(norm(longer + i * other, other) == 0);
        for (size_t j = 0; j <= i; j++) {
            double dot = 0, length = norm(shorter + j * side, side);
            for (size_t k = 0; k < side; k++)
                dot += (double)shorter[i * side + k] * shorter[j * side + k];
            CHECK_NEAR(dot / (length * sqrt(square)), i == j,
                       (double)side * FLT_EPSILON);
        }
    }
}

static void check_three_live_or_none(batch *b, route how)
{
    CHECK_OK(decompose(b, how));
    for (size_t l = 0; l < b->count; l++) {
        const rf_spectrum *s = &b->spectra[l];
        CHECK(s->live == (s->values[0] > 0 ? 3 : 0));
        check_null_terms(s, &b->terms[l]);
    }
}

static void test_null_terms_add_nothing_but_can_learn(void **state)
{
    const double spectra[][20] = {{8, 2, 12 * RF_SVD_NULL, 6 * RF_SVD_NULL},
                                  {0}};
    for (size_t i = 0; i < RF_COUNT(spectra); i++) {
        rf_model *model = model_with_spectrum(spectra[i], RF_COUNT(spectra[i]));
        check_everywhere(model, 6, check_three_live_or_none);
        rf_model_destroy(model);
    }
}

static void check_sampled_terms(batch *b, route how)
{
    for (size_t l = 0; l < b->count; l++) {
        b->terms[l].count = l == 0 ? 0 : 2;
        b->terms[l].index[0] = 1;
        b->terms[l].index[1] = 3;
    }
    CHECK_OK(decompose(b, how));
    for (size_t l = 1; l < b->count; l++) {
        const rf_tensor *t = b->spectra[l].tensor;
        CHECK_NEAR(residual(t, &b->terms[l]), hypot(12, 5),
                   product_rounding(t));
    }
}

static void test_only_the_sampled_terms_are_built(void **state)
{
    const double values[] = {12, 9, 5, 2};
    rf_model *model = model_with_spectrum(values, RF_COUNT(values));
    check_everywhere(model, RF_COUNT(values), check_sampled_terms);
    rf_model_destroy(model);
}

static void check_refused(batch *b, route how)
{
    CHECK_FAILS(decompose(b, how), RF_EINVAL, "tensor '3x10' holds");
}

static void test_a_layer_that_is_not_finite_is_named(void **state)
{
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    rf_model *model = model_with_spectrum((double[]){3, 2, 1}, 3);
    for (size_t i = 0; i < RF_COUNT(poisons); i++) {
        ((float *)model->tensors[1].data)[29] = poisons[i];
        check_everywhere(model, 2, check_refused);
    }
    rf_model_destroy(model);
}

static void test_a_layer_too_large_for_lapack_is_named(void **state)
{
    rf_backend backend = backend_open(OPENBLAS, 1);
    rf_tensor t = {"vast",
                   .shape = SHAPE(RF_SVD_MAX_SIDE + 1, RF_SVD_MAX_SIDE + 1)};
    rf_spectrum s = {&t, .count = 1};
    CHECK_FAILS(rf_svd_exact(&s, 1, &backend, &err), RF_EINVAL,
                "'vast' of shape");
    rf_spectrum_clear(&s, &backend);
    backend_close(&backend);
}

/* Subspace iteration with q = 2 misses value i by a share of the order of
 * (s_{width + 1} / s_i)^(4q + 2), here (8 / 19)^10 = 2e-4 at worst; the random
 * start sets the constant. A projection never overstates a value, and what it
 * leaves out follows from Pythagoras. */
static void test_randomized_terms_are_nearly_the_best(void **state)
{
    enum { SIDE = LONGEST_SPECTRUM, WANTED = 8 };
    double values[SIDE];
    for (size_t i = 0; i < SIDE; i++)
        values[i] = 1 / (double)(i + 1);
    rf_model *model = model_with_spectrum(values, SIDE);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        batch b = batch_create(model, kind, 1, WANTED);
        CHECK_OK(decompose(&b, RANDOMIZED));
        for (size_t l = 0; l < b.count; l++) {
            const rf_tensor *t = &model->tensors[l];
            double left = rf_sum_squares(t->data, rf_tensor_values(t, 0));
            for (size_t i = 0; i < WANTED; i++) {
                double found = b.spectra[l].values[i];
                CHECK_NEAR(found / values[i], 1, 25 * 2e-4);
                CHECK(found <= values[i] + product_rounding(t));
                left -= found * found;
            }
            CHECK_NEAR(pow(residual(t, &b.terms[l]), 2), left,
                       2 * product_rounding(t));
        }
        batch_destroy(&b);
    }
    rf_model_destroy(model);
}

static bool same_result(const batch *a, const batch *b)
{
    bool same = true;
    for (size_t l = 0; l < a->count; l++) {
        const rf_spectrum *s = &a->spectra[l];
        size_t bytes = s->count * sizeof(float);
        same = same &&
               memcmp(s->values, b->spectra[l].values,
                      s->count * sizeof(double)) == 0 &&
               memcmp(a->terms[l].u, b->terms[l].u,
                      bytes * rf_tensor_rows(s->tensor)) == 0 &&
               memcmp(a->terms[l].v, b->terms[l].v,
                      bytes * rf_tensor_cols(s->tensor)) == 0;
    }
    return same;
}

static void test_bytes_follow_the_round_and_not_the_threads(void **state)
{
    static const struct {
        size_t threads;
        uint64_t round;
    } runs[] = {{2, 0}, {8, 0}, {1, 1}};
    rf_model *model = empty_model();
    for (size_t i = 0; i < MOST_LAYERS; i++)
        add_layer(model, 20 + 5 * i, 300 - 40 * i);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++)
        for (route how = EXACT; how <= RANDOMIZED; how++) {
            batch first = batch_create(model, kind, 1, 6);
            CHECK_OK(decompose(&first, how));
            for (size_t i = 0; i < RF_COUNT(runs); i++) {
                batch b = batch_create(model, kind, runs[i].threads, 6);
                b.round = runs[i].round;
                CHECK_OK(decompose(&b, how));
                CHECK(same_result(&first, &b) ==
                      (how != RANDOMIZED || b.round == 0));
                batch_destroy(&b);
            }
            batch_destroy(&first);
        }
    rf_model_destroy(model);
}

static void check_starved(batch *b, route how)
{
    for (long nth = 1; STARVES(nth, decompose(b, how)); nth++)
        for (size_t l = 0; l < b->count; l++)
            rf_spectrum_clear(&b->spectra[l], &b->backend);
}

static void test_decomposing_survives_any_failed_allocation(void **state)
{
    rf_model *model = model_with_spectrum((double[]){3, 2, 1}, 3);
    check_everywhere(model, 2, check_starved);
    rf_model_destroy(model);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layers_of_condition_1e4_decompose_and_rebuild),
        cmocka_unit_test(test_single_rows_and_columns_decompose_and_rebuild),
        cmocka_unit_test(test_deficient_layers_decompose_and_rebuild),
        cmocka_unit_test(test_repeated_values_decompose_and_rebuild),
        cmocka_unit_test(test_huge_and_tiny_layers_decompose_and_rebuild),
        cmocka_unit_test(
            test_layers_at_the_ends_of_float32_decompose_and_rebuild),
        cmocka_unit_test(test_small_values_keep_their_relative_accuracy),
        cmocka_unit_test(test_null_terms_add_nothing_but_can_learn),
        cmocka_unit_test(test_only_the_sampled_terms_are_built),
        cmocka_unit_test(test_a_layer_that_is_not_finite_is_named),
        cmocka_unit_test(test_a_layer_too_large_for_lapack_is_named),
        cmocka_unit_test(test_randomized_terms_are_nearly_the_best),
        cmocka_unit_test(test_bytes_follow_the_round_and_not_the_threads),
        cmocka_unit_test(test_decomposing_survives_any_failed_allocation),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
