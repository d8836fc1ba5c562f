/* The norms of updates, the bounds that follow from them, and setting aside. */
#include <math.h>
#include <string.h>

#include "aggregation/norms.h"
#include "server/review.h"
#include "tests/support/federation.h"

/* ---- Norms --------------------------------------------------------------- */

static double element(const rf_tensor *t, size_t at)
{
    size_t cols = rf_tensor_cols(t);
    double sum = t->terms ? 0 : ((float *)t->data)[at];
    for (size_t i = 0; i < t->terms; i++)
        sum += (double)t->omega[i] * rf_tensor_u(t)[at / cols * t->terms + i] *
               rf_tensor_v(t)[i * cols + at % cols];
    return sum;
}

static double dense_square(const federation *f, size_t client, size_t layer)
{
    const rf_tensor *after = &f->trained[client]->tensors[layer],
                    *before = &f->sent[client]->tensors[layer];
    double square = 0;
    for (size_t at = 0; at < rf_tensor_values(after, 0); at++)
        square += pow(element(after, at) - element(before, at), 2);
    return square;
}

static double values_square(const federation *f, size_t client, size_t layer)
{
    const rf_tensor *after = &f->trained[client]->tensors[layer];
    const float *x = after->data, *y = f->sent[client]->tensors[layer].data;
    double square = 0;
    for (size_t at = 0; at < rf_tensor_values(after, after->terms); at++)
        square += pow((double)x[at] - y[at], 2);
    return square;
}

static rf_squares *squares_of(federation *f, rf_rule rule)
{
    aggregator *g = aggregator_create(f, OPENBLAS, 2);
    rf_squares *squares =
        rf_calloc(f->count * f->model->count, sizeof *squares);
    CHECK(squares);
    for (long nth = 1; STARVES(
             nth, rf_aggregate_norms(squares, &g->a, rule, f->examples, &err));)
        nth++;
    aggregator_destroy(g);
    return squares;
}

/* The second client has barely moved, which a difference of norms would lose.
 */
static void test_a_norm_is_that_of_the_dense_difference(void **state)
{
    rf_model *model = model_of_every_role();
    add_whole_tensor(model, "long", RF_ROLE_FACTOR, RF_F32, SHAPE(9, 1100));
    federation f = federation_create(model, "0.1,0.5,1", 6);
    f.examples[0] = 0;
    for (size_t layer = TALL; layer <= SQUARE; layer++) {
        const rf_tensor *t = &f.trained[1]->tensors[layer];
        memcpy(t->data, f.sent[1]->tensors[layer].data,
               rf_tensor_bytes(t, t->terms));
        rf_tensor_u(t)[0] = nextafterf(rf_tensor_u(t)[0], 0);
    }
    rf_squares *squares = squares_of(&f, RF_DELTA);
    for (size_t c = 0; c < f.count; c++)
        for (size_t layer = 0; layer < model->count; layer++) {
            bool counts = c > 0 && layer != COUNTER && layer != FROZEN;
            rf_squares found = squares[c * model->count + layer];
            double wanted = counts ? dense_square(&f, c, layer) : 0;
            CHECK_NEAR(found.of_layer, wanted,
                       (c == 1 ? 1e-6 : 1e-12) * wanted);
            wanted = counts ? values_square(&f, c, layer) : 0;
            CHECK_NEAR(found.of_values, wanted, 1e-12 * wanted);
        }
    free(squares);
    federation_destroy(&f);
}

