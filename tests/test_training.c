/* The optimiser, augmentation and the memory plan. */
#include <math.h>

#include "client/budget.h"
#include "nn/batch.h"
#include "nn/evaluate.h"
#include "tests/support/networks.h"

enum { EXAMPLES = 300 };

static const rf_recipe usual = {.epochs = 1,
                                .batch = 16,
                                .rate = 0.05,
                                .momentum = 0.9,
                                .decay = 1e-4,
                                .clip_lr = 10,
                                .clip_norm = 1};

static toy small_net(void)
{
    return toy_create(
        "{type: conv, out: 8, kernel: 3}, {type: groupnorm, groups: 2}, {type: "
        "relu}, {type: conv, name: mid, out: 8, kernel: 3}, {type: relu}",
        (rf_extent){2, 5, 5}, EXAMPLES);
}

static rf_status train(rf_model *shard, const toy *t, rf_recipe recipe,
                       const atomic_bool *cancel)
{
    double loss;
    return rf_train(&loss, shard, &t->network,
                    &(rf_examples){t->data, NULL, EXAMPLES}, &recipe,
                    test_random("train"), cancel, &err);
}

static rf_status score(rf_evaluation *out, const toy *t, const rf_model *shard,
                       rf_pool *pool)
{
    return rf_evaluate(out, &t->network, shard,
                       &(rf_examples){t->data, NULL, EXAMPLES}, pool, NULL,
                       &err);
}

static void test_a_tight_budget_drops_the_counts_and_not_the_score(void **state)
{
    toy t = small_net();
    rf_local local = {&t.network, {t.data, NULL, EXAMPLES}};
    rf_task task = rf_task_make("", 0, 0, usual, 0.5);
    task.shard = t.model;
    rf_score_details details = {0};
    rf_config config = {.options.budget_bytes = 1 << 20};
    do {
        config.options.budget_bytes += 1000;
        task.details = &details;
    } while (rf_budget_fit_task(&task, false, &local, &config, &err) != RF_OK);
    CHECK(!task.details);

    config.options.budget_bytes += 1 << 20;
    task.details = &details;
    CHECK_OK(rf_budget_fit_task(&task, false, &local, &config, &err));
    CHECK(task.details);
    toy_destroy(&t);
}

static void test_a_shard_learns_and_scores_alike_on_any_threads(void **state)
{
    toy t = small_net();
    rf_model *shard = toy_shard(&t, 500);
    rf_recipe recipe = usual;
    recipe.epochs = 4;
    CHECK_OK(train(shard, &t, recipe, NULL));
    rf_evaluation scores[2];
    for (size_t i = 0; i < 2; i++) {
        rf_backend backend = backend_open(REFERENCE, 1 + 7 * i);
        CHECK_OK(score(&scores[i], &t, shard, backend.pool));
        backend_close(&backend);
    }
    CHECK(scores[0].accuracy > 0.9 && scores[0].examples == EXAMPLES);
    CHECK(scores[0].accuracy == scores[1].accuracy &&
          scores[0].loss == scores[1].loss);
    rf_model_destroy(shard);
    toy_destroy(&t);
}

/* One full-batch step at rate 1, from a shard whose first term of `mid` has a
 * multiplier of 40. What comes back holds the weights' changes. */
static rf_model *change_by(const toy *t, double clip_lr, double clip_norm)
{
    rf_model *before = toy_shard(t, 500), *after = toy_shard(t, 500);
    rf_model_find(after, "mid.weight")->omega[0] = 40;
    CHECK_OK(train(after, t,
                   (rf_recipe){.epochs = 1,
                               .batch = EXAMPLES,
                               .rate = 1,
                               .decay = 0.01,
                               .clip_lr = clip_lr,
                               .clip_norm = clip_norm},
                   NULL));
    for (size_t i = 0; i < after->count; i++)
        for (size_t at = 0; at < held_values(&after->tensors[i]); at++)
            ((float *)after->tensors[i].data)[at] -=
                ((float *)before->tensors[i].data)[at];
    rf_model_destroy(before);
    return after;
}

