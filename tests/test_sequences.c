/* The models of text and of sensor series, from their files to the SDK. */
#include <math.h>
#include <string.h>

#include "client/arrays.h"
#include "formats/checkpoint.h"
#include "nn/batch.h"
#include "nn/evaluate.h"
#include "nn/stages.h"
#include "nn/weights.h"
#include "tests/support/networks.h"

enum { LENGTH = 8, EXAMPLES = 96 };

static const rf_recipe usual = {.epochs = 6,
                                .batch = 8,
                                .rate = 0.1,
                                .momentum = 0.9,
                                .decay = 1e-4,
                                .clip_lr = 10,
                                .clip_norm = 1};

static toy transformer(size_t length, size_t examples)
{
    return toy_builtin("char-transformer", 0.125, (rf_extent){1, 1, length},
                       examples);
}

static rf_examples all_of(const toy *t)
{
    return (rf_examples){t->data, NULL, t->data->count};
}

static rf_evaluation score(const toy *t)
{
    rf_backend backend = backend_open(REFERENCE, 1);
    rf_examples examples = all_of(t);
    rf_evaluation result;
    CHECK_OK(rf_evaluate(&result, &t->network, t->model, &examples,
                         backend.pool, NULL, &err));
    backend_close(&backend);
    return result;
}

static double train(const toy *t, rf_recipe recipe)
{
    rf_examples examples = all_of(t);
    double loss;
    CHECK_OK(rf_train(&loss, t->model, &t->network, &examples, &recipe,
                      test_random("train"), NULL, &err));
    return loss;
}

static void test_the_twelve_matrices_are_factors_at_any_width(void **state)
{
    static const double widths[] = {0.001, 0.11, 0.37, 1};
    for (size_t w = 0; w < RF_COUNT(widths); w++) {
        toy t = toy_builtin("char-transformer", widths[w],
                            (rf_extent){1, 1, LENGTH}, 1);
        size_t factors = 0;
        for (const rf_tensor *m = t.model->tensors;
             m < t.model->tensors + t.model->count; m++) {
            bool in_block = m->shape.rank == 2 && strstr(m->name, "blocks.");
            CHECK((m->role == RF_ROLE_FACTOR) == in_block);
            factors += in_block;
        }
        CHECK(factors == 12);
        toy_destroy(&t);
    }
}

