/* Tensors, and the models that hold them. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "tests/support/tensors.h"

static rf_tensor *add_vector(rf_model *model, const char *name)
{
    return add_whole_tensor(model, name, RF_ROLE_DENSE, RF_F32, SHAPE(37));
}

static void test_a_tensor_is_its_first_dimension_by_the_rest(void **state)
{
    rf_tensor conv = {.dtype = RF_F16, .shape = SHAPE(64, 3, 3, 3)};
    CHECK(rf_tensor_rows(&conv) == 64 && rf_tensor_cols(&conv) == 27);
    CHECK(rf_tensor_side(&conv) == 27 && rf_tensor_is_matrix(&conv));
    CHECK(rf_tensor_bytes(&conv, 0) == 64 * 27 * sizeof(float));
    CHECK(rf_tensor_bytes(&conv, 5) == 5 * (64 + 27) * sizeof(float));
    assert_string_equal(rf_shape_describe(&conv.shape).text, "(64, 3, 3, 3)");

    rf_tensor counter = {.dtype = RF_I64};
    CHECK(rf_tensor_side(&counter) == 1 && rf_tensor_bytes(&counter, 0) == 8);
    assert_string_equal(rf_shape_describe(&counter.shape).text, "()");
}

static void test_shapes_are_equal_only_in_every_dimension(void **state)
{
    CHECK(rf_shape_equal(&SHAPE(2, 3), &(rf_shape){2, {2, 3, 9}}));
    CHECK(!rf_shape_equal(&SHAPE(2, 3), &SHAPE(2, 4)));
    CHECK(!rf_shape_equal(&SHAPE(2, 3), &SHAPE(2, 3, 1)));
}

static void test_a_size_that_overflows_is_never_allocated(void **state)
{
    rf_tensor *t, like = {"vast", .shape.rank = RF_MAX_DIMS};
    for (size_t i = 0; i < RF_MAX_DIMS; i++)
        like.shape.dims[i] = SIZE_MAX / 2 + 1;
    CHECK(rf_shape_count(&like.shape) == SIZE_MAX);
    CHECK(rf_text_ends_with(rf_shape_describe(&like.shape).text, "8)"));
    rf_model *model = empty_model();
    CHECK(rf_model_add(&t, model, &like, 0, &err) == RF_ENOMEM);
    CHECK(model->count == 0);
    rf_model_destroy(model);
}

static void test_a_value_that_is_not_finite_is_found_anywhere(void **state)
{
    rf_model *model = empty_model();
    add_vector(model, "sound");
    rf_tensor *t = add_vector(model, "w");
    float *values = t->data;
    for (size_t i = 0; i < rf_tensor_values(t, 0); i++) {
        char words[64];
        snprintf(words, sizeof words, "'w' holds %s at element %zu",
                 i % 2 ? "NaN" : "an infinity", i);
        values[i] = i % 2 ? NAN : -INFINITY;
        CHECK_FAILS(rf_model_check_finite(model, &err), RF_EINVAL, words);
        values[i] = FLT_MAX;
        CHECK_OK(rf_model_check_finite(model, &err));
    }
    rf_model_destroy(model);
}

static void test_a_mask_may_hold_infinities_but_not_nan(void **state)
{
    float values[] = {0, -INFINITY};
    rf_tensor t = {"mask", .role = RF_ROLE_BUFFER, .shape = SHAPE(2),
                   .data = values};
    CHECK_OK(rf_tensor_check_finite(&t, &err));
    values[0] = NAN;
    CHECK_FAILS(rf_tensor_check_finite(&t, &err), RF_EINVAL, "NaN");
}

static void test_multipliers_must_be_finite(void **state)
{
    rf_tensor t = {"w", .shape = SHAPE(1, 2), .terms = 1,
                   .data = (float[]){1, 2, 3}, .omega = (float[]){INFINITY}};
    CHECK_FAILS(rf_tensor_check_finite(&t, &err), RF_EINVAL, "multiplier");
}

static void test_tensors_are_found_by_name_or_tie(void **state)
{
    rf_model *model = empty_model();
    CHECK(!rf_model_find(model, "layer.0"));
    for (int i = 0; i < 300; i++) { /* the table grows several times */
        char name[32];
        snprintf(name, sizeof name, "layer.%d", i);
        add_vector(model, name);
    }
    CHECK_OK(rf_strings_add(&model->tensors[7].ties, "head", &err));
    for (rf_tensor *t = model->tensors; t < model->tensors + 300; t++)
        CHECK(rf_model_find(model, t->name) == t);
    CHECK(rf_model_find(model, "head") == &model->tensors[7]);
    CHECK(!rf_model_find(model, "layer.300"));
    CHECK_FAILS(rf_model_add_copy(model, &model->tensors[9], &err), RF_EINVAL,
                "two tensors are named 'layer.9'");
    rf_model_destroy(model);
}

/* Tensors are named by one letter each, and `order` spells the result. */
static void check_reorder(rf_model *model, const char *names, const char *order,
                          bool ordered)
{
    rf_strings list = {0};
    CHECK_OK(rf_strings_split(&list, names, ',', &err));
    for (long nth = 1; STARVES(nth, rf_model_reorder(model, &list, &err));
         nth++)
        continue;
    for (size_t i = 0; order[i]; i++)
        CHECK(rf_model_find(model, (char[]){order[i], 0}) ==
              &model->tensors[i]);
    CHECK(model->ordered == ordered);
    rf_strings_clear(&list);
}

static void test_reordering_moves_named_tensors_to_the_front(void **state)
{
    rf_model *model = empty_model();
    for (const char *name = "abcd"; *name; name++)
        add_vector(model, (char[]){*name, 0});
    check_reorder(model, "c,x,c,b", "cbad", false);
    check_reorder(model, "d,a,b,c", "dabc", true);
    rf_model_destroy(model);
}

static void test_metadata_stays_in_step_when_memory_runs_out(void **state)
{
    static const char *const pairs[][2] = {{"a", "1"}, {"b", "2"}, {"a", "3"}};
    rf_model *model = empty_model();
    for (size_t i = 0; i < RF_COUNT(pairs); i++)
        for (long nth = 1;
             STARVES(nth, rf_model_set(model, pairs[i][0], pairs[i][1], &err));
             nth++)
            CHECK(model->keys.count == i && model->values.count == i);
    assert_string_equal(rf_model_get(model, "a"), "3");
    assert_string_equal(rf_model_get(model, "b"), "2");
    CHECK(model->keys.count == 2 && !rf_model_get(model, "c"));
    rf_model_destroy(model);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_tensor_is_its_first_dimension_by_the_rest),
        cmocka_unit_test(test_shapes_are_equal_only_in_every_dimension),
        cmocka_unit_test(test_a_size_that_overflows_is_never_allocated),
        cmocka_unit_test(test_a_value_that_is_not_finite_is_found_anywhere),
        cmocka_unit_test(test_a_mask_may_hold_infinities_but_not_nan),
        cmocka_unit_test(test_multipliers_must_be_finite),
        cmocka_unit_test(test_tensors_are_found_by_name_or_tie),
        cmocka_unit_test(test_reordering_moves_named_tensors_to_the_front),
        cmocka_unit_test(test_metadata_stays_in_step_when_memory_runs_out),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
