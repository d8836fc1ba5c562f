/* A run's folder, when writes fail and processes die. */

#include <math.h>

#include "formats/checkpoint.h"
#include "server/archive.h"
#include "server/store.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

static rf_store *open_store(const char *name)
{
    rf_store *store;
    CHECK_OK(rf_store_open(&store, scratch_path(name).text, &err));
    return store;
}

/* The model of a round holds that round's number. */
static rf_model *model_of(uint64_t round)
{
    rf_model *model = empty_model();
    *(float *)add_whole_tensor(model, "w", RF_ROLE_DENSE, RF_F32, SHAPE(9))
         ->data = (float)round;
    return model;
}

static rf_status commit(rf_store *store, uint64_t round)
{
    rf_model *model = model_of(round);
    rf_status st =
        rf_store_commit(store, model, &(rf_metrics){.round = round}, &err);
    rf_model_destroy(model);
    return st;
}

static rf_store *store_after(const char *name, uint64_t rounds)
{
    rf_store *store = open_store(name);
    for (uint64_t round = 0; round <= rounds; round++)
        CHECK_OK(commit(store, round));
    return store;
}

static file_bytes read_log(const char *name)
{
    rf_path path;
    CHECK_OK(
        rf_path_join(&path, scratch_path(name).text, RF_METRICS_FILE, &err));
    return get_file(path.text);
}

/* Loads the run, checks that model and log agree, and returns their round. */
static uint64_t reopen(const char *name)
{
    rf_store *store = open_store(name);
    rf_model *model;
    uint64_t round, lines = 0;
    CHECK_OK(rf_store_load(&model, &round, store, &err));
    CHECK(model && rf_model_fetch(model, &err) == RF_OK);
    CHECK(*(float *)model->tensors[0].data == (float)round);
    file_bytes log = read_log(name);
    for (size_t i = 0; i < log.length; i++)
        lines += log.bytes[i] == '\n';
    CHECK(lines == round && log.bytes[log.length - 1] == '\n');
    CHECK(count_entries(scratch_path(name).text) == 2);
    free(log.bytes);
    rf_model_destroy(model);
    rf_store_close(store);
    return round;
}

static void test_a_full_disk_at_any_write_costs_no_earlier_round(void **state)
{
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        rf_decimal name = rf_decimal_of((double)nth);
        rf_store *store = store_after(name.text, 2);
        fault_arm(FAULT_DISK, nth);
        rf_status st = commit(store, 3);
        struck = fault_disarm();
        rf_store_close(store);
        if (struck)
            CHECK_FAILS(st, RF_EIO, "No space left on device");
        uint64_t round = reopen(name.text);
        CHECK(struck ? round == 2 || round == 3
                     : st == RF_OK && round == 3 && nth > 5);
    }
}

/* The log of round 3, cut anywhere, beside the model of round 2. */
static void test_a_commit_that_died_leaves_no_trace(void **state)
{
    rf_store_close(store_after("whole", 3));
    rf_store_close(store_after("died", 2));
    file_bytes three = read_log("whole"), two = read_log("died");
    for (size_t length = two.length; length <= three.length; length++) {
        put_file("died/" RF_METRICS_FILE, three.bytes, length);
        CHECK(reopen("died") == 2);
    }
    free(three.bytes);
    free(two.bytes);
}

static void test_a_log_far_ahead_of_its_model_is_not_cut(void **state)
{
    rf_store *store = store_after("ahead", 4);
    CHECK_OK(commit(store, 0));
    file_bytes before = read_log("ahead");
    rf_model *model;
    uint64_t round;
    CHECK_FAILS(rf_store_load(&model, &round, store, &err), RF_EINVAL,
                "goes on past round 0");
    file_bytes after = read_log("ahead");
    assert_string_equal(after.bytes, before.bytes);
    free(before.bytes);
    free(after.bytes);
    rf_store_close(store);
}

static void test_a_folder_takes_one_writer_at_a_time(void **state)
{
    rf_store *first = open_store("locked"), *second;
    CHECK(rf_store_is_in_use(scratch_path("locked").text));
    CHECK(!rf_store_holds_run(scratch_path("locked").text));
    CHECK_FAILS(rf_store_open(&second, scratch_path("locked").text, &err),
                RF_EINVAL, "another process");
    CHECK_OK(rf_store_write_options(first, "format: 1\n", &err));
    CHECK(rf_store_holds_run(scratch_path("locked").text));
    rf_store_close(first);
    CHECK(!rf_store_is_in_use(scratch_path("locked").text));
    rf_store_close(open_store("locked"));
}

/* Rounds 2, 4 and 6 are scored. */
static const double losses[] = {[2] = 0.5, [4] = 0.7, [6] = 0.4};

static const rf_settings every_second = {.rounds = 9, .eval_every = 2};
static const rf_criterion by_loss = {RF_VALIDATION_SET, "loss", .lowest = true};

/* The test set would choose the other way round. */
static rf_status commit_and_archive(rf_store *store, rf_archive *archive,
                                    uint64_t round, double loss)
{
    rf_model *model = model_of(round);
    bool scored = rf_settings_scores(archive->settings, round);
    rf_metrics metrics = {.round = round,
                          .validation = {loss, NAN, scored},
                          .test = {1 - loss, NAN, scored}};
    json_t *record = rf_metrics_json(&metrics);
    rf_status st = rf_store_commit(store, model, &metrics, &err);
    if (st == RF_OK)
        st = rf_archive_add(archive, record, &err);
    json_decref(record);
    rf_model_destroy(model);
    return st;
}