static void test_clip_lr_slows_only_terms_with_large_multipliers(void **state)
{
    toy t = small_net();
    rf_model *free_change = change_by(&t, 0, 0),
             *clipped = change_by(&t, 10, 0);
    rf_tensor *mid = rf_model_find(free_change, "mid.weight");
    for (size_t row = 0; row < rf_tensor_rows(mid); row++)
        rf_tensor_u(mid)[row * mid->terms] *= 10.0F / 40;
    for (size_t col = 0; col < rf_tensor_cols(mid); col++)
        rf_tensor_v(mid)[col] *= 10.0F / 40;
    for (size_t i = 0; i < clipped->count; i++)
        CHECK_CLOSE(clipped->tensors[i].data, free_change->tensors[i].data,
                    held_values(&clipped->tensors[i]), 1e-5);
    rf_model_destroy(free_change);
    rf_model_destroy(clipped);
    toy_destroy(&t);
}

static void test_the_whole_gradient_is_cut_to_its_norm(void **state)
{
    toy t = small_net();
    rf_model *change = change_by(&t, 10, 0.25);
    double squares = 0;
    for (size_t i = 0; i < change->count; i++)
        squares += rf_sum_squares(change->tensors[i].data,
                                  held_values(&change->tensors[i]));
    CHECK_NEAR(sqrt(squares), 0.25, 1e-5);
    rf_model_destroy(change);
    toy_destroy(&t);
}

static void test_training_that_never_starts_leaves_the_shard_alone(void **state)
{
    toy t = small_net();
    rf_model *shard = toy_shard(&t, 500), *sent = toy_shard(&t, 500);
    atomic_bool cancel = true;
    CHECK_FAILS(train(shard, &t, usual, &cancel), RF_ECANCELLED, "interrupted");
    t.data->extent.width--;
    CHECK_FAILS(train(shard, &t, usual, NULL), RF_EINVAL,
                "are 2x5x4, but the model takes 2x5x5");
    CHECK(same_tensor_bytes(shard, sent));

    t.data->extent.width++;
    rf_recipe wild = usual;
    wild.rate = 1e12;
    CHECK_FAILS(train(shard, &t, wild, NULL), RF_ENUMERIC, "diverged");
    rf_model_destroy(shard);
    rf_model_destroy(sent);
    toy_destroy(&t);
}

static void test_running_out_of_memory_is_reported(void **state)
{
    toy t = small_net();
    rf_backend backend = backend_open(REFERENCE, 1);
    rf_evaluation ignored;
    for (long nth = 1; STARVES(nth, train(t.model, &t, usual, NULL));)
        nth++;
    for (long nth = 1;
         STARVES(nth, score(&ignored, &t, t.model, backend.pool));)
        nth++;
    backend_close(&backend);
    toy_destroy(&t);
}

static void test_a_step_allocates_nothing(void **state)
{
    toy t = small_net();
    rf_trainer *trainer;
    CHECK_OK(
        rf_trainer_create(&trainer, &t.network, t.model, &usual, NULL, &err));
    double loss;
    fault_arm(FAULT_MEMORY, 1);
    CHECK_OK(rf_trainer_step(&loss, trainer, &(rf_examples){t.data, NULL, 16},
                             NULL, &err));
    CHECK(!fault_disarm());
    rf_trainer_destroy(trainer);
    toy_destroy(&t);
}

/* Less than one dense copy of the 4096 x 4096 layer, in all. */
static void test_a_shard_never_takes_the_room_of_a_dense_layer(void **state)
{
    rf_graph graph = {0};
    CHECK_OK(rf_architecture_parse(
        &graph, "layers: [{type: linear, name: fc, out: classes, bias: false}]",
        (rf_sizing){{4096, 1, 1}, 4096, 1}, &err));
    rf_model *shard = empty_model();
    rf_tensor *terms;
    CHECK_OK(rf_model_add(
        &terms, shard,
        &(rf_tensor){.name = "fc.weight", .shape = SHAPE(4096, 4096)}, 41,
        &err));
    rf_program *program;
    CHECK_OK(rf_program_create(&program, &graph, shard, 32, true, &err));
    CHECK(program->arena_floats + program->weight_floats +
              2 * program->trained_floats <
          4096 * 4096 / 8);
    rf_program_destroy(program);
    rf_model_destroy(shard);
    rf_graph_clear(&graph);
}