static void
test_factors_that_cancel_count_by_the_harm_that_they_can_do(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2", 1);
    const rf_tensor *t = &f.trained[0]->tensors[TALL],
                    *sent = &f.sent[0]->tensors[TALL];
    size_t of_u = rf_tensor_rows(t) * t->terms;
    for (size_t i = 0; i < rf_tensor_values(t, t->terms); i++)
        rf_tensor_u(t)[i] =
            rf_tensor_u(sent)[i] * (i < of_u ? 1024 : 1.0F / 1024);
    CHECK(dense_square(&f, 0, TALL) == 0);
    rf_squares *averaged = squares_of(&f, RF_FACTORS),
               *multiplied = squares_of(&f, RF_FEDHM);
    CHECK(averaged[TALL].of_layer > 1e6 && multiplied[TALL].of_layer < 1e-3);
    free(averaged);
    free(multiplied);

    for (size_t r = 0; r < rf_tensor_rows(t); r++)
        for (size_t i = 0; i < 2; i++)
            rf_tensor_u(t)[r * t->terms + i] =
                (i ? 1e12F : -1e12F) / t->omega[i];
    memcpy(rf_tensor_v(t), rf_tensor_v(t) + rf_tensor_cols(t),
           rf_tensor_cols(t) * sizeof(float));
    multiplied = squares_of(&f, RF_FEDHM);
    CHECK(multiplied[TALL].of_layer > 1e9);
    free(multiplied);
    federation_destroy(&f);
}

/* ---- Bounds -------------------------------------------------------------- */

enum { MOST = 8 };
static rf_verdict verdicts[MOST];

/* Classes are 0.1 and, from `second` on, 0.4. A norm of 0 ends the list. */
static void judge(rf_guard *guard, const double *norms, size_t second,
                  double pace)
{
    rf_keep keeps[MOST];
    double examples[MOST];
    size_t count = 0;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
    for (; norms[count] > 0; count++) {
        verdicts[count] = (rf_verdict){.norms = {norms[count]}};
        keeps[count] = count < second ? 100 : 400;
        examples[count] = 10;
    }
    CHECK_OK(rf_guard_judge(
        verdicts, guard, &(rf_lineup){3, pace, count, keeps, examples}, &err));
}

static void test_each_class_is_held_to_its_own_median(void **state)
{
    judge(&(rf_guard){0}, (double[]){1, 2, 600, 9, 40, 50, 60, 0}, 4, 1);
    CHECK_NEAR(verdicts[2].excess, 100, 1e-9);
    CHECK_NEAR(rf_verdict_scale(&verdicts[3]), 6.0 / 9, 1e-9);
    CHECK(verdicts[2].struck && !verdicts[3].struck);
    for (size_t i = 4; i < 7; i++)
        CHECK(rf_verdict_scale(&verdicts[i]) == 1);

    judge(&(rf_guard){0}, (double[]){1, 2, 3, 120, 0}, 3,
          1); /* a class of one */
    CHECK_NEAR(verdicts[3].excess, 10, 1e-9);
    judge(&(rf_guard){0}, (double[]){1, 120, 0}, MOST, 1); /* a round of two */
    CHECK_NEAR(verdicts[1].excess, 20, 1e-9);
}

static void
test_a_round_that_attackers_dominate_is_held_to_the_last(void **state)
{
    rf_guard guard = {0};
    judge(&guard, (double[]){1, 1, 1, 0}, MOST, 1);
    judge(&guard, (double[]){0.5, 300, 300, 0}, MOST, 0.5);
    CHECK_NEAR(verdicts[1].excess, 100, 1e-9);
    judge(&guard, (double[]){1e-9, 1e-9, 1, 0}, MOST, 1);
    CHECK(rf_verdict_scale(&verdicts[2]) == 1);
    judge(&guard, (double[]){300, 0}, MOST, 1);
    CHECK_NEAR(verdicts[0].excess, 100, 1e-9);
}

static void
test_buffers_have_their_own_bound_and_much_data_is_no_strike(void **state)
{
    rf_verdict v[] = {{.norms = {1, 900}},
                      {.norms = {30, 900}},
                      {.norms = {1, 27000}},
                      {.norms = {1, 900}}};
    CHECK_OK(rf_guard_judge(v, &(rf_guard){0},
                            &(rf_lineup){3, 1, 4, (rf_keep[]){1, 1, 1, 1},
                                         (double[]){5, 150, 5, 5}},
                            &err));
    CHECK(v[0].excess < 1 && v[1].excess == 10 && !v[1].struck);
    CHECK(rf_verdict_buffer_scale(&v[1]) == 0.1);
    CHECK(rf_verdict_buffer_scale(&v[2]) == 0.1);
    CHECK(rf_verdict_scale(&v[2]) == 1 && !v[2].struck);
}

