/* Verdicts: against a fine grid, and whoever shares the work. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "tests/support/circuits.h"

enum { MOST_RANKS = 3, MOST_INPUTS = 64, GRID = 200 };

#define SHALLOW "{type: linear, out: 15}, {type: relu}"
#define DEEP SHALLOW ", {type: linear, out: 13}, {type: relu}, " SHALLOW
#define CONVOLVED                                                          \
    "{type: conv, out: 5, kernel: 3}, {type: relu}, {type: conv, out: 6, " \
    "kernel: 3}, {type: relu}, {type: maxpool, kernel: 2}, " SHALLOW

/* Whether y[0] - y[1] can fall to `level`, in a box around the first example.
 */
typedef struct {
    toy toy;
    rf_hazard box;
    rf_verify_options options;
    double level;
} question;

typedef struct {
    rf_ruling ruling;
    float input[MOST_INPUTS];
    double lower[TOY_CLASSES], upper[TOY_CLASSES];
} answer;

static question question_create(const char *layers, rf_extent input,
                                double radius, rf_proof proof)
{
    question q = {toy_create(layers, input, 1), .options = {proof}};
    q.box = box_around(&q.toy, 0, radius);
    return q;
}

static void question_destroy(question *q)
{
    box_clear(&q->box);
    toy_destroy(&q->toy);
}

static rf_status ask(answer *out, const question *q, rf_team team,
                     rf_error *error)
{
    rf_hazard h = {q->box.lower, q->box.upper,
                   &(rf_clause){&(rf_atom){0, 1, -q->level}, 1}, 1};
    *out = (answer){0};
    memcpy(out->input, q->toy.data->reals,
           rf_extent_values(q->toy.data->extent) * sizeof(float));
    prover p;
    rf_status st =
        prover_init(&p, &q->toy, q->toy.model, team, q->options, error);
    if (st == RF_OK)
        st = rf_verifier_bound(out->lower, out->upper, p.verifier, &h, error);
    if (st == RF_OK)
        st = rf_verify(&out->ruling, out->input, p.verifier, &h, 0, INFINITY,
                       error);
    prover_clear(&p);
    return st;
}

static answer ask_alone(const question *q)
{
    answer a;
    CHECK_OK(ask(&a, q, LONE_TEAM, &err));
    return a;
}

static double gap_at(const prover *p, const float *x)
{
    double y[TOY_CLASSES];
    CHECK_OK(rf_witness_run(y, p->witness, x, &err));
    return y[0] - y[1];
}

/* ---- Against a grid ------------------------------------------------------ */

/* Only two inputs are free, so a grid comes near the least gap. With no
 * gradient search, branching has to find what there is. */
static void check_against_grid(size_t inputs)
{
    question q = question_create(DEEP, (rf_extent){inputs, 1, 1}, 3, RF_BAB);
    float x[MOST_INPUTS];
    for (size_t i = 2; i < inputs; i++)
        q.box.lower[i] = q.box.upper[i] = x[i] = q.toy.data->reals[i];
    prover p;
    CHECK_OK(prover_init(&p, &q.toy, q.toy.model, LONE_TEAM, q.options, &err));
    double least = INFINITY, most = -INFINITY;
    for (size_t row = 0; row <= GRID; row++)
        for (size_t col = 0; col <= GRID; col++) {
            x[0] = (float)(q.box.lower[0] + 6.0 * (double)row / GRID);
            x[1] = (float)(q.box.lower[1] + 6.0 * (double)col / GRID);
            double gap = gap_at(&p, x);
            least = fmin(least, gap);
            most = fmax(most, gap);
        }
    q.level = least - (most - least) / 20;
    CHECK(ask_alone(&q).ruling.answer == RF_UNSAT);

    q.level = least + (most - least) / 20;
    answer a = ask_alone(&q);
    CHECK(a.ruling.answer == RF_SAT ||
          (a.ruling.answer == RF_UNKNOWN && inputs > 10));
    q.options.attack_steps = 30;
    a = a.ruling.answer == RF_SAT ? a : ask_alone(&q);
    CHECK(a.ruling.answer != RF_UNSAT);
    CHECK(a.ruling.answer == RF_UNKNOWN || gap_at(&p, a.input) <= q.level);
    for (size_t i = 0; i < inputs; i++)
        CHECK(a.input[i] >= q.box.lower[i] && a.input[i] <= q.box.upper[i]);
    prover_clear(&p);
    question_destroy(&q);
}

