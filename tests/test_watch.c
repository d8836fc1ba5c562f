/* Checked inference, with flips in its products and in its stored weights. */
#include <math.h>
#include <string.h>

#include "formats/checkpoint.h"
#include "nn/batch.h"
#include "nn/watch.h"
#include "nn/weights.h"
#include "tests/support/networks.h"
#include "tests/support/saboteur.h"

typedef struct {
    toy toy;
    rf_model *shard;
    rf_kernels kernels;
    rf_pass pass;
    rf_checksums *checksums;
    rf_fault_counts counts;
    float *clean; /* the logits */
    size_t logits;
} subject;

static struct {
    long nth, times, products;
    unsigned bit;
    bool above_limit; /* the last flip was, twice over */
} flip;

static void spoilt_gemm(const rf_gemm *g, float *workspace)
{
    double size = 0;
    for (size_t j = 0; flip.nth == 1 && j < g->n; j++) {
        size += g->accumulate ? fabsf(g->c[j]) : 0;
        for (size_t i = 0; i < g->k; i++)
            size += fabs((double)g->a[i] *
                         g->b[g->transpose_b ? j * g->k + i : i * g->n + j]);
    }
    rf_kernels_available(0)->gemm(g, workspace);
    flip.products++;
    if (--flip.nth > 0 || flip.times-- <= 0)
        return;
    float before = g->c[0];
    g->c[0] = flipped(before, flip.bit);
    flip.above_limit =
        !(fabs((double)g->c[0] - before) <= 8 * 0x1p-24 * size + 1e-30);
}

static rf_status forward(subject *s)
{
    rf_batch_load(&s->pass,
                  &(rf_examples){s->toy.data, NULL, s->toy.data->count}, 0,
                  &s->toy.network.scaling, NULL);
    s->counts = (rf_fault_counts){0};
    flip.products = 0;
    return rf_watch_forward(&s->counts, &s->pass, s->checksums, &err);
}

static float *logits_of(const subject *s)
{
    return rf_pass_buffer(&s->pass, s->pass.program->logits);
}

enum { WHOLE, AS_TERMS, WITH_RESIDUALS, OF_TEXT, TEXT_AS_TERMS, SUBJECTS };

/* Between them they take every way to a product. */
static subject *subject_create(int kind, rf_fault_check scheme)
{
    subject *s = rf_calloc(1, sizeof *s);
    CHECK(s);
    s->toy =
        kind >= OF_TEXT
            ? toy_builtin("char-transformer", 0.125, (rf_extent){1, 1, 40}, 4)
            : toy_create(
                  "{type: conv, out: 16, kernel: 3, padding: 1}, {type: "
                  "groupnorm, groups: 2}, "
                  "{type: conv, out: 16, kernel: 3, padding: 1}, {type: relu}, "
                  "{type: conv, out: 8, kernel: 3, stride: 2}",
                  (rf_extent){2, 20, 20}, 4);
    if (kind != WHOLE && kind != OF_TEXT)
        s->shard = toy_shard(&s->toy, 400);
    if (kind == WITH_RESIDUALS)
        toy_add_residuals(s->shard);
    const rf_model *model = s->shard ? s->shard : s->toy.model;
    rf_program *program;
    CHECK_OK(rf_program_create(&program, &s->toy.network.graph, model, 4, false,
                               &err));
    s->kernels = *rf_kernels_available(0);
    s->kernels.gemm = spoilt_gemm;
    s->pass =
        (rf_pass){program, &s->kernels, rf_weights_pack(program, model),
                  .arena = rf_calloc(program->arena_floats, sizeof(float))};
    CHECK_OK(rf_checksums_create(&s->checksums, &s->pass,
                                 (rf_fault_policy){scheme, RF_COMPUTE_RATIO},
                                 &err));
    flip.times = 0;
    CHECK_OK(forward(s));
    CHECK(s->counts.checks > 0 && s->counts.confirmed == 0);
    s->logits =
        4 * rf_extent_values(rf_graph_output(&s->toy.network.graph)->extent);
    s->clean = rf_malloc(s->logits, sizeof(float));
    CHECK(s->clean);
    memcpy(s->clean, logits_of(s), s->logits * sizeof(float));
    return s;
}

static void subject_destroy(subject *s)
{
    rf_checksums_destroy(s->checksums);
    rf_program_destroy((rf_program *)s->pass.program);
    free(s->pass.weights);
    free(s->pass.arena);
    free(s->clean);
    rf_model_destroy(s->shard);
    toy_destroy(&s->toy);
    free(s);
}

static void test_checked_logits_are_the_unchecked_ones(void **state)
{
    for (int kind = 0; kind < SUBJECTS; kind++)
        for (rf_fault_check scheme = RF_CHECK_AUTO; scheme <= RF_CHECK_TILED;
             scheme++) {
            subject *s = subject_create(kind, scheme);
            rf_batch_load(&s->pass, &(rf_examples){s->toy.data, NULL, 4}, 0,
                          &s->toy.network.scaling, NULL);
            rf_pass_forward(&s->pass);
            CHECK_CLOSE(
                logits_of(s), s->clean, s->logits,
                scheme == RF_CHECK_GLOBAL && kind != WITH_RESIDUALS ? 0 : 1e-5);
            subject_destroy(s);
        }
}

