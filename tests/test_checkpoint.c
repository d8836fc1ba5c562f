#include <string.h>

#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "tests/support/fault.h"
#include "tests/support/files.h"

/* Floating values are eighths, which every floating type holds exactly. */
static rf_tensor *add(rf_model *model, const char *name, rf_dtype dtype,
                      rf_role role, rf_shape shape, size_t terms)
{
    rf_tensor *t,
        like = {
            .name = (char *)name, .role = role, .dtype = dtype, .shape = shape};
    CHECK_OK(rf_model_add(&t, model, &like, terms, &err));
    rf_random random = test_random(name);
    if (rf_dtype_is_float(dtype))
        for (size_t i = 0; i < rf_tensor_values(t, terms); i++)
            ((float *)t->data)[i] =
                (float)rf_random_below(&random, 256) / 8 - 16;
    else
        for (size_t i = 0; i < rf_tensor_bytes(t, 0); i++)
            ((uint8_t *)t->data)[i] = (uint8_t)rf_random_bits(&random);
    for (size_t i = 0; i < terms; i++) {
        t->omega[i] = 1.1F + (float)i;
        t->index[i] = (int32_t)(2 * i);
    }
    return t;
}

static rf_model *empty_model(void)
{
    rf_model *model;
    CHECK_OK(rf_model_create(&model, &err));
    return model;
}

/* One of everything, in an order that is neither by name nor by width. */
static rf_model *sample_model(void)
{
    rf_model *m = empty_model();
    rf_tensor *t =
        add(m, "wte.weight", RF_BF16, RF_ROLE_DENSE, (rf_shape){2, {3, 2}}, 0);
    CHECK_OK(rf_strings_add(&t->ties, "head", &err));
    CHECK_OK(rf_strings_add(&t->ties, "lm_head.weight", &err));
    add(m, "conv.weight", RF_F16, RF_ROLE_FACTOR, (rf_shape){4, {4, 1, 2, 2}},
        2);
    add(m, "fc.weight", RF_F32, RF_ROLE_FACTOR, (rf_shape){2, {2, 2}}, 0);
    add(m, "mask", RF_BOOL, RF_ROLE_FROZEN, (rf_shape){1, {3}}, 0);
    add(m, "bn.count", RF_I64, RF_ROLE_BUFFER, (rf_shape){0}, 0);
    add(m, "1", RF_F64, RF_ROLE_FROZEN, (rf_shape){2, {0, 5}}, 0);
    CHECK_OK(rf_model_set(m, "note", "\"naïve\"\n", &err));
    CHECK_OK(rf_model_set(m, "examples", "1", &err));
    m->ordered = m->roles_chosen = true;
    return m;
}

static rf_path save(const rf_model *model, rf_storage storage)
{
    rf_path path = put_text("out/model.safetensors", "");
    CHECK_OK(rf_checkpoint_write(path.text, model, storage, &err));
    return path;
}

static rf_model *load(rf_path path)
{
    rf_model *model;
    CHECK_OK(rf_checkpoint_read(&model, path.text, &err));
    return model;
}

/* As another tool would: the container alone, with nothing added. */
static rf_path save_bare(rf_model *model)
{
    rf_path path = scratch_path("bare.safetensors");
    CHECK_OK(rf_safetensors_write(path.text, model->tensors, model->count,
                                  model, &err));
    rf_model_destroy(model);
    return path;
}

static rf_model *load_bare(rf_path path)
{
    rf_model *model;
    CHECK_OK(rf_safetensors_read(&model, path.text, &err));
    return model;
}

static rf_model *bare_sample(void)
{
    rf_model *model = sample_model();
    rf_path path = save(model, RF_STORE_FLOAT32);
    rf_model_destroy(model);
    return load_bare(path);
}

static rf_status try_read(const char *path)
{
    rf_model *model = NULL;
    rf_status st = rf_checkpoint_read(&model, path, &err);
    rf_model_destroy(model);
    return st;
}

static void check_same_tensor(const rf_tensor *a, const rf_tensor *b)
{
    assert_string_equal(a->name, b->name);
    CHECK(a->role == b->role && a->dtype == b->dtype && a->terms == b->terms);
    CHECK(rf_shape_equal(&a->shape, &b->shape));
    assert_memory_equal(a->data, b->data, rf_tensor_bytes(a, a->terms));
    for (size_t i = 0; i < a->terms; i++)
        CHECK(a->omega[i] == b->omega[i] && a->index[i] == b->index[i]);
    CHECK(a->ties.count == b->ties.count);
    for (size_t i = 0; i < a->ties.count; i++)
        assert_string_equal(a->ties.items[i], b->ties.items[i]);
}

static void check_holds(rf_path path, const rf_model *model)
{
    rf_model *back = load(path);
    CHECK(back->count == model->count && back->ordered == model->ordered &&
          back->roles_chosen == model->roles_chosen);
    for (size_t i = 0; i < model->count; i++)
        check_same_tensor(&back->tensors[i], &model->tensors[i]);
    for (size_t i = 0; i < model->keys.count; i++)
        assert_string_equal(rf_model_get(back, model->keys.items[i]),
                            model->values.items[i]);
    CHECK(back->keys.count == model->keys.count + 2); /* the two formats */
    rf_model_destroy(back);
}

