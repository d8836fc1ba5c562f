/* The planner's figures, beside what training really takes. */
#include "client/capacity.h"
#include "tests/support/networks.h"

#define BOOKKEEPING ((size_t)1 << 17) /* a program's steps and lifetimes */

static toy small_resnet(void)
{
    return toy_builtin("resnet18", 0.25, (rf_extent){3, 16, 16}, 8);
}

static rf_status choose(rf_fit *out, const toy *t, rf_outline outline,
                        uint64_t budget)
{
    outline.model = t->model;
    return rf_capacity_choose(out, &outline, &t->network.graph,
                              (rf_allowance){budget}, &err);
}

static uint64_t least_for(const toy *t, rf_keep keep)
{
    rf_fit fit;
    CHECK_OK(choose(&fit, t, (rf_outline){NULL, {keep}, 1, 1}, INT64_MAX));
    return fit.peak;
}

static void test_a_trainer_allocates_what_its_footprint_says(void **state)
{
    toy t = small_resnet();
    rf_model *shard = toy_shard(&t, 200);
    for (size_t micro_batch = 1; micro_batch <= 8; micro_batch *= 2) {
        rf_footprint f;
        CHECK_OK(rf_footprint_of_training(&f, &t.network.graph, shard,
                                          micro_batch, &err));
        rf_recipe recipe = {
            .epochs = 1, .batch = 8, .micro_batch = micro_batch, .rate = 0.1};
        rf_trainer *trainer;
        size_t before = bytes_allocated();
        CHECK_OK(rf_trainer_create(&trainer, &t.network, shard, &recipe, NULL,
                                   &err));
        size_t taken = bytes_allocated() - before,
               planned = f.weights + f.gradient + f.arena;
        CHECK(planned <= taken && taken < planned + BOOKKEEPING);
        CHECK(f.live <= f.arena && f.arena < f.live + f.live / 4);
        rf_trainer_destroy(trainer);
    }
    rf_model_destroy(shard);
    toy_destroy(&t);
}

static void test_the_chosen_class_fits_and_the_next_does_not(void **state)
{
    toy t = small_resnet();
    rf_outline outline = {NULL, {50, 100, 200, 400}, 4, 8};
    rf_random random = test_random("budgets");
    uint64_t least = least_for(&t, 50), most = least_for(&t, 400);
    for (int trial = 0; trial < 50; trial++) {
        uint64_t budget = least + rf_random_below(&random, most);
        rf_fit fit, twice;
        CHECK_OK(choose(&fit, &t, outline, budget));
        CHECK(fit.peak <= budget);
        CHECK(fit.keep == 400 || least_for(&t, 2 * fit.keep) > budget);
        CHECK_OK(choose(&twice, &t,
                        (rf_outline){NULL, {fit.keep}, 1, 2 * fit.micro_batch},
                        INT64_MAX));
        CHECK(fit.micro_batch == 8 || twice.peak > budget);
    }
    rf_fit fit;
    CHECK_OK(choose(&fit, &t, outline, least));
    CHECK_FAILS(choose(&fit, &t, outline, least - 1), RF_EINVAL,
                rf_size_describe(least).text);
    toy_destroy(&t);
}

/* The device cannot know which layers the spectrum will favour. */
static void test_any_spread_of_a_spectral_budget_is_allowed_for(void **state)
{
    toy t = small_resnet();
    rf_fit uniform, spectral;
    CHECK_OK(choose(&uniform, &t, (rf_outline){NULL, {100}, 1, 4}, INT64_MAX));
    CHECK_OK(choose(&spectral, &t,
                    (rf_outline){NULL, {100}, 1, 4, .spectral = true},
                    INT64_MAX));
    CHECK(spectral.parts.shard == uniform.parts.shard);
    CHECK(spectral.parts.arena > uniform.parts.arena);
    toy_destroy(&t);
}

static void test_running_out_of_memory_is_reported(void **state)
{
    toy t = toy_builtin("mlp", 0.1, (rf_extent){1, 8, 8}, 1);
    rf_fit fit;
    rf_outline outline = {NULL, {100, 400}, 2, .spectral = true};
    for (long nth = 1; STARVES(nth, choose(&fit, &t, outline, INT64_MAX));)
        nth++;
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_trainer_allocates_what_its_footprint_says),
        cmocka_unit_test(test_the_chosen_class_fits_and_the_next_does_not),
        cmocka_unit_test(test_any_spread_of_a_spectral_budget_is_allowed_for),
        cmocka_unit_test(test_running_out_of_memory_is_reported),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
