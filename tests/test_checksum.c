/* Checked products on the server: the sums, the limits, and what follows a
 * flipped bit. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/support/saboteur.h"

static void test_sums_are_those_of_plain_loops(void **state)
{
    rf_random random = test_random("sums");
    float *x = random_floats(&random, (size_t)16 * 16);
    double w[2][13], got[2][13];
    for (size_t j = 0; j < 13; j++)
        w[1][j] = fabs(w[0][j] = rf_random_normal(&random));
    for (size_t shape = 0; shape < (size_t)13 * 13 * 8; shape++) {
        bool weighted = shape & 1, sized = shape & 2;
        rf_operand a = {x, shape / 8 % 13, shape / 8 / 13, 16, shape & 4};
        rf_sums_set((rf_sums){got[0], sized ? got[1] : NULL}, a,
                    weighted ? (rf_sums){w[0], w[1]} : (rf_sums){0});
        for (size_t i = 0; i < a.rows; i++) {
            double sum = 0, size = 0;
            for (size_t j = 0; j < a.cols; j++) {
                double term = (weighted ? w[0][j] : 1) *
                              x[a.transposed ? j * 16 + i : i * 16 + j];
                sum += term;
                size += fabs(term);
            }
            CHECK_NEAR(got[0][i], sum, 1e-13);
            if (sized)
                CHECK_NEAR(got[1][i], size, 1e-13);
        }
    }
    free(x);
}

/* The figures are Kosaian and Rashmi's (2021), for two bytes a value. */
static void test_intensity_chooses_the_scheme(void **state)
{
    CHECK_NEAR(rf_intensity((rf_sides){8, 512, 16}, 2), 5.28, 0.005);
    CHECK_NEAR(rf_intensity((rf_sides){8, 256, 512}, 2), 7.64, 0.005);
    rf_fault_policy policy = {RF_CHECK_AUTO, 10};
    rf_sides thin = {4096, 64, 7}, square = {512, 512, 512};
    CHECK(rf_rows_at_once(policy, thin) < thin.m / 4);
    CHECK(rf_rows_at_once(policy, square) == square.m);
    policy.scheme = RF_CHECK_TILED;
    CHECK(rf_rows_at_once(policy, square) < square.m);
}

/* ---- Products ------------------------------------------------------------ */

typedef struct {
    saboteur *s;
    rf_product job;
    rf_array a, b, c;
    float *start; /* c before the product */
} product;

/* The bits of `form` choose the transposes, adding to c, and scaling a. */
static product product_create(saboteur *s, rf_sides z, unsigned form, float *a,
                              float *b, float *start)
{
    bool scaled = (form & 9) == 9;
    product p = {s, .start = start};
    CHECK_OK(
        rf_array_init(&p.a, &s->backend, scaled ? NULL : a, z.m * z.k, &err));
    CHECK_OK(rf_array_init(&p.c, &s->backend, NULL, z.m * z.n, &err));
    if (!scaled)
        CHECK_OK(s->backend.push(&s->backend, p.a.buffer, z.m * z.k, &err));
    p.b = pushed_array(&s->backend, b, z.k * z.n);
    p.job = (rf_product){p.c.buffer,
                         p.a.buffer,
                         p.b.buffer,
                         z.m,
                         z.n,
                         z.k,
                         form & 1 ? z.m : z.k,
                         form & 2 ? z.k : z.n,
                         form & 1,
                         form & 2,
                         form & 4 ? -0.75F : 1,
                         form & 4 ? 1.0F : 0.0F,
                         "w",
                         scaled ? a : NULL,
                         start};
    return p;
}

static rf_status product_run(product *p)
{
    size_t count = p->job.m * p->job.n;
    memcpy(p->c.host, p->start, count * sizeof *p->start);
    CHECK_OK(p->s->backend.push(&p->s->backend, p->c.buffer, count, &err));
    return rf_multiply(&p->s->backend, &p->job, 1, &err);
}

static void product_destroy(product *p)
{
    rf_array_clear(&p->a, &p->s->backend);
    rf_array_clear(&p->b, &p->s->backend);
    rf_array_clear(&p->c, &p->s->backend);
}

/* Row 0's suspect limit, by a triple loop. */
static double limit_of(const product *p)
{
    const rf_product *j = &p->job;
    double size = 0;
    for (size_t col = 0; col < j->n; col++) {
        size += fabs((double)j->beta * p->start[col]);
        for (size_t i = 0; i < j->k; i++)
            size += fabs(
                (double)j->alpha * p->a.host[j->transpose_a ? i * j->m : i] *
                p->b.host[j->transpose_b ? col * j->k + i : i * j->n + col]);
    }
    return 4 * 0x1p-24 * size + (double)(j->n * j->k) * FLT_MIN;
}