static void test_buffers_that_live_together_never_overlap(void **state)
{
    rf_random random = test_random("arena");
    rf_lifetime buffers[200];
    size_t sum = 0, total;
    for (size_t i = 0; i < RF_COUNT(buffers); i++) {
        size_t first = rf_random_below(&random, 100);
        buffers[i] = (rf_lifetime){1 + rf_random_below(&random, 5000), first,
                                   first + rf_random_below(&random, 10)};
        sum += buffers[i].floats;
    }
    CHECK_OK(rf_arena_lay_out(&total, buffers, RF_COUNT(buffers), &err));
    CHECK(total < sum / 4);
    for (const rf_lifetime *a = buffers; a < buffers + RF_COUNT(buffers); a++) {
        CHECK(a->offset % 16 == 0 && a->offset + a->floats <= total);
        for (const rf_lifetime *b = buffers; b < a; b++)
            CHECK(a->last < b->first || b->last < a->first ||
                  a->offset >= b->offset + b->floats ||
                  b->offset >= a->offset + a->floats);
    }
}

/* Finds which flip and shift made `out`, by trying each. */
static int crop_of(const float *out, const uint8_t *image, int side, int reach)
{
    int shifts = 2 * reach + 1;
    for (int crop = 0; crop < 2 * shifts * shifts; crop++) {
        bool same = true;
        for (int at = 0; same && at < 2 * side * side; at++) {
            int y = at / 2 / side + crop / 2 / shifts - reach,
                x = at / 2 % side;
            x = (crop % 2 ? side - 1 - x : x) + crop / 2 % shifts - reach;
            double byte = y < 0 || y >= side || x < 0 || x >= side
                              ? 0
                              : image[(y * side + x) * 2 + at % 2];
            same = fabs(out[at] - (at % 2 ? (byte / 255 - 0.25) / 2
                                          : (byte / 255 - 0.5) / 0.1)) < 1e-5;
        }
        if (same)
            return crop;
    }
    return -1;
}

static void test_every_flip_and_crop_is_equally_likely(void **state)
{
    enum {
        SIDE = 16,
        REACH = 2,
        CROPS = 50,
        TRIALS = 5000,
        VALUES = 2 * SIDE * SIDE
    };
    rf_dataset *data;
    CHECK_OK(
        rf_dataset_create(&data, 2, (rf_extent){2, SIDE, SIDE}, true, &err));
    rf_random random = test_random("crops");
    for (size_t i = 0; i < (size_t)2 * VALUES; i++)
        data->bytes[i] = (uint8_t)rf_random_below(&random, 256);
    rf_scaling scaling;
    CHECK_OK(rf_scaling_parse(&scaling, "0.5,0.25:0.1,2", &err));

    float out[VALUES];
    rf_example_load(out, data, 1, &scaling, NULL);
    CHECK(crop_of(out, data->bytes + VALUES, SIDE, 0) == 0);
    size_t hits[CROPS] = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        rf_example_load(out, data, 1, &scaling, &random);
        int crop = crop_of(out, data->bytes + VALUES, SIDE, REACH);
        CHECK(crop >= 0);
        hits[crop]++;
    }
    for (size_t crop = 0; crop < CROPS; crop++)
        CHECK_FREQUENCY(hits[crop], TRIALS, 1.0 / CROPS);
    rf_dataset_destroy(data);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_a_tight_budget_drops_the_counts_and_not_the_score),
        cmocka_unit_test(test_a_shard_learns_and_scores_alike_on_any_threads),
        cmocka_unit_test(test_clip_lr_slows_only_terms_with_large_multipliers),
        cmocka_unit_test(test_the_whole_gradient_is_cut_to_its_norm),
        cmocka_unit_test(
            test_training_that_never_starts_leaves_the_shard_alone),
        cmocka_unit_test(test_running_out_of_memory_is_reported),
        cmocka_unit_test(test_a_step_allocates_nothing),
        cmocka_unit_test(test_a_shard_never_takes_the_room_of_a_dense_layer),
        cmocka_unit_test(test_buffers_that_live_together_never_overlap),
        cmocka_unit_test(test_every_flip_and_crop_is_equally_likely),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