static void test_a_size_that_was_once_usual_stays_allowed(void **state)
{
    rf_guard guard = {0};
    for (int round = 0; round < 20; round++) {
        double converged = ldexp(1, -round);
        judge(&guard, (double[]){converged, converged, converged, 2.9, 0}, MOST,
              1);
        CHECK(rf_verdict_scale(&verdicts[3]) == 1 && !verdicts[3].struck);
    }
}

/* ---- What the recipe explains -------------------------------------------- */

static const rf_sgd_limits recipe = {0.015, 0.9, 2, 32};

static void test_the_reach_is_that_of_gradients_that_all_agree(void **state)
{
    for (size_t examples = 1; examples < 2000; examples += 31) {
        double velocity = 0, moved = 0;
        for (size_t step = 0; step < 2 * rf_ceil_div(examples, 32); step++) {
            velocity = 0.9 * velocity + 1;
            moved += 0.015 * velocity;
        }
        CHECK_NEAR(rf_sgd_reach(&recipe, (double)examples), moved, 1e-9);
    }
    CHECK_NEAR(rf_sgd_reach(&(rf_sgd_limits){0.5, 0, 1, 10}, 25), 1.5, 1e-12);
}

/* Three devices of 500 examples go `usual` times their reach, and a fourth with
 * this many examples `far` times theirs. */
static rf_verdict judge_fourth(double usual, double far, double examples)
{
    double reach = rf_sgd_reach(&recipe, 500);
    rf_verdict v[4];
    for (size_t i = 0; i < 4; i++) {
        double length = (i < 3 ? usual : far) * reach;
        v[i] = (rf_verdict){.norms = {length}, .distance = length};
    }
    CHECK_OK(rf_guard_judge(v, &(rf_guard){0},
                            &(rf_lineup){3, 1, 4, (rf_keep[]){1, 1, 1, 1},
                                         (double[]){500, 500, 500, examples},
                                         recipe},
                            &err));
    for (size_t i = 0; i < 3; i++)
        CHECK(rf_verdict_scale(&v[i]) == 1 && v[i].weight_cap == 0);
    return v[3];
}

static void test_what_the_recipe_explains_is_never_clipped(void **state)
{
    rf_verdict v = judge_fourth(1e-9, 1, 500);
    CHECK(rf_verdict_scale(&v) == 1 && v.weight_cap == 0 && !v.struck);
    v = judge_fourth(1e-9, 100, 1e5);
    CHECK(rf_verdict_scale(&v) == 1 && !v.struck);
}

static void test_the_reach_binds_only_where_most_keep_to_it(void **state)
{
    rf_verdict v = judge_fourth(0.9, 2.5, 500);
    CHECK_NEAR(v.excess, 2.5 / 1.05, 1e-9);
    CHECK(!v.struck);
    v = judge_fourth(10, 25, 500); /* with an optimiser of their own */
    CHECK(rf_verdict_scale(&v) == 1);
}

static void test_a_claim_of_examples_buys_only_so_much(void **state)
{
    CHECK(judge_fourth(0.1, 0.1, 4500).weight_cap == 0);
    CHECK_NEAR(judge_fourth(0.1, 0.1, 1e5).weight_cap, 4500, 1e-6);
    CHECK_NEAR(judge_fourth(0.1, 2.1, 1e5).weight_cap, 500 * 3.0 / 2, 1e-6);
    CHECK_NEAR(judge_fourth(0.1, 105, 1e5).weight_cap, 500 * 9e-4, 1e-9);
    rf_verdict v = judge_fourth(0.1, 1e5, 1e5);
    CHECK(v.weight_cap == 500 && v.excess > 1e5 && v.struck);
}

/* ---- Setting aside ------------------------------------------------------- */