static size_t flip_every_bit(product *p)
{
    size_t bytes = p->job.m * p->job.n * sizeof(float), caught = 0;
    float *clean = rf_malloc(bytes, 1);
    CHECK(clean);
    CHECK_OK(product_run(p));
    memcpy(clean, p->c.host, bytes);
    CHECK(rf_sentry_collect(&p->s->sentry).confirmed == 0);
    for (unsigned bit = 0; bit < 32; bit++) {
        p->s->plot = (plot){IN_PRODUCT, .nth = 1, .times = 1, .bit = bit,
                            .at = bit % p->job.n};
        float before = clean[p->s->plot.at];
        CHECK_OK(product_run(p));
        rf_fault_counts counts = rf_sentry_collect(&p->s->sentry);
        if (fabs((double)flipped(before, bit) - before) <= 2 * limit_of(p))
            continue;
        CHECK(counts.confirmed == 1 && strcmp(counts.first, "w") == 0);
        assert_memory_equal(p->c.host, clean, bytes);
        caught++;
    }
    free(clean);
    return caught;
}

static void
test_every_flip_above_twice_the_limit_is_caught_and_mended(void **state)
{
    static const rf_sides shapes[] = {
        {1, 1, 1}, {7, 33, 52}, {200, 600, 3}, {3, 9, 4608}};
    rf_random random = test_random("flips");
    float *a = random_floats(&random, 20000),
          *b = random_floats(&random, 50000),
          *start = random_floats(&random, 120000);
    size_t caught = 0, flips = 0;
    for (saboteur_kind kind = 0; kind < SABOTEUR_KINDS; kind++)
        for (unsigned form = 0; form < 32; form++, flips += 32) {
            saboteur *s = saboteur_create(kind, form & 16 ? RF_CHECK_TILED
                                                          : RF_CHECK_GLOBAL);
            product p = product_create(s, shapes[(form + form / 4 + kind) % 4],
                                       form, a, b, start);
            caught += flip_every_bit(&p);
            product_destroy(&p);
            saboteur_destroy(s);
        }
    CHECK(caught > flips / 2);
    free(a);
    free(b);
    free(start);
}

static void test_a_fault_that_persists_is_an_error(void **state)
{
    rf_random random = test_random("persist");
    float *values = random_floats(&random, 400);
    for (saboteur_kind kind = 0; kind < SABOTEUR_KINDS; kind++) {
        saboteur *s = saboteur_create(kind, RF_CHECK_AUTO);
        product p = product_create(s, (rf_sides){20, 20, 20}, 13, values,
                                   values, values);
        s->plot = (plot){IN_PRODUCT, .nth = 1, .times = 2, .bit = 30};
        CHECK_OK(product_run(&p));
        s->plot = (plot){IN_PRODUCT, .nth = 1, .times = 99, .bit = 30};
        CHECK_FAILS(product_run(&p), RF_EFAULT,
                    "tensor 'w': a product came out wrong");
        CHECK(rf_sentry_collect(&s->sentry).confirmed == 2);
        s->plot = (plot){0};
        for (long nth = 1; STARVES(nth, product_run(&p));)
            nth++;
        product_destroy(&p);
        saboteur_destroy(s);
    }
    free(values);
}

/* ---- No false alarms ----------------------------------------------------- */

enum { POOL = 1 << 16, STYLES = 8 };

static float *pool_of(size_t style, rf_random *random)
{
    float *x = random_floats(random, POOL);
    for (size_t i = 0; i < POOL; i++) {
        const float styled[STYLES] = {
            x[i],
            0.1F,                        /* roundings all go one way */
            i % 2 ? 1e4F : -1e4F + x[i], /* sums cancel */
            x[i] * 1e-22F,               /* products underflow */
            x[i] * 1e-41F,               /* and values have */
            x[i] * 3e18F,                /* some products overflow */
            fmaxf(x[i], 0),
            ldexpf(x[i], (int)(i * 7 % 60) - 30),
        };
        x[i] = styled[style];
    }
    return x;
}

static void test_a_million_clean_products_confirm_no_fault(void **state)
{
    enum { PRODUCTS = 1000000 };
    rf_random random = test_random("clean");
    float *pools[STYLES];
    for (size_t i = 0; i < STYLES; i++)
        pools[i] = pool_of(i, &random);
    saboteur *s = saboteur_create(ON_CPU, RF_CHECK_AUTO);
    for (size_t i = 0; i < PRODUCTS; i++) {
        uint64_t dice = rf_random_bits(&random);
        rf_sides z = {1 + dice % 4, 1 + (dice >> 2) % 8,
                      1 + (dice >> 5) % (i % 1000 ? 16 : 4608)};
        float *from[3];
        for (size_t k = 0; k < 3; k++)
            from[k] = pools[dice >> (20 + 3 * k) & 7] +
                      (dice >> (30 + 10 * k) & 1023);
        product p = product_create(s, z, (unsigned)(dice >> 60), from[0],
                                   from[1], from[2]);
        CHECK_OK(product_run(&p));
        product_destroy(&p);
    }
    rf_fault_counts counts = rf_sentry_collect(&s->sentry);
    print_message("%zu suspects\n", (size_t)counts.suspects);
    CHECK(counts.checks == PRODUCTS && counts.suspects > 0 &&
          counts.confirmed == 0);
    saboteur_destroy(s);
    for (size_t i = 0; i < STYLES; i++)
        free(pools[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_are_those_of_plain_loops),
        cmocka_unit_test(test_intensity_chooses_the_scheme),
        cmocka_unit_test(
            test_every_flip_above_twice_the_limit_is_caught_and_mended),
        cmocka_unit_test(test_a_fault_that_persists_is_an_error),
        cmocka_unit_test(test_a_million_clean_products_confirm_no_fault),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