static uint64_t round_in(const char *folder, const char *file)
{
    rf_path path;
    rf_model *model;
    CHECK_OK(rf_path_join(&path, folder, file, &err));
    CHECK_OK(rf_checkpoint_read(&model, path.text, &err));
    uint64_t round = (uint64_t) * (float *)model->tensors[0].data;
    rf_model_destroy(model);
    return round;
}

static void check_archive_after_restart(rf_store *store, rf_archive archive)
{
    rf_model *model;
    uint64_t round;
    CHECK_OK(rf_store_load(&model, &round, store, &err));
    CHECK_OK(rf_archive_open(&archive, round, &err));
    rf_model_destroy(model);
    uint64_t best = round == 6 ? 6 : 2;
    CHECK((round == 5 || round == 6) && archive.highlights.best == best &&
          (!archive.recent || archive.highlights.evaluated == round / 2 * 2));
    CHECK(round_in(archive.folder, RF_BEST_FILE) == best);
    for (uint64_t kept = 1; kept <= 6; kept++) {
        rf_path path;
        CHECK_OK(rf_archive_path(&path, &archive, kept, &err));
        CHECK(rf_path_exists(path.text) ==
              (archive.recent &&
               (kept == best || kept == round || kept == round - 1)));
    }
}

static void fail_each_write_of_a_round(size_t recent)
{
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        rf_decimal name = rf_decimal_of((double)-nth - (double)recent / 10);
        rf_path folder = scratch_path(name.text);
        rf_store *store = store_after(name.text, 0);
        rf_archive archive = {folder.text, &every_second, &by_loss, recent};
        CHECK_OK(rf_archive_open(&archive, 0, &err));
        for (uint64_t round = 1; round <= 5; round++)
            CHECK_OK(commit_and_archive(store, &archive, round, losses[round]));
        fault_arm(FAULT_DISK, nth);
        rf_status st = commit_and_archive(store, &archive, 6, losses[6]);
        struck = fault_disarm();
        CHECK(struck == (st != RF_OK));
        CHECK(round_in(folder.text, RF_BEST_FILE) == 2 ||
              round_in(folder.text, RF_MODEL_FILE) == 6);
        check_archive_after_restart(store, archive);
        rf_store_close(store);
    }
}

static void
test_the_best_and_the_last_models_outlive_a_failure_at_any_write(void **state)
{
    fail_each_write_of_a_round(2);
    fail_each_write_of_a_round(0);
}

/* Round 5 differs from round 3 only in digits that the log does not keep. */
static void test_a_tie_is_best_but_no_better_across_restarts(void **state)
{
    static const struct {
        double loss;
        uint64_t best;
        size_t stale;
    } rounds[] = {{NAN, 1, 0},        {70, 2, 0},  {40, 3, 0}, {55, 3, 1},
                  {40 + 1e-12, 5, 2}, {NAN, 5, 3}, {39, 7, 0}};
    rf_path folder = scratch_path("ties");
    rf_store *store = store_after("ties", 0);
    rf_archive archive = {folder.text, &(rf_settings){.eval_every = 1},
                          &by_loss};
    CHECK_OK(rf_archive_open(&archive, 0, &err));
    for (size_t i = 0; i < RF_COUNT(rounds); i++) {
        CHECK_OK(commit_and_archive(store, &archive, i + 1, rounds[i].loss));
        rf_archive restarted = archive;
        CHECK_OK(rf_archive_open(&restarted, i + 1, &err));
        CHECK(round_in(folder.text, RF_BEST_FILE) == rounds[i].best);
        CHECK(archive.highlights.best == rounds[i].best &&
              restarted.highlights.best == rounds[i].best);
        CHECK(archive.highlights.choice.stale == rounds[i].stale &&
              restarted.highlights.choice.stale == rounds[i].stale);
    }
    rf_store_close(store);
}

static void
test_a_best_model_that_is_lost_gives_way_to_one_that_is_kept(void **state)
{
    rf_path folder = scratch_path("lost");
    rf_store *store = store_after("lost", 0);
    rf_archive archive = {folder.text, &every_second, &by_loss};
    CHECK_OK(rf_archive_open(&archive, 0, &err));
    for (uint64_t round = 1; round <= 4; round++)
        CHECK_OK(commit_and_archive(store, &archive, round, losses[round]));
    put_file("lost/" RF_BEST_FILE, "torn", 4);
    CHECK_OK(rf_archive_open(&archive, 4, &err));
    CHECK(round_in(folder.text, RF_BEST_FILE) == 4 &&
          archive.highlights.choice.stale == 1);
    rf_store_close(store);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_disk_at_any_write_costs_no_earlier_round),
        cmocka_unit_test(test_a_commit_that_died_leaves_no_trace),
        cmocka_unit_test(test_a_log_far_ahead_of_its_model_is_not_cut),
        cmocka_unit_test(test_a_folder_takes_one_writer_at_a_time),
        cmocka_unit_test(
            test_the_best_and_the_last_models_outlive_a_failure_at_any_write),
        cmocka_unit_test(test_a_tie_is_best_but_no_better_across_restarts),
        cmocka_unit_test(
            test_a_best_model_that_is_lost_gives_way_to_one_that_is_kept),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
