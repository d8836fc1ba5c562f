/* Bounds: by hand, against sampled points, and their gradients. */
#include <math.h>
#include <string.h>

#include "certify/bounds.h"
#include "certify/tune.h"
#include "tests/support/circuits.h"

enum { POINTS = 40, MOST_INPUTS = 256 };

static const rf_extent image = {2, 7, 6}, series = {3, 1, 11},
                       vector = {12, 1, 1};
static const double radii[] = {0, 1e-3, 0.03, 1};

#define DEEP                                                                  \
    "{type: linear, out: 14}, {type: relu}, {type: linear, out: 13}, {type: " \
    "relu}, {type: linear, out: 11}, {type: relu}"

typedef struct {
    double lower[TOY_CLASSES], upper[TOY_CLASSES];
} range;

static range bound_outputs(const toy *t, const rf_model *model,
                           const rf_hazard *box, rf_verify_options options)
{
    prover p;
    range r;
    CHECK_OK(prover_init(&p, t, model, LONE_TEAM, options, &err));
    CHECK_OK(rf_verifier_bound(r.lower, r.upper, p.verifier, box, &err));
    prover_clear(&p);
    return r;
}

static double width_of(range r)
{
    return r.upper[0] - r.lower[0] + r.upper[1] - r.lower[1] + r.upper[2] -
           r.lower[2];
}

static void test_the_example_by_hand(void **state)
{
    toy t = toy_create("{type: linear, out: 2, bias: false}, {type: relu}",
                       (rf_extent){2, 1, 1}, 1);
    memcpy(t.model->tensors[0].data, (float[]){1, -1, 2, -1},
           4 * sizeof(float));
    memcpy(t.model->tensors[1].data, (float[]){1, -1}, 2 * sizeof(float));
    *(float *)t.model->tensors[2].data = 0;
    rf_hazard box = {(double[]){-1, -2}, (double[]){2, 1}};
    range ibp = bound_outputs(&t, t.model, &box,
                              (rf_verify_options){RF_IBP, RF_IN_REALS}),
          crown = bound_outputs(&t, t.model, &box,
                                (rf_verify_options){RF_CROWN, RF_IN_REALS});
    CHECK_NEAR(ibp.lower[0], -6, 1e-9);
    CHECK_NEAR(ibp.upper[0], 4, 1e-9);
    CHECK_NEAR(crown.lower[0], -3, 1e-9);
    CHECK_NEAR(crown.upper[0], 3, 1e-9);
    toy_destroy(&t);
}

/* ---- No point is outside ------------------------------------------------- */

/* Every gate's values, in float64. */
static void check_gates(rf_circuit *c, const rf_hazard *box, rf_effort effort)
{
    size_t inputs = c->gates[0].count;
    rf_walk walk = {0};
    rf_bounds bounds = {0};
    CHECK_OK(rf_walk_init(&walk, c, &err));
    CHECK_OK(rf_bounds_init(&bounds, c, false, &err));
    memcpy(bounds.lower, box->lower, inputs * sizeof(double));
    memcpy(bounds.upper, box->upper, inputs * sizeof(double));
    CHECK_OK(rf_bounds_find(
        &bounds, &(rf_bounding){effort, &c->team, &walk, INFINITY}, &err));
    rf_random random = test_random("points");
    walk.rows = 1;
    for (size_t point = 0; point < POINTS; point++) {
        float x[MOST_INPUTS];
        box_sample(x, box, inputs, point, &random);
        for (size_t i = 0; i < inputs; i++)
            walk.values[i] = x[i];
        CHECK_OK(rf_walk_evaluate(&walk, &err));
        for (size_t i = 0; i < c->values; i++)
            CHECK(walk.values[i] >= bounds.lower[i] - 1e-9 &&
                  walk.values[i] <= bounds.upper[i] + 1e-9);
    }
    rf_bounds_clear(&bounds);
    rf_walk_clear(&walk);
}

