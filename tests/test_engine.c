/* The engine gives the same bytes on any number of ranks, each of which holds
 * only its own tensors, and a failure anywhere ends the whole job. */
#include <math.h>
#include <string.h>

#include "formats/checkpoint.h"
#include "tests/support/federation.h"
#include "tests/support/networks.h"
#include "tests/support/ranks.h"

static const rf_member members[] = {
    {"a", 300}, {"b", 300}, {"c", 300}, {"d", 600}, {"e", 100}};
enum { SEATS = RF_COUNT(members), EACH = 16 };

static rf_status copy_of(rf_model **out, const rf_model *model)
{
    rf_model *copy;
    RF_TRY(rf_model_create(&copy, &err));
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < model->count; i++)
        st = rf_model_add_copy(copy, &model->tensors[i], &err);
    return rf_model_deliver(out, copy, st);
}

typedef rf_status work_fn(rf_engine *engine, void *context);

/* Does `work` on a copy of `start`, and gives the model that comes of it. */
static rf_status run(rf_model **end, job *j, const rf_model *start,
                     work_fn *work, void *context)
{
    rf_model *model;
    rf_engine *engine = NULL;
    RF_TRY(copy_of(&model, start));
    rf_status st = rf_engine_create(&engine, model, &j->posts[RF_LEADER], &err);
    if (st == RF_OK)
        st = work(engine, context);
    if (st == RF_OK)
        st = copy_of(end, model);
    rf_engine_destroy(engine);
    rf_model_destroy(model);
    return st;
}

static void check_ranks_agree(const rf_model *start, work_fn *work,
                              void *context)
{
    rf_model *alone = NULL;
    rf_path folder = scratch_path("");
    for (size_t size = 1; size <= MOST_RANKS; size++) {
        rf_model *end;
        job *j = job_start(size, OPENBLAS, size % 2 ? NULL : folder.text);
        CHECK_OK(run(size == 1 ? &alone : &end, j, start, work, context));
        job_end(j);
        if (size > 1) {
            CHECK(same_tensor_bytes(end, alone) &&
                  !same_tensor_bytes(end, start));
            rf_model_destroy(end);
        }
    }
    rf_model_destroy(alone);
}

/* ---- Updates from outside ------------------------------------------------ */

static void nudge(rf_model *shard, size_t seat)
{
    for (rf_tensor *t = shard->tensors; t < shard->tensors + shard->count; t++)
        for (size_t i = 0; i < held_values(t); i++)
            if (t->dtype == RF_I64)
                ((int64_t *)t->data)[i] = (int64_t)((seat + i) % 3);
            else
                ((float *)t->data)[i] += sinf((float)(seat + i)) / 8;
}

/* Seat 1 drops out, and seat 2 is unsound. */
static rf_status serve_a_round(rf_engine *engine, void *settings)
{
    static const double examples[SEATS] = {3, 0, 5, 7, 2};
    rf_plan *plan;
    rf_model *shards[SEATS] = {0};
    rf_verdict verdicts[SEATS];
    RF_TRY(rf_engine_deal(&plan, engine, settings, 1, members, SEATS, &err));
    rf_status st = RF_OK;
    for (size_t seat = 0; st == RF_OK && seat < SEATS; seat++)
        if (examples[seat] > 0 &&
            (st = rf_shard_create(&shards[seat], plan, engine->model, seat,
                                  &err)) == RF_OK)
            nudge(shards[seat], seat);
    rf_updates updates = rf_updates_in_memory(shards);
    if (st == RF_OK) {
        rf_tensor *last = &shards[2]->tensors[engine->model->count - 1];
        ((float *)last->data)[held_values(last) - 1] = NAN;
        st = rf_engine_deliver(engine, settings, 1, plan, &updates, examples,
                               &err);
    }
    if (st == RF_OK)
        st = rf_engine_aggregate(verdicts, engine, examples, &err);
    for (size_t seat = 0; seat < SEATS; seat++) {
        CHECK(st != RF_OK ||
              verdicts[seat].unsound ==
                  (seat == 2 ? rf_model_find(engine->model, "last") : NULL));
        rf_model_destroy(shards[seat]);
    }
    rf_plan_destroy(plan);
    return st;
}

static rf_model *model_ending_with(size_t values)
{
    rf_model *model = model_of_every_role();
    add_whole_tensor(model, "empty", RF_ROLE_DENSE, RF_F32, SHAPE(0));
    add_whole_tensor(model, "last", RF_ROLE_DENSE, RF_F32, SHAPE(values));
    return model;
}

static void test_delivered_updates_fold_alike_on_any_ranks(void **state)
{
    rf_model *start = model_ending_with(RF_BLOCK_VALUES + 5);
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        rf_svd_method svd = {
            rule == RF_DELTA ? RF_SVD_RANDOMIZED : RF_SVD_EXACT, 700};
        check_ranks_agree(start, serve_a_round,
                          &(rf_settings){.svd = svd,
                                         .strategy = RF_UNBIASED,
                                         .rule = rule,
                                         .capacity_weight = 1,
                                         .guard = 0.6});
    }
    rf_model_destroy(start);
}