static void test_every_type_survives_either_storage(void **state)
{
    rf_model *model = empty_model();
    for (rf_dtype d = 0; rf_dtype_names[d]; d++) /* longer than any buffer */
        add(model, rf_dtype_names[d], d,
            rf_dtype_is_float(d) ? RF_ROLE_DENSE : RF_ROLE_BUFFER,
            (rf_shape){2, {3, 7001}}, 0);
    for (rf_storage s = RF_STORE_FLOAT32; s <= RF_STORE_OWN_TYPES; s++) {
        rf_path path = save(model, s);
        check_holds(path, model);
        rf_model *file = load_bare(path);
        for (rf_dtype d = 0; rf_dtype_names[d]; d++) {
            bool widened = s == RF_STORE_FLOAT32 && rf_dtype_is_float(d);
            CHECK(rf_model_find(file, rf_dtype_names[d])->dtype ==
                  (widened ? RF_F32 : d));
        }
        rf_model_destroy(file);
    }
    rf_model_destroy(model);
}

static void test_order_roles_ties_terms_and_metadata_survive(void **state)
{
    rf_model *model = sample_model();
    for (int flags = 0; flags < 4; flags++) {
        model->ordered = flags & 1;
        model->roles_chosen = flags & 2;
        check_holds(save(model, RF_STORE_FLOAT32), model);
        check_holds(save(model, RF_STORE_OWN_TYPES), model);
    }
    rf_model_destroy(model);
}

static void test_saving_what_was_loaded_gives_the_same_bytes(void **state)
{
    rf_model *model = sample_model();
    rf_path path = save(model, RF_STORE_OWN_TYPES);
    file_bytes first = get_file(path.text);
    rf_model *back = load(put_gzip("model.gz", first.bytes, first.length));
    file_bytes second = get_file(save(back, RF_STORE_OWN_TYPES).text);
    CHECK(first.length == second.length);
    assert_memory_equal(first.bytes, second.bytes, first.length);
    free(first.bytes);
    free(second.bytes);
    rf_model_destroy(model);
    rf_model_destroy(back);
}

static void test_terms_are_stored_as_four_named_parts(void **state)
{
    static const struct {
        const char *part;
        rf_dtype dtype;
        rf_shape shape;
    } parts[] = {{"u", RF_F32, {2, {4, 2}}},
                 {"v", RF_F32, {2, {2, 4}}},
                 {"omega", RF_F32, {1, {2}}},
                 {"index", RF_I32, {1, {2}}}};
    rf_model *file = bare_sample();
    for (size_t i = 0; i < RF_COUNT(parts); i++) {
        const rf_tensor *t =
            rf_checkpoint_part(file, "conv.weight", parts[i].part);
        CHECK(t && t->dtype == parts[i].dtype &&
              rf_shape_equal(&t->shape, &parts[i].shape));
    }
    CHECK(!rf_model_find(file, "conv.weight"));
    rf_model_destroy(file);
}

static void test_parts_that_disagree_are_refused(void **state)
{
    static const int32_t indices[][2] = {{-1, 0}, {1, 1}, {2, 1}, {0, 4}};
    for (size_t i = 0; i < RF_COUNT(indices); i++) {
        rf_model *file = bare_sample();
        memcpy(rf_model_find(file, "conv.weight.index")->data, indices[i],
               sizeof indices[i]);
        CHECK_FAILS(try_read(save_bare(file).text), RF_EINVAL,
                    "'conv.weight.index' must ascend");
    }
    rf_model *file = bare_sample();
    rf_model_find(file, "conv.weight.omega")->shape.dims[0] = 1;
    CHECK_FAILS(try_read(save_bare(file).text), RF_EINVAL,
                "'conv.weight' needs floating u");
}

static void test_part_never_takes_another_tensors_name(void **state)
{
    rf_model *model = sample_model();
    add(model, "conv.weight.v", RF_F32, RF_ROLE_DENSE, (rf_shape){0}, 0);
    CHECK_FAILS(rf_checkpoint_write(scratch_path("clash").text, model,
                                    RF_STORE_FLOAT32, &err),
                RF_EINVAL, "already has a tensor 'conv.weight.v'");
    rf_model_destroy(model);
}

static void test_foreign_file_keeps_its_ties_and_buffers(void **state)
{
    rf_model *file = empty_model();
    add(file, "wte.weight", RF_F32, RF_ROLE_DENSE, (rf_shape){2, {2, 2}}, 0);
    add(file, "bn.running_var", RF_F32, RF_ROLE_DENSE, (rf_shape){1, {2}}, 0);
    add(file, "attention.v", RF_F32, RF_ROLE_DENSE, (rf_shape){1, {2}}, 0);
    CHECK_OK(rf_model_set(file, "lm_head.weight", "wte.weight", &err));
    CHECK_OK(rf_model_set(file, "first", "wte.weight", &err));
    rf_model *model = load(save_bare(file));
    CHECK(model->count == 3 && !model->ordered && !model->roles_chosen);
    CHECK(rf_model_find(model, "lm_head.weight") == &model->tensors[0]);
    CHECK(!rf_model_find(model, "first") && rf_model_get(model, "first"));
    CHECK(model->tensors[1].role == RF_ROLE_BUFFER);
    CHECK(model->tensors[2].role == RF_ROLE_DENSE);
    rf_model_destroy(model);
}