/* The outputs of the trainer's own kernels. They need no allowance, but for a
 * norm's rounding. */
static void check_outputs(const prover *p, const rf_hazard *box, range r)
{
    double allowed = p->circuit->has_norm ? 1e-4 : 0;
    rf_random random = test_random("points");
    for (size_t point = 0; point < POINTS; point++) {
        float x[MOST_INPUTS];
        double y[TOY_CLASSES];
        box_sample(x, box, p->circuit->gates[0].count, point, &random);
        CHECK_OK(rf_witness_run(y, p->witness, x, &err));
        for (size_t i = 0; i < TOY_CLASSES; i++)
            CHECK(y[i] >= r.lower[i] - allowed && y[i] <= r.upper[i] + allowed);
    }
}

static void check_model(const toy *t, const rf_model *model)
{
    prover p;
    CHECK_OK(
        prover_init(&p, t, model, LONE_TEAM, (rf_verify_options){0}, &err));
    for (size_t i = 0; i < RF_COUNT(radii); i++) {
        rf_hazard box = box_around(t, i, radii[i]);
        for (rf_effort effort = 0; effort <= RF_BY_TUNED_WALKS; effort++)
            check_gates(p.circuit, &box, effort);
        for (rf_proof proof = RF_IBP; proof <= RF_ALPHA; proof++)
            check_outputs(
                &p, &box,
                bound_outputs(t, model, &box, (rf_verify_options){proof}));
        if (radii[i] == 0) /* or endless bounds would pass */
            CHECK(width_of(bound_outputs(
                      t, model, &box,
                      (rf_verify_options){RF_CROWN, RF_IN_REALS})) < 1e-6);
        box_clear(&box);
    }
    prover_clear(&p);
}

/* Whole, as terms, and as terms with a residual. */
static void check_layers(const char *layers, rf_extent input,
                         const char *scaling)
{
    toy t = toy_create(layers, input, RF_COUNT(radii));
    CHECK_OK(rf_scaling_parse(&t.network.scaling, scaling, &err));
    rf_model *whole = toy_shard(&t, RF_KEEP_ALL),
             *shard = toy_shard(&t, RF_KEEP_ALL / 2);
    check_model(&t, whole);
    check_model(&t, shard);
    toy_add_residuals(shard);
    check_model(&t, shard);
    rf_model_destroy(whole);
    rf_model_destroy(shard);
    toy_destroy(&t);
}

static void test_linear_layers_hold_every_point(void **state)
{
    check_layers(DEEP, vector, "none");
    check_layers("{type: relu}, {type: linear, out: 5}, {type: linear, out: "
                 "9}, {type: scale}, {type: relu}",
                 image, "0.5:0.25");
}

static void test_convolutions_hold_every_point(void **state)
{
    check_layers("{type: conv, out: 4, kernel: 3}, {type: relu}, {type: conv, "
                 "out: 3, kernel: 4, stride: 2, padding: 1}, {type: relu}, "
                 "{type: conv, out: 5, kernel: 1, stride: 2}, {type: relu}",
                 image, "none");
    check_layers("{type: conv1d, out: 4, kernel: 3}, {type: relu}, {type: "
                 "pointwise, out: 5}, {type: relu}, {type: conv1d, out: 3, "
                 "kernel: 2, stride: 3}, {type: relu}",
                 series, "none");
}

static void test_pools_hold_every_point(void **state)
{
    check_layers("{type: conv, out: 4, kernel: 3}, {type: relu}, {type: "
                 "maxpool, kernel: 3, stride: 2, padding: 1}, {type: conv, "
                 "out: 4, kernel: 2}, {type: maxpool, kernel: 2}, {type: relu}",
                 image, "none");
    check_layers("{type: conv, out: 4, kernel: 3}, {type: relu}, {type: "
                 "avgpool, kernel: 3, stride: 2, padding: 1}, {type: relu}, "
                 "{type: globalpool}, {type: relu}",
                 image, "none");
    check_layers("{type: maxpool1d, kernel: 2, stride: 1}, {type: conv1d, out: "
                 "4, kernel: 3}, {type: avgpool1d, kernel: 2}, {type: relu}",
                 series, "none");
}