/* ---- Training and scoring on the ranks ----------------------------------- */

typedef struct {
    toy toy;
    rf_rule rule;
    rf_reply replies[SEATS]; /* these two as one rank gave them */
    rf_evaluation score;
} school;

static school school_create(rf_rule rule)
{
    school s = {toy_create("{type: conv, out: 8, kernel: 3}, {type: groupnorm, "
                           "groups: 2}, {type: relu}, {type: conv, out: 12, "
                           "kernel: 3}, {type: linear, out: 9}",
                           (rf_extent){1, 4, 4}, 2 * RF_CHUNK + 1),
                rule};
    s.toy.data->reals[3 * EACH * 16] = INFINITY; /* seat 3 diverges */
    return s;
}

static rf_status simulate_a_round(rf_engine *engine, void *context)
{
    school *s = context;
    rf_settings settings = {.rounds = 1,
                            .strategy = RF_COLLECTIVE,
                            .rule = s->rule,
                            .recipe = {.epochs = 1, .batch = 8, .rate = 0.05}};
    uint32_t indices[2 * RF_CHUNK + 1];
    for (size_t i = 0; i < RF_COUNT(indices); i++)
        indices[i] = (uint32_t)(i == 3 * EACH ? 0 : i);
    rf_local locals[SEATS];
    void *contexts[SEATS];
    for (size_t seat = 0; seat < SEATS; seat++) {
        locals[seat] =
            (rf_local){&s->toy.network,
                       {s->toy.data, seat == 3 ? NULL : indices + seat * EACH,
                        seat == 3 ? 4 * EACH : EACH - seat}};
        contexts[seat] = &locals[seat];
    }

    rf_plan *plan;
    rf_reply replies[SEATS] = {0};
    double examples[SEATS];
    rf_evaluation score;
    RF_TRY(rf_engine_draw(&plan, engine, &settings, 1, members, SEATS, &err));
    rf_status st = rf_engine_train(replies, engine, rf_train_locally, contexts,
                                   NULL, &err);
    for (size_t seat = 0; seat < SEATS; seat++) {
        CHECK(st != RF_OK ||
              (seat == 3
                   ? replies[seat].status == RF_ENUMERIC && replies[seat].why[0]
                   : replies[seat].report.examples == EACH - seat));
        examples[seat] = seat == 3 ? 0 : (double)(EACH - seat);
        free(replies[seat].why);
    }
    if (st == RF_OK)
        st = rf_engine_fold(engine, examples, (rf_verdict[SEATS]){0}, &err);
    if (st == RF_OK)
        st = rf_engine_evaluate(
            &score, NULL, engine, &s->toy.network,
            &(rf_examples){s->toy.data, indices, RF_COUNT(indices)}, &err);
    rf_plan_destroy(plan);
    RF_TRY(st);
    if (engine->post.ranks->size == 1) {
        memcpy(s->replies, replies, sizeof replies);
        s->score = score;
    }
    CHECK(s->score.examples == 0 ||
          (score.loss == s->score.loss && score.accuracy == s->score.accuracy &&
           replies[4].report.loss == s->replies[4].report.loss));
    return RF_OK;
}

static void test_clients_train_and_score_alike_on_any_ranks(void **state)
{
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        school s = school_create(rule);
        check_ranks_agree(s.toy.model, simulate_a_round, &s);
        CHECK(s.score.examples == 2 * RF_CHUNK + 1);
        toy_destroy(&s.toy);
    }
}

/* ---- Who holds what ------------------------------------------------------ */

static void test_the_leader_never_holds_the_tensors_of_other_ranks(void **state)
{
    rf_model *whole = model_ending_with(9), *model, *written;
    rf_path path = scratch_path("in"), out = scratch_path("out");
    CHECK_OK(rf_checkpoint_write(path.text, whole, RF_STORE_FLOAT32, &err));
    CHECK_OK(rf_checkpoint_open(&model, path.text, &err));
    for (size_t i = 0; i < model->count; i++)
        CHECK(!model->tensors[i].data);

    job *j = job_start(3, REFERENCE, NULL);
    rf_engine *engine;
    CHECK_OK(rf_engine_create(&engine, model, &j->posts[RF_LEADER], &err));
    size_t shares[3] = {0};
    for (size_t i = 0; i < model->count; i++) {
        CHECK((model->tensors[i].data != NULL) ==
              (engine->owners[i] == RF_LEADER));
        shares[engine->owners[i]] += model->tensors[i].role == RF_ROLE_FACTOR;
    }
    CHECK(shares[0] == 1 && shares[1] == 1 && shares[2] == 1);
    CHECK_OK(rf_checkpoint_write(out.text, model, RF_STORE_FLOAT32, &err));
    CHECK_OK(rf_checkpoint_read(&written, out.text, &err));
    CHECK(same_tensor_bytes(written, whole));
    rf_engine_destroy(engine);
    job_end(j);
    rf_model_destroy(written);
    rf_model_destroy(model);
    rf_model_destroy(whole);
}

