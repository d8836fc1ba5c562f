/* Every vector kernel against its plain twin, on awkward shapes. */
#include <math.h>
#include <string.h>

#include "nn/kernels/kernels.h"
#include "tests/support/check.h"

/* Float sums of up to 1,000 normal terms: sqrt(1000) roundings of 6e-8. */
#define TOLERANCE 1e-5

extern const rf_kernels rf_kernels_wide;

/* The sixteen-lane build, and then whatever this processor can run. */
static const rf_kernels *kernels_at(size_t index)
{
    return index ? rf_kernels_available(index - 1) : &rf_kernels_wide;
}

static float *copy_of(const float *values, size_t count)
{
    float *copy = rf_malloc(count, sizeof *copy);
    CHECK(copy);
    return memcpy(copy, values, count * sizeof *copy);
}

/* Mostly small, so that every kind of edge comes up. */
static size_t awkward(rf_random *random, size_t most)
{
    return 1 + rf_random_below(random, rf_random_below(random, 3)
                                           ? rf_min(most, 20)
                                           : most);
}

static void check_gemm(rf_gemm g, rf_random *random)
{
    size_t count = g.m * g.n;
    float *a = random_floats(random, g.m * g.k),
          *b = random_floats(random, g.k * g.n);
    float *before = random_floats(random, count),
          *expected = copy_of(before, count);
    float *workspace = rf_malloc(RF_GEMM_WORKSPACE, sizeof *workspace);
    g.a = a;
    g.b = b;
    g.c = expected;
    rf_kernels_reference.gemm(&g, workspace);
    for (size_t i = 0; kernels_at(i); i++) {
        g.c = copy_of(before, count);
        kernels_at(i)->gemm(&g, workspace);
        for (size_t at = 0; at < count; at++)
            CHECK_NEAR(g.c[at], expected[at], TOLERANCE * sqrt((double)g.k));
        free(g.c);
    }
    free(a);
    free(b);
    free(before);
    free(expected);
    free(workspace);
}

static void test_gemm_matches_its_twin(void **state)
{
    rf_random random = test_random("gemm");
    for (unsigned trial = 0; trial < 400; trial++) {
        rf_gemm g = {.transpose_a = trial & 1,
                     .transpose_b = trial & 2,
                     .accumulate = trial & 4};
        g.m = awkward(&random, 40);
        g.n = awkward(&random, 700);
        g.k = awkward(&random, 600);
        check_gemm(g, &random);
    }
}

static rf_window random_window(rf_random *random)
{
    rf_window w = {.size = 1 + rf_random_below(random, 5)};
    w.stride = 1 + rf_random_below(random, 4);
    w.padding = rf_random_below(random, w.size);
    w.channels = awkward(random, 40);
    size_t least = w.size > 2 * w.padding ? w.size - 2 * w.padding : 1;
    w.height = least + rf_random_below(random, 6);
    w.width = least - 1 + awkward(random, 140);
    w.out_height = (w.height + 2 * w.padding - w.size) / w.stride + 1;
    w.out_width = (w.width + 2 * w.padding - w.size) / w.stride + 1;
    w.flat = rf_random_below(random, 3) == 0;
    if (w.flat)
        w.height = w.out_height = 1;
    return w;
}

static void test_unfold_matches_its_twin(void **state)
{
    rf_random random = test_random("unfold");
    for (int trial = 0; trial < 100; trial++) {
        rf_window w = random_window(&random);
        size_t count = rf_window_patches(&w);
        float *image = random_floats(&random, w.height * w.width * w.channels);
        float *padded = random_floats(&random, rf_window_padded(&w) + RF_SLACK);
        float *expected = rf_malloc(count, sizeof(float)),
              *actual = rf_malloc(count + RF_SLACK, sizeof(float));
        CHECK(expected && actual);
        rf_kernels_reference.unfold(expected, image, &w, padded);
        for (size_t i = 0; kernels_at(i); i++) {
            memset(actual, 0xFF, count * sizeof *actual);
            kernels_at(i)->unfold(actual, image, &w, padded);
            CHECK_CLOSE(actual, expected, count, 0);
        }
        free(image);
        free(padded);
        free(expected);
        free(actual);
    }
}

static void test_fold_matches_its_twin(void **state)
{
    rf_random random = test_random("fold");
    for (unsigned trial = 0; trial < 100; trial++) {
        rf_window w = random_window(&random);
        size_t count = w.height * w.width * w.channels;
        float *patches =
            random_floats(&random, rf_window_patches(&w) + RF_SLACK);
        float *before = random_floats(&random, count),
              *expected = copy_of(before, count);
        rf_kernels_reference.fold(expected, patches, &w, trial & 1);
        for (size_t i = 0; kernels_at(i); i++) {
            float *actual = copy_of(before, count);
            kernels_at(i)->fold(actual, patches, &w, trial & 1);
            CHECK_CLOSE(actual, expected, count, TOLERANCE);
            free(actual);
        }
        free(patches);
        free(before);
        free(expected);
    }
}