static void test_residual_sums_hold_every_point(void **state)
{
    check_layers(
        "{type: conv, name: a, out: 3, kernel: 1}, {type: relu, name: b}, "
        "{type: conv, out: 3, kernel: 3}, {type: add, with: a}, {type: relu}, "
        "{type: conv, name: c, out: 4, kernel: 3, stride: 2}, {type: conv, "
        "out: 4, kernel: 1, stride: 2, from: b}, {type: add, name: d, with: "
        "c}, {type: add, with: d}, {type: relu}",
        image, "none");
}

static void test_norms_hold_every_point(void **state)
{
    check_layers("{type: conv, out: 4, kernel: 3}, {type: groupnorm, groups: "
                 "2}, {type: relu}, {type: linear, out: 6}, {type: groupnorm, "
                 "groups: 3}, {type: relu}",
                 image, "none");
    check_layers("{type: linear, out: 6}, {type: relu}", series, "each");
}

/* ---- Tightness ----------------------------------------------------------- */

static void test_more_effort_gives_tighter_bounds(void **state)
{
    toy t = toy_create(DEEP, vector, 1);
    rf_hazard box = box_around(&t, 0, 0.5);
    double widths[RF_BAB];
    for (rf_proof proof = RF_IBP; proof <= RF_ALPHA; proof++)
        widths[proof] = width_of(
            bound_outputs(&t, t.model, &box, (rf_verify_options){proof}));
    CHECK(widths[RF_CROWN] < widths[RF_IBP] &&
          widths[RF_CROWN] < widths[RF_CROWN_IBP]);
    CHECK(widths[RF_ALPHA] < widths[RF_CROWN]);
    box_clear(&box);
    toy_destroy(&t);
}

/* 2^24 + 1 - 2^24 is 1, and in float32 may be 0. */
static void test_only_float32_bounds_allow_for_rounding(void **state)
{
    toy t = toy_create("{type: relu}", (rf_extent){3, 1, 1}, 1);
    memcpy(t.model->tensors[0].data, (float[]){1, 1, -1}, 3 * sizeof(float));
    *(float *)t.model->tensors[1].data = 0;
    double x[] = {0x1p24, 1, 0x1p24};
    for (rf_proof proof = RF_IBP; proof <= RF_ALPHA; proof++) {
        CHECK(bound_outputs(&t, t.model, &(rf_hazard){x, x},
                            (rf_verify_options){proof})
                  .lower[0] < 0);
        CHECK_NEAR(bound_outputs(&t, t.model, &(rf_hazard){x, x},
                                 (rf_verify_options){proof, RF_IN_REALS})
                       .lower[0],
                   1, 1e-3);
    }
    toy_destroy(&t);
}

/* ---- Gradients ----------------------------------------------------------- */

static double bound_with(rf_tuner *tuner, size_t knob, float value,
                         rf_walk *walk, const rf_bounds *bounds)
{
    float before = tuner->choices.knobs[knob];
    tuner->choices.knobs[knob] = value;
    CHECK_OK(rf_tuner_walk(tuner, walk, bounds, rf_circuit_last(walk->circuit),
                           &err));
    tuner->choices.knobs[knob] = before;
    return walk->least[0];
}