static void test_layers_that_do_not_suit_their_input_are_refused(void **state)
{
    static const struct {
        rf_extent input;
        const char *layers, *cause;
    } cases[] = {
        {{1, 9, 9}, "{type: conv1d, out: 2, kernel: 3}", "takes a series"},
        {{1, 9, 9}, "{type: embedding, out: 4}", "takes text"},
        {{1, 1, 9}, "{type: relu}, {type: embedding, out: 4}", "comes first"},
        {{1, 1, 9},
         "{type: embedding, out: 1}, {type: add, with: input}",
         "comes first"},
        {{1, 1, 9},
         "{type: embedding, out: 4}, {type: conv1d, out: 2, kernel: 3}",
         "conv1d would see the characters"},
        {{1, 1, 9}, "{type: embedding, out: 4}", "end with {type: pointwise"},
        {{9, 1, 9}, "{type: attention, heads: 2}", "9 channels do not divide"},
        {{3, 1, 20000}, "{type: attention, heads: 1}", "past the limit"},
        {{3, 1, 9}, "{type: pointwise, out: 0x}", "'out' must be"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        char *text = rf_format("layers: [%s]", cases[i].layers);
        rf_graph graph = {0};
        CHECK_FAILS(rf_architecture_parse(
                        &graph, text, (rf_sizing){cases[i].input, 3, 1}, &err),
                    RF_EINVAL, cases[i].cause);
        rf_graph_clear(&graph);
        free(text);
    }
}

static void test_text_goes_only_with_a_model_of_text(void **state)
{
    toy text = transformer(LENGTH, 1),
        series = toy_builtin("cnn1d", 0.1, text.data->extent, 1);
    CHECK_FAILS(rf_network_accepts(&text.network, series.data, &err), RF_EINVAL,
                "not text");
    CHECK_FAILS(rf_network_accepts(&series.network, text.data, &err), RF_EINVAL,
                "char-transformer");
    toy_destroy(&text);
    toy_destroy(&series);
}

static void test_a_table_is_the_same_drawn_in_parts(void **state)
{
    toy t = transformer(LENGTH, 1);
    rf_model *away;
    CHECK_OK(rf_network_declare(&away, &t.network.graph, 1, &err));
    float whole[40], part[9];
    CHECK_OK(rf_tensor_read(whole, &away->tensors[0], (rf_span){0, 40}, &err));
    CHECK_OK(rf_tensor_read(part, &away->tensors[0], (rf_span){31, 9}, &err));
    CHECK_CLOSE(part, whole + 31, 9, 0);
    rf_model_destroy(away);
    toy_destroy(&t);
}

static void test_cnn1d_learns(void **state)
{
    toy t = toy_builtin("cnn1d", 0.25, (rf_extent){3, 1, 50}, EXAMPLES);
    train(&t, usual);
    CHECK(score(&t).accuracy > 0.9);
    toy_destroy(&t);
}

/* Only attention can find the character before the last. Nothing foretells an
 * example's second, so a model that did better there would be cheating. */
static void test_the_transformer_learns_what_can_be_known(void **state)
{
    toy t = transformer(LENGTH, EXAMPLES);
    rf_recipe recipe = usual;
    recipe.epochs = 20;
    train(&t, recipe);
    rf_evaluation result = score(&t);
    CHECK(result.examples == EXAMPLES);
    CHECK(result.accuracy > 0.85 && result.accuracy < 1 - 0.4 / LENGTH);
    toy_destroy(&t);
}

static void test_text_is_never_scaled_or_augmented(void **state)
{
    toy t = transformer(LENGTH, 8), twin = transformer(LENGTH, 8);
    rf_recipe recipe = usual;
    train(&t, recipe);
    recipe.augment = RF_AUGMENT_FLIP_CROP;
    CHECK_OK(rf_scaling_parse(&twin.network.scaling, "1:2", &err));
    train(&twin, recipe);
    CHECK(same_tensor_bytes(t.model, twin.model));
    toy_destroy(&t);
    toy_destroy(&twin);
}

static void test_a_value_that_is_no_character_counts_as_the_first(void **state)
{
    static const float wild[] = {-1, TOY_CLASSES, 1e30F, NAN, -INFINITY};
    toy t = transformer(LENGTH, 1), twin = transformer(LENGTH, 1);
    memcpy(t.data->reals, wild, sizeof wild);
    memset(twin.data->reals, 0, sizeof wild);
    CHECK(train(&t, usual) == train(&twin, usual));
    toy_destroy(&t);
    toy_destroy(&twin);
}

/* Each stage has one step's weights, and finds only its luggage in the arena.
 */
static void test_stages_score_as_the_whole_does(void **state)
{
    toy t = transformer(LENGTH, 4);
    rf_examples examples = all_of(&t);
    rf_program *program;
    CHECK_OK(
        rf_program_create(&program, &t.network.graph, t.model, 4, false, &err));
    float *arena = rf_malloc(program->arena_floats, sizeof *arena),
          *luggage = rf_malloc(program->arena_floats, sizeof *luggage);
    CHECK(arena && luggage);
    rf_score total = {0};
    size_t stages = 0;
    for (size_t step = 0; step < program->step_count; stages++) {
        rf_program stage = rf_program_stage(program, step, 0);
        rf_pass pass = {&stage, rf_kernels_available(0),
                        rf_weights_pack(&stage, t.model), .arena = arena};
        memset(arena, 0xFF, program->arena_floats * sizeof *arena);
        rf_batch_load(&pass, &examples, 0, &t.network.scaling, NULL);
        rf_luggage_restore(&pass, luggage, step);
        rf_pass_forward(&pass);
        step += stage.step_count;
        if (step < program->step_count)
            rf_luggage_save(luggage, &pass, step);
        else
            rf_pass_score(&total, &pass, &examples, 0, 0);
        free(pass.weights);
    }
    CHECK(stages > 20 && rf_scores_sum(&total, 4).loss == score(&t).loss);
    free(arena);
    free(luggage);
    rf_program_destroy(program);
    toy_destroy(&t);
}

static rf_predictor *predictor_of(const toy *t)
{
    rf_path path = scratch_path("model.safetensors");
    CHECK_OK(rf_network_record(t->model, &t->network, &err));
    CHECK_OK(rf_checkpoint_write(path.text, t->model, (rf_storage){0}, &err));
    rf_predictor *predictor;
    CHECK_OK(rf_predictor_create(&predictor, path.text, &err));
    return predictor;
}

/* A prefix hides the rest of the window, so this holds only if no position sees
 * a later one. */
static void
test_the_loss_is_the_mean_over_predictions_from_prefixes(void **state)
{
    enum { LONG = RF_ATTENTION_BAND + 5 };
    toy t = transformer(LONG, 1);
    uint32_t text[LONG + 1];
    rf_random random = test_random("text");
    for (size_t i = 0; i <= LONG; i++)
        text[i] = (uint32_t)rf_random_below(&random, TOY_CLASSES);
    for (size_t i = 0; i < LONG; i++)
        t.data->reals[i] = (float)text[i];
    t.data->labels[0] = text[LONG];

    rf_predictor *p = predictor_of(&t);
    float next[TOY_CLASSES], again[TOY_CLASSES];
    double loss = 0;
    for (size_t length = 1; length <= LONG; length++) {
        CHECK_OK(rf_predict_next(next, p, text, length, &err));
        loss -= logf(next[text[length]]) / LONG;
    }
    CHECK_NEAR(loss, score(&t).loss, 1e-6);
    rf_predict_floats(again, p, t.data->reals);
    CHECK_CLOSE(again, next, TOY_CLASSES, 0);

    CHECK_OK(rf_predict_next(next, p, text, LONG + 1, &err));
    CHECK_OK(rf_predict_next(again, p, text + 1, LONG, &err));
    CHECK_CLOSE(again, next, TOY_CLASSES, 0);
    CHECK_FAILS(rf_predict_next(next, p, text, 0, &err), RF_EINVAL,
                "at least one");
    text[1] = TOY_CLASSES;
    CHECK_FAILS(rf_predict_next(next, p, text, 2, &err), RF_EINVAL,
                "character 1 is 3");
    rf_predictor_destroy(p);
    toy_destroy(&t);
}

static rf_status expect_cbb(rf_report *out, const rf_task *task, void *context,
                            rf_error *error)
{
    const rf_dataset *data = ((const rf_local *)context)->examples.data;
    CHECK(data->is_text && data->reals[0] == 2 && data->reals[1] == 1 &&
          data->labels[0] == 1);
    return RF_OK;
}

static void test_a_device_numbers_characters_by_its_own_classes(void **state)
{
    toy t = transformer(2, 1);
    float text[] = {0, 1};
    rf_named_arrays own = {{.schema = {1, 1, 2, 2, (const char *[]){"c", "b"}},
                            .count = 1,
                            .floats = text,
                            .labels = (uint32_t[]){1}}};
    rf_task task = {.shard = t.model, .recipe.batch = 1};
    CHECK_OK(rf_arrays_work(NULL, &(rf_decline){0}, &task, expect_cbb, &own,
                            &t.network, &(rf_config){0}, &err));
    CHECK(text[0] == 0);

    static const float wrong[] = {2, -1, 0.5F};
    for (size_t i = 0; i < RF_COUNT(wrong); i++) {
        text[1] = wrong[i];
        CHECK_FAILS(rf_arrays_check(&own, &t.network, &err), RF_EINVAL,
                    "numbered from 0 to 1");
    }
    own.arrays.floats = NULL;
    own.arrays.bytes = (const uint8_t *)"ab";
    CHECK_FAILS(rf_arrays_check(&own, &t.network, &err), RF_EINVAL,
                "not bytes");
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_twelve_matrices_are_factors_at_any_width),
        cmocka_unit_test(test_layers_that_do_not_suit_their_input_are_refused),
        cmocka_unit_test(test_text_goes_only_with_a_model_of_text),
        cmocka_unit_test(test_a_table_is_the_same_drawn_in_parts),
        cmocka_unit_test(test_cnn1d_learns),
        cmocka_unit_test(test_the_transformer_learns_what_can_be_known),
        cmocka_unit_test(test_text_is_never_scaled_or_augmented),
        cmocka_unit_test(test_a_value_that_is_no_character_counts_as_the_first),
        cmocka_unit_test(test_stages_score_as_the_whole_does),
        cmocka_unit_test(
            test_the_loss_is_the_mean_over_predictions_from_prefixes),
        cmocka_unit_test(test_a_device_numbers_characters_by_its_own_classes),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
