/* Which tensors are factorised. */
#include "spectral/select.h"
#include "tests/support/tensors.h"

static int create_model(void **state)
{
    const rf_tensor tensors[] = {
        {"stem.weight", .shape = SHAPE(4, 3, 3, 3)},
        {"stem.bias", .shape = SHAPE(4)},
        {"a.weight", .shape = SHAPE(4, 4, 1, 1)},
        {"pos_embed", .shape = SHAPE(5, 4)},
        {"mask", .role = RF_ROLE_BUFFER, .shape = SHAPE(4, 4)},
        {"b.weight", .dtype = RF_F16, .shape = SHAPE(4, 4)},
        {"empty", .shape = SHAPE(0, 4)},
        {"head.weight", .shape = SHAPE(2, 4)},
        {"ids", .dtype = RF_I64, .shape = SHAPE(1, 5)},
        {"table", .role = RF_ROLE_FROZEN, .shape = SHAPE(4, 4)},
    };
    rf_model *model = empty_model();
    for (const rf_tensor *t = tensors; t < tensors + RF_COUNT(tensors); t++)
        add_whole_tensor(model, t->name, t->role, t->dtype, t->shape);
    model->ordered = true;
    *state = model;
    return 0;
}

static int destroy_model(void **state)
{
    rf_model_destroy(*state);
    return 0;
}

#define GLOB(text) ((rf_strings){(char *[]){text}, 1})

/* `expected` lists the factor tensors, with a space after each. */
static void check_choice(rf_model *model, rf_selection selection,
                         const char *expected)
{
    CHECK_OK(rf_select_factors(model, &selection, &err));
    rf_text text = {0};
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].role == RF_ROLE_FACTOR)
            rf_text_append(&text, "%s ", model->tensors[i].name);
    char *chosen = rf_text_finish(&text);
    assert_string_equal(chosen, expected);
    free(chosen);
    CHECK(rf_model_find(model, "mask")->role == RF_ROLE_BUFFER);
    CHECK(rf_model_find(model, "table")->role == RF_ROLE_FROZEN);
}

static void test_outer_layers_and_embeddings_stay_dense(void **state)
{
    check_choice(*state, (rf_selection){.dense_layers = 1},
                 "a.weight b.weight ");
    check_choice(*state, (rf_selection){.dense_layers = 2}, "b.weight ");
    check_choice(*state, (rf_selection){.dense_layers = 0},
                 "stem.weight a.weight b.weight ");
}

static void test_a_model_without_order_has_no_outer_layers(void **state)
{
    rf_model *model = *state;
    model->ordered = false;
    check_choice(model, (rf_selection){.dense_layers = 1},
                 "stem.weight a.weight b.weight head.weight ");
}

static void test_factorize_replaces_the_default_and_dense_wins(void **state)
{
    check_choice(*state, (rf_selection){.factorize = GLOB("[hp]*")},
                 "pos_embed head.weight ");
    check_choice(
        *state,
        (rf_selection){.factorize = GLOB("*"), .dense = GLOB("*.weight")},
        "pos_embed ");
    check_choice(*state,
                 (rf_selection){.dense = GLOB("a.*"), .dense_layers = 1},
                 "b.weight ");
}

static void test_a_tensor_answers_to_its_ties(void **state)
{
    CHECK_OK(rf_strings_add(&rf_model_find(*state, "a.weight")->ties,
                            "wte.weight", &err));
    check_choice(*state, (rf_selection){.dense_layers = 1}, "b.weight ");
    check_choice(*state, (rf_selection){.factorize = GLOB("wte.*")},
                 "a.weight ");
}

static void test_a_recorded_choice_stands_unless_globs_overrule_it(void **state)
{
    rf_selection recorded = {.dense_layers = 1, .keep_recorded = true};
    check_choice(*state, recorded, "a.weight b.weight ");
    recorded.factorize = GLOB("head.*");
    check_choice(*state, recorded, "head.weight ");
    recorded.factorize.count = 0;
    check_choice(*state, recorded, "head.weight ");
}

static void test_a_glob_that_matches_no_weight_is_an_error(void **state)
{
    rf_model *model = *state;
    CHECK_FAILS(rf_select_factors(
                    model, &(rf_selection){.factorize = GLOB("*.bias")}, &err),
                RF_EINVAL, "--factorize '*.bias' matches no weight");
    CHECK_FAILS(
        rf_select_factors(model, &(rf_selection){.dense = GLOB("mask")}, &err),
        RF_EINVAL, "names like head.weight");
    CHECK(!model->roles_chosen);
}

#define ON_A_MODEL(test) \
    cmocka_unit_test_setup_teardown(test, create_model, destroy_model)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ON_A_MODEL(test_outer_layers_and_embeddings_stay_dense),
        ON_A_MODEL(test_a_model_without_order_has_no_outer_layers),
        ON_A_MODEL(test_factorize_replaces_the_default_and_dense_wins),
        ON_A_MODEL(test_a_tensor_answers_to_its_ties),
        ON_A_MODEL(test_a_recorded_choice_stands_unless_globs_overrule_it),
        ON_A_MODEL(test_a_glob_that_matches_no_weight_is_an_error),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