static void test_records_count_only_as_far_as_they_fit(void **state)
{
    rf_model *file = bare_sample();
    rf_model_find(file, "fc.weight")->shape = (rf_shape){1, {4}};
    add(file, "head", RF_F32, RF_ROLE_DENSE, (rf_shape){1, {2}}, 0);
    rf_model *model = load(save_bare(file));
    CHECK(!model->ordered && !model->roles_chosen);
    CHECK(rf_model_find(model, "fc.weight")->role == RF_ROLE_DENSE);
    CHECK(rf_model_find(model, "wte.weight")->ties.count == 1);
    CHECK(rf_model_find(model, "conv.weight")->shape.rank == 4);
    rf_model_destroy(model);
}

static void test_newer_format_or_damaged_records_are_refused(void **state)
{
    static const char *const cases[][3] = {
        {RF_KEY_FORMAT, "2", "upgrade Refract"},
        {RF_KEY_FORMAT, "1.1", "upgrade Refract"},
        {RF_KEY_TENSORS, "{\"tensors\": [", "metadata are damaged"}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        rf_model *file = bare_sample();
        CHECK_OK(rf_model_set(file, cases[i][0], cases[i][1], &err));
        CHECK_FAILS(try_read(save_bare(file).text), RF_EINVAL, cases[i][2]);
    }
}

static void test_damaged_file_gives_an_error_or_a_model(void **state)
{
    rf_path path = save_bare(bare_sample());
    CHECK(check_survives_damage(try_read, path.text, SIZE_MAX, 3000) == 0);
}

static void test_failed_write_leaves_the_old_file_or_the_new(void **state)
{
    rf_model *old = sample_model(), *next = sample_model();
    add(next, "added", RF_F16, RF_ROLE_DENSE, (rf_shape){1, {40000}}, 0);
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        rf_path path = save(old, RF_STORE_OWN_TYPES);
        fault_arm(FAULT_DISK, nth);
        rf_status st =
            rf_checkpoint_write(path.text, next, RF_STORE_OWN_TYPES, &err);
        struck = fault_disarm();
        CHECK(st == (struck ? RF_EIO : RF_OK) && (struck || nth > 10));
        bool renamed = !struck || strstr(err.message, "cannot sync");
        check_holds(path, renamed ? next : old);
        CHECK(count_entries(scratch_path("out").text) == 1);
    }
    rf_model_destroy(old);
    rf_model_destroy(next);
}

static rf_status try_rewrite(const char *path)
{
    rf_model *model;
    RF_TRY(rf_checkpoint_read(&model, path, &err));
    rf_status st = rf_checkpoint_write(path, model, RF_STORE_FLOAT32, &err);
    rf_model_destroy(model);
    return st;
}

static void test_running_out_of_memory_loses_nothing(void **state)
{
    rf_model *model = sample_model();
    rf_path path = save(model, RF_STORE_FLOAT32);
    check_survives_no_memory(try_rewrite, path.text);
    check_holds(path, model);
    CHECK(count_entries(scratch_path("out").text) == 1);
    rf_model_destroy(model);
}

static void test_fingerprint_follows_values_and_not_order(void **state)
{
    rf_model *model = sample_model();
    uint32_t before = rf_checkpoint_fingerprint(model);
    CHECK_OK(
        rf_model_reorder(model, &(rf_strings){(char *[]){"mask"}, 1}, &err));
    CHECK(rf_checkpoint_fingerprint(model) == before);
    rf_tensor_v(rf_model_find(model, "conv.weight"))[7] += 1;
    CHECK(rf_checkpoint_fingerprint(model) != before);
    rf_model_destroy(model);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_survives_either_storage),
        cmocka_unit_test(test_order_roles_ties_terms_and_metadata_survive),
        cmocka_unit_test(test_saving_what_was_loaded_gives_the_same_bytes),
        cmocka_unit_test(test_terms_are_stored_as_four_named_parts),
        cmocka_unit_test(test_parts_that_disagree_are_refused),
        cmocka_unit_test(test_part_never_takes_another_tensors_name),
        cmocka_unit_test(test_foreign_file_keeps_its_ties_and_buffers),
        cmocka_unit_test(test_records_count_only_as_far_as_they_fit),
        cmocka_unit_test(test_newer_format_or_damaged_records_are_refused),
        cmocka_unit_test(test_damaged_file_gives_an_error_or_a_model),
        cmocka_unit_test(test_failed_write_leaves_the_old_file_or_the_new),
        cmocka_unit_test(test_running_out_of_memory_loses_nothing),
        cmocka_unit_test(test_fingerprint_follows_values_and_not_order),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