static void check_planes(const float *actual, const float *expected,
                         size_t count)
{
    for (size_t at = 0; at < RF_PLANES * rf_plane_pitch(count);
         at += rf_plane_pitch(count))
        for (size_t i = at; i < at + count; i++)
            CHECK_NEAR(actual[i], expected[i], TOLERANCE);
}

static void check_tiles(const rf_kernels *k, rf_tiles t, size_t values,
                        rf_random *random)
{
    const rf_kernels *twin = &rf_kernels_reference;
    size_t count = t.count * t.channels,
           room = RF_PLANES * rf_plane_pitch(count);
    float *images = random_floats(random, values + RF_SLACK),
          *other = copy_of(images, values + RF_SLACK);
    float *expected = random_floats(random, room),
          *actual = copy_of(expected, room);
    twin->windows_to_planes(expected, images, &t);
    k->windows_to_planes(actual, images, &t);
    check_planes(actual, expected, count);
    twin->blocks_to_planes(expected, images, &t);
    k->blocks_to_planes(actual, images, &t);
    check_planes(actual, expected, count);
    twin->planes_to_blocks(images, expected, &t, t.first % 2);
    k->planes_to_blocks(other, expected, &t, t.first % 2);
    CHECK_CLOSE(other, images, values + RF_SLACK, TOLERANCE);

    float *taps = random_floats(random, RF_TAPS * count),
          *sums = copy_of(taps, RF_TAPS * count);
    twin->taps_to_planes(expected, taps, count, t.count % 2);
    k->taps_to_planes(actual, taps, count, t.count % 2);
    check_planes(actual, expected, count);
    twin->planes_to_taps(taps, expected, count);
    k->planes_to_taps(sums, expected, count);
    CHECK_CLOSE(sums, taps, RF_TAPS * count, TOLERANCE);
    float *all[] = {images, other, expected, actual, taps, sums};
    for (size_t i = 0; i < RF_COUNT(all); i++)
        free(all[i]);
}

static void test_the_tile_kernels_match_their_twins(void **state)
{
    enum { IMAGES = 3 };
    rf_random random = test_random("tiles");
    for (int trial = 0; trial < 30; trial++) {
        rf_tiles t = {.height = awkward(&random, 7)};
        t.width = awkward(&random, 7);
        t.channels = awkward(&random, 40);
        size_t total = IMAGES * rf_tiles_in_image(t.height, t.width);
        t.first = rf_random_below(&random, total);
        t.count = 1 + rf_random_below(&random, total - t.first);
        for (size_t i = 0; kernels_at(i); i++)
            check_tiles(kernels_at(i), t,
                        IMAGES * t.height * t.width * t.channels, &random);
    }
}

/* The rows of one block, each as long as a sample. */
enum { X, RESIDUAL, GAMMA, BETA, Y, DY, DX, DGAMMA, DBETA, MOMENTS, ROWS };

static void run_norm(float *block, const rf_kernels *kernels, rf_norm n,
                     unsigned variant)
{
    size_t row = n.pixels * n.channels;
    n.relu = variant & 1;
    n.x = block + X * row;
    n.residual = variant & 2 ? block + RESIDUAL * row : NULL;
    n.gamma = block + GAMMA * row;
    n.beta = block + BETA * row;
    n.y = block + Y * row;
    n.moments = block + MOMENTS * row;
    n.scratch = rf_malloc(RF_NORM_SCRATCH * n.channels, sizeof(float));
    kernels->norm_forward(&n);
    bool in_place = (variant & 12) == 8;
    rf_norm_gradients g = {block + DY * row, block + (in_place ? DY : DX) * row,
                           variant & 4, block + DGAMMA * row,
                           block + DBETA * row};
    kernels->norm_backward(&g, &n);
    free(n.scratch);
}

static void check_norm(rf_norm n, unsigned variant, float mean,
                       double tolerance, rf_random *random)
{
    size_t row = n.pixels * n.channels;
    float *before = random_floats(random, ROWS * row);
    for (size_t i = 0; i < row; i++)
        before[X * row + i] += mean;
    float *expected = copy_of(before, ROWS * row);
    run_norm(expected, &rf_kernels_reference, n, variant);
    for (size_t i = 0; kernels_at(i); i++) {
        float *actual = copy_of(before, ROWS * row);
        run_norm(actual, kernels_at(i), n, variant);
        for (size_t r = 0; r < ROWS; r++)
            CHECK_CLOSE(actual + r * row, expected + r * row, row, tolerance);
        free(actual);
    }
    free(before);
    free(expected);
}

static void test_group_norm_matches_its_twin(void **state)
{
    rf_random random = test_random("norm");
    for (unsigned trial = 0; trial < 96; trial++) {
        rf_norm n = {.groups = 1 + rf_random_below(&random, 4)};
        n.channels = n.groups * awkward(&random, 40);
        n.pixels = 7 + awkward(&random, 70);
        check_norm(n, trial, 0, 5 * TOLERANCE, &random);
    }
}