static const rf_settings of_three = {
    .rounds = 99, .clients = 3, .per_round = 3, .guard = 3, .set_aside = 2};

static void tell(rf_coordinator *c, rf_event event)
{
    CHECK_OK(rf_coordinator_step(&(rf_action){0}, c, &event, &err));
}

static rf_coordinator *gathered(const rf_settings *settings,
                                uint64_t rounds_done, const json_t *reviews)
{
    rf_coordinator *c;
    CHECK_OK(rf_coordinator_create(&c, settings, rounds_done, &err));
    for (size_t i = 0; i < 3; i++)
        tell(c, (rf_event){RF_EVENT_JOIN,
                           .member = {(char[]){(char)('a' + i), 0}, 100}, i});
    for (size_t i = 0; i < json_array_size(reviews); i++)
        rf_review_recall(c, &(rf_guard){0}, json_array_get(reviews, i));
    tell(c, (rf_event){RF_EVENT_TICK});
    return c;
}

/* Returns whether "a" took part; it is struck if `bad`. */
static bool play(rf_coordinator *c, bool bad, json_t *reviews)
{
    const rf_round *r = rf_coordinator_round(c);
    bool present = r->members[0].name[0] == 'a';
    tell(c, (rf_event){RF_EVENT_DECOMPOSED});
    for (size_t seat = 0; seat < r->count; seat++)
        tell(c, (rf_event){RF_EVENT_UPDATE, .round = r->number, seat, {1}});
    rf_verdict found[3] = {
        {.excess = present && bad ? 9 : 0, .struck = present && bad}};
    tell(c, (rf_event){RF_EVENT_FOLDED, .verdicts = found});
    CHECK(json_array_append_new(
              reviews, rf_review_of(r, &(rf_guard){0}, &of_three)) == 0);
    tell(c, (rf_event){RF_EVENT_COMMITTED});
    return present;
}

static void
test_three_strikes_in_a_row_set_a_client_aside_across_restarts(void **state)
{
    static const char course[] = "xx.xxx--x--.xx."; /* bad, good, or left out */
    for (int restarts = 0; restarts < 2; restarts++) {
        json_t *reviews = json_array();
        rf_coordinator *c = gathered(&of_three, 0, NULL);
        for (size_t i = 0; course[i]; i++) {
            CHECK(play(c, course[i] != '.', reviews) == (course[i] != '-'));
            if (restarts) {
                rf_coordinator_destroy(c);
                c = gathered(&of_three, i + 1, reviews);
            }
        }
        rf_coordinator_destroy(c);
        json_decref(reviews);
    }
}

static void test_no_one_is_left_out_whom_the_quorum_needs(void **state)
{
    rf_settings settings = of_three;
    settings.quorum = 3;
    json_t *reviews = json_array();
    rf_coordinator *c = gathered(&settings, 0, NULL);
    for (size_t i = 0; i < 5; i++)
        CHECK(play(c, true, reviews));
    rf_coordinator_destroy(c);
    json_decref(reviews);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_norm_is_that_of_the_dense_difference),
        cmocka_unit_test(
            test_factors_that_cancel_count_by_the_harm_that_they_can_do),
        cmocka_unit_test(test_each_class_is_held_to_its_own_median),
        cmocka_unit_test(
            test_a_round_that_attackers_dominate_is_held_to_the_last),
        cmocka_unit_test(
            test_buffers_have_their_own_bound_and_much_data_is_no_strike),
        cmocka_unit_test(test_a_size_that_was_once_usual_stays_allowed),
        cmocka_unit_test(test_the_reach_is_that_of_gradients_that_all_agree),
        cmocka_unit_test(test_what_the_recipe_explains_is_never_clipped),
        cmocka_unit_test(test_the_reach_binds_only_where_most_keep_to_it),
        cmocka_unit_test(test_a_claim_of_examples_buys_only_so_much),
        cmocka_unit_test(
            test_three_strikes_in_a_row_set_a_client_aside_across_restarts),
        cmocka_unit_test(test_no_one_is_left_out_whom_the_quorum_needs),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