static void
test_alpha_and_beta_have_the_gradient_of_finite_differences(void **state)
{
    toy t = toy_create(
        "{type: conv, name: a, out: 3, kernel: 3}, {type: relu}, {type: conv, "
        "out: 3, kernel: 3}, {type: add, with: a}, {type: relu}, {type: "
        "maxpool, kernel: 2}, {type: linear, out: 9}, {type: relu}",
        image, 1);
    rf_hazard box = box_around(&t, 0, 0.1);
    rf_circuit *c;
    rf_walk walk = {0};
    rf_bounds bounds = {0};
    rf_unstable unstable = {0};
    rf_tuner tuner = {0};
    CHECK_OK(rf_circuit_create(&c, &t.network, t.model, LONE_TEAM, &err));
    CHECK_OK(rf_walk_init(&walk, c, &err));
    CHECK_OK(rf_bounds_init(&bounds, c, false, &err));
    memcpy(bounds.lower, box.lower, c->gates[0].count * sizeof(double));
    memcpy(bounds.upper, box.upper, c->gates[0].count * sizeof(double));
    CHECK_OK(rf_bounds_find(
        &bounds, &(rf_bounding){RF_BY_WALKS, &c->team, &walk, INFINITY}, &err));
    CHECK_OK(rf_unstable_find(&unstable, &bounds, c, rf_circuit_last(c), &err));
    CHECK_OK(rf_tuner_init(&tuner, &unstable, 1, 1, &err));
    rf_tuner_start(&tuner, 0, (rf_clause){&(rf_atom){0, 1}, 1}, &bounds, c);
    rf_random random = test_random("knobs");
    for (size_t i = 0; i < unstable.count; i++) {
        tuner.choices.sides[i] = (int8_t)((int)rf_random_below(&random, 3) - 1);
        tuner.choices.knobs[i] = (float)(1 + rf_random_below(&random, 62)) /
                                 (tuner.choices.sides[i] ? 4096.0F : 64.0F);
    }
    double *gradient = rf_malloc(tuner.choices.pitch, sizeof *gradient);
    CHECK(gradient);
    double here = bound_with(&tuner, 0, tuner.choices.knobs[0], &walk, &bounds);
    rf_tuner_gradient(gradient, &tuner, &walk, 0);

    /* The bound is piecewise linear, so one side or the other is exact. */
    size_t alphas = 0, betas = 0;
    for (size_t i = 0; i < unstable.count; i++) {
        float knob = tuner.choices.knobs[i], step = 0x1p-20F;
        double up =
                   (bound_with(&tuner, i, knob + step, &walk, &bounds) - here) /
                   step,
               down =
                   (here - bound_with(&tuner, i, knob - step, &walk, &bounds)) /
                   step;
        CHECK_NEAR(fabs(up - gradient[i]) < fabs(down - gradient[i]) ? up
                                                                     : down,
                   gradient[i], 1e-7);
        *(tuner.choices.sides[i] ? &betas : &alphas) +=
            fabs(gradient[i]) > 1e-5;
    }
    CHECK(alphas > 0 && betas > 0);
    free(gradient);
    rf_tuner_clear(&tuner);
    rf_unstable_clear(&unstable);
    rf_bounds_clear(&bounds);
    rf_walk_clear(&walk);
    rf_circuit_destroy(c);
    box_clear(&box);
    toy_destroy(&t);
}

static void test_other_layers_are_refused_by_name(void **state)
{
    toy t = toy_create("{type: linear, out: 4}, {type: gelu, name: smooth}",
                       vector, 1);
    rf_circuit *c;
    CHECK_FAILS(rf_circuit_create(&c, &t.network, t.model, LONE_TEAM, &err),
                RF_EINVAL, "layer 'smooth' is of the type gelu");
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_example_by_hand),
        cmocka_unit_test(test_linear_layers_hold_every_point),
        cmocka_unit_test(test_convolutions_hold_every_point),
        cmocka_unit_test(test_pools_hold_every_point),
        cmocka_unit_test(test_residual_sums_hold_every_point),
        cmocka_unit_test(test_norms_hold_every_point),
        cmocka_unit_test(test_more_effort_gives_tighter_bounds),
        cmocka_unit_test(test_only_float32_bounds_allow_for_rounding),
        cmocka_unit_test(
            test_alpha_and_beta_have_the_gradient_of_finite_differences),
        cmocka_unit_test(test_other_layers_are_refused_by_name),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