static void test_a_flip_in_any_product_is_caught_and_mended(void **state)
{
    for (int kind = 0; kind < SUBJECTS; kind++) {
        subject *s =
            subject_create(kind, kind % 2 ? RF_CHECK_TILED : RF_CHECK_GLOBAL);
        long products = flip.products, caught = 0,
             turns = products > 96 ? products : 96;
        for (long turn = 0; turn < turns; turn++) {
            flip.nth = 1 + turn % products;
            flip.times = 1;
            flip.bit = (unsigned)(turn + turn / 32) % 32;
            CHECK_OK(forward(s));
            if (!flip.above_limit)
                continue;
            /* One that later sums round away counts only as a suspect. */
            CHECK(s->counts.suspects >= 1 &&
                  (s->counts.confirmed == 1 || flip.bit < 23));
            assert_memory_equal(logits_of(s), s->clean,
                                s->logits * sizeof(float));
            caught++;
        }
        CHECK(caught > turns / 3);
        subject_destroy(s);
    }
}

static void test_a_stuck_unit_gives_way_to_the_plain_kernels(void **state)
{
    subject *s = subject_create(AS_TERMS, RF_CHECK_AUTO);
    flip.nth = 1;
    flip.times = 1000000;
    flip.bit = 30;
    CHECK_OK(forward(s));
    CHECK(s->counts.confirmed == 4 && s->counts.first[0]);
    CHECK_CLOSE(logits_of(s), s->clean, s->logits, 1e-4);
    subject_destroy(s);
}

/* The first product of the dense network reads the weight that is flipped here
 * with every pixel, so its largest effect is at least that on the largest. */
static void
test_every_flip_of_a_stored_weight_above_twice_the_limit_is_caught(void **state)
{
    subject *s = subject_create(WHOLE, RF_CHECK_AUTO);
    const rf_step *first = s->pass.program->steps;
    float *w = s->pass.weights + first->weights[RF_WEIGHT], *centre = w + 8;
    double size = 0;
    for (size_t i = 0; i < first->matrix.thin * first->matrix.width; i++)
        size += fabsf(w[i]);
    size_t caught = 0;
    for (unsigned bit = 0; bit < 32; bit++) {
        float before = *centre;
        *centre = flipped(before, bit);
        rf_status st = forward(s);
        if (!(fabs((double)*centre - before) <= 8 * 0x1p-24 * size)) {
            CHECK_FAILS(st, RF_EFAULT, "its weights have changed in memory");
            caught++;
        }
        *centre = before;
    }
    CHECK(caught >= 16);
    subject_destroy(s);
}

static void test_any_flip_of_a_bias_or_a_multiplier_is_caught(void **state)
{
    subject *s = subject_create(AS_TERMS, RF_CHECK_AUTO);
    const rf_program *p = s->pass.program;
    const rf_step *last = &p->steps[p->step_count - 1];
    const size_t places[] = {last->weights[RF_BIAS], last->matrix.omega,
                             p->steps[1].weights[RF_WEIGHT] + 15};
    for (unsigned i = 0; i < 32 * RF_COUNT(places); i++) {
        float *value = &s->pass.weights[places[i / 32]];
        *value = flipped(*value, i % 32);
        CHECK_FAILS(forward(s), RF_EFAULT, "its weights have changed");
        *value = flipped(*value, i % 32);
    }
    CHECK_OK(forward(s));
    subject_destroy(s);
}

static void test_inputs_that_are_not_finite_are_no_fault(void **state)
{
    static const float odd[] = {NAN, INFINITY, 3e38F, 1e-44F};
    for (int kind = WHOLE; kind <= WITH_RESIDUALS; kind++) {
        subject *s = subject_create(kind, RF_CHECK_AUTO);
        for (size_t i = 0; i < RF_COUNT(odd); i++) {
            for (size_t at = 0; at < 800; at += i == 3 ? 1 : 99)
                s->toy.data->reals[at] = odd[i];
            CHECK_OK(forward(s));
            CHECK(s->counts.confirmed == 0);
        }
        subject_destroy(s);
    }
}

/* ---- The SDK's predictor ------------------------------------------------- */

static void test_a_predictor_checks_on_request(void **state)
{
    toy t = toy_create("{type: linear, out: 9}", (rf_extent){5, 1, 1}, 1);
    rf_path path = scratch_path("model.safetensors");
    CHECK_OK(rf_network_record(t.model, &t.network, &err));
    CHECK_OK(rf_checkpoint_write(path.text, t.model, RF_STORE_FLOAT32, &err));
    rf_predictor *p;
    float plain[TOY_CLASSES], checked[TOY_CLASSES];
    CHECK_OK(rf_predictor_create(&p, path.text, &err));
    CHECK_OK(rf_predict_floats(plain, p, t.data->reals));
    CHECK_FAILS(rf_predictor_check(p, (rf_fault_check)4, &err), RF_EINVAL,
                "4 is no");
    for (long nth = 1;
         STARVES(nth, rf_predictor_check(p, RF_CHECK_AUTO, &err));)
        nth++;
    CHECK_OK(rf_predict_floats(checked, p, t.data->reals));
    assert_memory_equal(plain, checked, sizeof plain);
    CHECK_OK(rf_predictor_check(p, RF_CHECK_OFF, &err));
    CHECK_OK(rf_predict_floats(checked, p, t.data->reals));
    CHECK(rf_predictor_faults(p)->checks == 2 &&
          rf_predictor_faults(p)->suspects == 0);
    rf_predictor_destroy(p);
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_checked_logits_are_the_unchecked_ones),
        cmocka_unit_test(test_a_flip_in_any_product_is_caught_and_mended),
        cmocka_unit_test(test_a_stuck_unit_gives_way_to_the_plain_kernels),
        cmocka_unit_test(
            test_every_flip_of_a_stored_weight_above_twice_the_limit_is_caught),
        cmocka_unit_test(test_any_flip_of_a_bias_or_a_multiplier_is_caught),
        cmocka_unit_test(test_inputs_that_are_not_finite_are_no_fault),
        cmocka_unit_test(test_a_predictor_checks_on_request),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