static void test_halving_the_box_agrees_with_a_grid(void **state)
{
    check_against_grid(2);
}

static void test_splitting_relus_agrees_with_a_grid(void **state)
{
    check_against_grid(12);
}

/* ---- Teams --------------------------------------------------------------- */

typedef struct {
    const question *question;
    rf_team team;
    answer answer;
    rf_status status;
} member;

static void *take_part(void *context)
{
    member *m = context;
    rf_error error;
    m->status = m->team.ranks->settle(
        m->team.ranks, ask(&m->answer, m->question, m->team, &error), &error);
    return NULL;
}

static bool same_bits(const void *a, const void *b, size_t bytes)
{
    return memcmp(a, b, bytes) == 0;
}

static bool same_answer(const answer *a, const answer *b)
{
    return a->ruling.answer == b->ruling.answer &&
           a->ruling.domains == b->ruling.domains &&
           same_bits(&a->ruling.margin, &b->ruling.margin, sizeof(double)) &&
           same_bits(a->input, b->input, sizeof a->input) &&
           same_bits(a->lower, b->lower, sizeof a->lower) &&
           same_bits(a->upper, b->upper, sizeof a->upper);
}

/* Rank i has i + 1 threads, and all must give one answer. */
static answer ask_ranks(const question *q, size_t size, rf_split split)
{
    atomic_bool alarm = false;
    rf_collectives ranks[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    member members[MOST_RANKS] = {0};
    CHECK_OK(rf_collectives_threads(ranks, size, &alarm, &err));
    for (size_t i = 0; i < size; i++) {
        members[i] = (member){q, {&ranks[i], .split = split}};
        CHECK_OK(rf_pool_create(&members[i].team.pool, i + 1, &err));
        CHECK(pthread_create(&threads[i], NULL, take_part, &members[i]) == 0);
    }
    for (size_t i = 0; i < size; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < size; i++) {
        CHECK(members[i].status == RF_OK &&
              same_answer(&members[i].answer, &members[0].answer));
        rf_pool_destroy(members[i].team.pool);
        ranks[i].close(&ranks[i]);
    }
    return members[0].answer;
}

/* Sets the level a little above what alpha proves, so that it takes branching.
 */
static void make_hard(question *q)
{
    prover p;
    CHECK_OK(
        prover_init(&p, &q->toy, q->toy.model, LONE_TEAM, q->options, &err));
    q->level = gap_at(&p, q->toy.data->reals) - 1e-3;
    prover_clear(&p);
    q->options.proof = RF_ALPHA;
    double short_by = -ask_alone(q).ruling.margin;
    CHECK(short_by > 0);
    q->options.proof = RF_BAB;
    q->level -= short_by;
    rf_ruling r;
    do {
        q->level += short_by / 50;
        r = ask_alone(q).ruling;
    } while (r.answer == RF_UNSAT && r.domains <= 8);
}

static void check_teams(question q)
{
    make_hard(&q);
    for (size_t steps = 0; steps <= 5; steps += 5) {
        q.options.attack_steps = steps;
        answer alone = ask_alone(&q);
        CHECK(steps || alone.ruling.domains > 0);
        for (size_t size = 1; size <= MOST_RANKS; size++)
            for (rf_split split = RF_SPLIT_ROWS; split <= RF_SPLIT_FSDP;
                 split++) {
                answer shared = ask_ranks(&q, size, split);
                CHECK(same_answer(&shared, &alone));
            }
        q.level += 1e-2;
    }
    question_destroy(&q);
}

static void
test_rows_and_fsdp_give_the_same_bits_when_they_halve_the_box(void **state)
{
    check_teams(question_create(DEEP, (rf_extent){4, 1, 1}, 1.5, RF_BAB));
}

static void
test_rows_and_fsdp_give_the_same_bits_when_they_split_relus(void **state)
{
    check_teams(question_create(DEEP, (rf_extent){12, 1, 1}, 0.6, RF_BAB));
}

static void
test_rows_and_fsdp_give_the_same_bounds_of_convolutions(void **state)
{
    question q =
        question_create(CONVOLVED, (rf_extent){1, 8, 7}, 0.3, RF_ALPHA);
    q.level = -1e3;
    answer alone = ask_alone(&q);
    for (size_t size = 2; size <= MOST_RANKS; size++)
        for (rf_split split = RF_SPLIT_ROWS; split <= RF_SPLIT_FSDP; split++) {
            answer shared = ask_ranks(&q, size, split);
            CHECK(same_answer(&shared, &alone));
        }
    question_destroy(&q);
}

static void test_tp_agrees_with_one_zone(void **state)
{
    for (rf_proof proof = RF_IBP; proof <= RF_ALPHA; proof++) {
        question q =
            question_create(SHALLOW, (rf_extent){12, 1, 1}, 0.3, proof);
        answer alone = ask_alone(&q);
        for (size_t size = 1; size <= MOST_RANKS; size++) {
            answer shared = ask_ranks(&q, size, RF_SPLIT_TP);
            double allowed =
                proof == RF_ALPHA ? 1e-6 : 1e-9; /* alphas are floats */
            for (size_t i = 0; i < TOY_CLASSES; i++) {
                CHECK_NEAR(shared.lower[i], alone.lower[i], allowed);
                CHECK_NEAR(shared.upper[i], alone.upper[i], allowed);
            }
        }
        question_destroy(&q);
    }
}

static void test_tp_is_sound_with_more_zones(void **state)
{
    question q = question_create(DEEP ", " SHALLOW ", " SHALLOW,
                                 (rf_extent){12, 1, 1}, 0.05, RF_ALPHA);
    q.options.attack_steps = 5;
    prover p;
    CHECK_OK(prover_init(&p, &q.toy, q.toy.model, LONE_TEAM, q.options, &err));
    q.level = gap_at(&p, q.toy.data->reals) - 1e-6;
    answer a = ask_ranks(&q, MOST_RANKS, RF_SPLIT_TP);
    CHECK(a.ruling.answer == RF_SAT && gap_at(&p, a.input) <= q.level);
    rf_random random = test_random("points");
    for (size_t point = 0; point < 200; point++) {
        float x[MOST_INPUTS];
        double y[TOY_CLASSES];
        box_sample(x, &q.box, 12, point, &random);
        CHECK_OK(rf_witness_run(y, p.witness, x, &err));
        for (size_t i = 0; i < TOY_CLASSES; i++)
            CHECK(y[i] >= a.lower[i] && y[i] <= a.upper[i] &&
                  a.upper[i] - a.lower[i] < 1);
    }
    prover_clear(&p);
    question_destroy(&q);
}

/* ---- Failures ------------------------------------------------------------ */

static void test_every_allocation_may_fail(void **state)
{
    for (size_t inputs = 4; inputs <= 12; inputs += 8) {
        question q = question_create(SHALLOW ", " SHALLOW,
                                     (rf_extent){inputs, 1, 1}, 1, RF_BAB);
        make_hard(&q);
        q.options.attack_steps = 2;
        answer a;
        long nth = 1;
        while (STARVES(nth, ask(&a, &q, LONE_TEAM, &err)))
            nth++;
        CHECK(nth > 20);
        question_destroy(&q);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_halving_the_box_agrees_with_a_grid),
        cmocka_unit_test(test_splitting_relus_agrees_with_a_grid),
        cmocka_unit_test(
            test_rows_and_fsdp_give_the_same_bits_when_they_halve_the_box),
        cmocka_unit_test(
            test_rows_and_fsdp_give_the_same_bits_when_they_split_relus),
        cmocka_unit_test(
            test_rows_and_fsdp_give_the_same_bounds_of_convolutions),
        cmocka_unit_test(test_tp_agrees_with_one_zone),
        cmocka_unit_test(test_tp_is_sound_with_more_zones),
        cmocka_unit_test(test_every_allocation_may_fail),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