/* Sums of squares about zero would lose all of a variance of 1 beside 1e8. The
 * mean itself is rounded to 5e-4. */
static void test_group_norm_survives_a_large_mean(void **state)
{
    rf_random random = test_random("mean");
    check_norm((rf_norm){.pixels = 49, .channels = 24, .groups = 2}, 0, 1e4F,
               2e-3, &random);
}

/* Runs some kernels on a block of ROWS rows, each (height, width). */
typedef void routine(float *block, const rf_kernels *kernels, size_t height,
                     size_t width, bool accumulate);

/* The values of row X are `spread` times standard normal ones. */
static void check_routine(routine *run, size_t height, size_t width,
                          float spread, rf_random *random)
{
    size_t row = height * width;
    bool accumulate = rf_random_below(random, 2);
    float *before = random_floats(random, ROWS * row);
    for (size_t i = 0; i < row; i++)
        before[X * row + i] *= spread;
    float *expected = copy_of(before, ROWS * row);
    run(expected, &rf_kernels_reference, height, width, accumulate);
    for (size_t i = 0; kernels_at(i); i++) {
        float *actual = copy_of(before, ROWS * row);
        run(actual, kernels_at(i), height, width, accumulate);
        for (size_t at = 0; at < ROWS * row; at++)
            CHECK_NEAR(actual[at], expected[at],
                       2 * TOLERANCE * fmax(1, fabsf(expected[at])));
        free(actual);
    }
    free(before);
    free(expected);
}

static void run_layernorm(float *block, const rf_kernels *kernels,
                          size_t height, size_t width, bool accumulate)
{
    size_t row = height * width;
    rf_norm n = {.pixels = height,
                 .channels = width,
                 .x = block + X * row,
                 .gamma = block + GAMMA * row,
                 .beta = block + BETA * row,
                 .y = block + Y * row,
                 .moments = block + MOMENTS * row};
    kernels->layernorm_forward(&n);
    kernels->layernorm_backward(
        &(rf_norm_gradients){block + DY * row,
                             block + (accumulate ? DX : DY) * row, accumulate,
                             block + DGAMMA * row, block + DBETA * row},
        &n);
}

static void run_gelu(float *block, const rf_kernels *kernels, size_t height,
                     size_t width, bool accumulate)
{
    size_t row = height * width;
    kernels->gelu_forward(block + Y * row, block + X * row, row);
    kernels->gelu_backward(block + DX * row, block + DY * row, block + X * row,
                           row, accumulate);
}

static void run_softmax(float *block, const rf_kernels *kernels, size_t height,
                        size_t width, bool accumulate)
{
    size_t row = height * width;
    rf_softmax s = {block + X * row, height, width, 0.4F};
    kernels->softmax_forward(&s);
    kernels->softmax_backward(block + DY * row, &s);
}

static void test_the_transformer_kernels_match_their_twins(void **state)
{
    static const float spreads[] = {1, 5, 300}; /* the last overflows expf */
    rf_random random = test_random("transformer");
    for (size_t trial = 0; trial < 90; trial++) {
        size_t height = awkward(&random, 40), extra = awkward(&random, 100) - 1;
        float spread = spreads[trial % RF_COUNT(spreads)];
        check_routine(run_layernorm, height, 4 + extra, spread, &random);
        check_routine(run_gelu, height, 1 + extra, spread, &random);
        check_routine(run_softmax, height, height + extra, spread, &random);
    }
}

static void test_the_optimiser_kernels_match_their_twins(void **state)
{
    rf_random random = test_random("descend");
    for (int trial = 0; trial < 50; trial++) {
        size_t n = awkward(&random, 9000);
        float *before = random_floats(&random, 3 * n),
              *expected = copy_of(before, 3 * n);
        double squares = rf_kernels_reference.sum_squares(before, n);
        rf_kernels_reference.descend(expected, expected + n, expected + 2 * n,
                                     n, 0.7F, 0.9F, 0.1F);
        for (size_t i = 0; kernels_at(i); i++) {
            float *actual = copy_of(before, 3 * n);
            CHECK_NEAR(kernels_at(i)->sum_squares(actual, n), squares,
                       TOLERANCE * squares);
            kernels_at(i)->descend(actual, actual + n, actual + 2 * n, n, 0.7F,
                                   0.9F, 0.1F);
            CHECK_CLOSE(actual, expected, 3 * n, TOLERANCE);
            free(actual);
        }
        free(before);
        free(expected);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gemm_matches_its_twin),
        cmocka_unit_test(test_unfold_matches_its_twin),
        cmocka_unit_test(test_fold_matches_its_twin),
        cmocka_unit_test(test_the_tile_kernels_match_their_twins),
        cmocka_unit_test(test_group_norm_matches_its_twin),
        cmocka_unit_test(test_group_norm_survives_a_large_mean),
        cmocka_unit_test(test_the_transformer_kernels_match_their_twins),
        cmocka_unit_test(test_the_optimiser_kernels_match_their_twins),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