static void test_fresh_weights_are_the_same_in_any_pieces(void **state)
{
    school s = school_create(RF_FEDHM);
    rf_model *whole, *away;
    CHECK_OK(rf_network_initialize(&whole, &s.toy.network.graph, 7, &err));
    CHECK_OK(rf_network_declare(&away, &s.toy.network.graph, 7, &err));
    for (size_t first = 0; first < 9; first++) {
        float piece[5];
        CHECK_OK(rf_tensor_read(piece, &away->tensors[0], (rf_span){first, 5},
                                &err));
        assert_memory_equal(piece, (float *)whole->tensors[0].data + first,
                            sizeof piece);
    }
    rf_model_destroy(whole);
    rf_model_destroy(away);
    toy_destroy(&s.toy);
}

/* ---- Failures ------------------------------------------------------------ */

static void starve_each_in_turn(const rf_model *start, work_fn *work,
                                void *context)
{
    bool starved = true;
    for (long nth = 1; starved; nth++) {
        rf_model *end = NULL;
        job *j = job_start(3, OPENBLAS, NULL);
        fault_arm(FAULT_MEMORY, nth);
        rf_status st = run(&end, j, start, work, context);
        job_end(j);
        starved = fault_disarm();
        CHECK(starved ? st == RF_ENOMEM : st == RF_OK && nth > 100);
        rf_model_destroy(end);
    }
}

static void test_any_rank_out_of_memory_ends_the_job(void **state)
{
    rf_model *start = model_ending_with(9);
    starve_each_in_turn(start, serve_a_round, &(rf_settings){.rule = RF_DELTA});
    rf_model_destroy(start);
    school s = school_create(RF_FEDHM);
    starve_each_in_turn(s.toy.model, simulate_a_round, &s);
    toy_destroy(&s.toy);
}

static void test_the_owner_names_a_tensor_that_is_not_finite(void **state)
{
    for (size_t layer = TALL; layer <= BIAS; layer++) {
        rf_model *model = model_of_every_role();
        ((float *)model->tensors[layer].data)[2] = NAN;
        job *j = job_start(3, OPENBLAS, NULL);
        rf_engine *engine = NULL;
        CHECK_FAILS(
            rf_engine_create(&engine, model, &j->posts[RF_LEADER], &err),
            RF_EINVAL, model->tensors[layer].name);
        job_end(j);
        rf_model_destroy(model);
    }
}

/* ---- Scoring a model too large for one stage ----------------------------- */

static void test_a_model_scored_in_stages_scores_as_one_pass_does(void **state)
{
    toy t = toy_create("{type: linear, name: a, out: 2600}, {type: relu, name: "
                       "b}, {type: linear, out: 2600}, {type: relu}, {type: "
                       "linear, out: 2600}, {type: add, with: b}",
                       (rf_extent){5, 1, 1}, RF_CHUNK + 3);
    rf_examples all = {t.data, NULL, t.data->count};
    rf_trainer *trainer;
    CHECK_OK(rf_trainer_create(&trainer, &t.network, t.model,
                               &(rf_recipe){.batch = all.count}, NULL, &err));
    double loss = rf_trainer_gradient(trainer, &all, NULL);
    rf_trainer_destroy(trainer);

    job *j = job_start(2, OPENBLAS, NULL);
    rf_evaluation alone, shared;
    rf_engine *engine;
    CHECK_OK(rf_evaluate(&alone, &t.network, t.model, &all,
                         j->backends[RF_LEADER].pool, NULL, &err));
    CHECK_OK(rf_engine_create(&engine, t.model, &j->posts[RF_LEADER], &err));
    CHECK_OK(rf_engine_evaluate(&shared, NULL, engine, &t.network, &all, &err));
    CHECK_NEAR(alone.loss, loss, 1e-12); /* the same terms, in another order */
    CHECK(shared.loss == alone.loss && shared.accuracy == alone.accuracy);
    rf_engine_destroy(engine);
    job_end(j);
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_delivered_updates_fold_alike_on_any_ranks),
        cmocka_unit_test(test_clients_train_and_score_alike_on_any_ranks),
        cmocka_unit_test(
            test_the_leader_never_holds_the_tensors_of_other_ranks),
        cmocka_unit_test(test_fresh_weights_are_the_same_in_any_pieces),
        cmocka_unit_test(test_any_rank_out_of_memory_ends_the_job),
        cmocka_unit_test(test_the_owner_names_a_tensor_that_is_not_finite),
        cmocka_unit_test(test_a_model_scored_in_stages_scores_as_one_pass_does),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
