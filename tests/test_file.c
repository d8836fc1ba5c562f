#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/fault.h"
#include "tests/support/files.h"

static bool holds(const char *path, const char *text)
{
    file_bytes file = get_file(path);
    bool same = strcmp((const char *)file.bytes, text) == 0;
    free(file.bytes);
    return same;
}

static void test_paths_split_and_join(void **state)
{
    static const char *const cases[][3] = {
        {"a/b/c", "a/b", "c"}, {"c", ".", "c"}, {"/c", "/", "c"}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        assert_string_equal(rf_path_parent(cases[i][0]).text, cases[i][1]);
        assert_string_equal(rf_path_name(cases[i][0]), cases[i][2]);
    }
    rf_path path;
    CHECK_OK(rf_path_join(&path, "a/", "b", &err));
    CHECK_OK(rf_path_join(&path, path.text, "c", &err));
    CHECK_FAILS(rf_path_format(&path, &err, "%*s", PATH_MAX, "x"), RF_EINVAL,
                "too long");
    assert_string_equal(path.text, "a/b/c");
}

static void test_folders_are_created_with_their_parents(void **state)
{
    rf_path path = scratch_path("new/a//b/");
    CHECK_OK(rf_folder_create(path.text, &err));
    CHECK(rf_path_is_folder(path.text));
    CHECK_OK(rf_folder_create(path.text, &err));

    put_text("new/file", "");
    CHECK_FAILS(rf_folder_create(scratch_path("new/file/c").text, &err),
                RF_EINVAL, "new/file: Not a directory");
    CHECK_FAILS(rf_folder_create("", &err), RF_EINVAL, "empty");
}

static void test_listing_is_sorted_and_omits_hidden_names(void **state)
{
    put_text("list/b", "");
    put_text("list/.hidden", "");
    put_text("list/a/inner", "");
    put_text("list/C", "");
    rf_strings names = {0};
    CHECK_OK(rf_folder_list(&names, scratch_path("list").text, &err));
    CHECK(names.count == 3);
    assert_string_equal(names.items[0], "C");
    assert_string_equal(names.items[1], "a");
    assert_string_equal(names.items[2], "b");
    rf_strings_clear(&names);
    CHECK_FAILS(rf_folder_list(&names, scratch_path("absent").text, &err),
                RF_EINVAL, "absent: No such file");
}

static void test_draft_is_unseen_until_it_is_closed(void **state)
{
    rf_path path = put_text("unseen/file", "old");
    rf_draft draft;
    CHECK_OK(rf_draft_open(&draft, path.text, &err));
    CHECK_OK(rf_draft_write(&draft, LITERAL("new"), &err));
    CHECK(holds(path.text, "old"));
    CHECK_OK(rf_draft_close(&draft, RF_OK, &err));
    CHECK(holds(path.text, "new"));

    CHECK_OK(rf_draft_open(&draft, path.text, &err));
    CHECK(rf_draft_close(&draft, RF_ECANCELLED, &err) == RF_ECANCELLED);
    CHECK(holds(path.text, "new"));
    CHECK(count_entries(scratch_path("unseen").text) == 1);
}

static void
test_file_is_synced_before_its_rename_and_the_folder_after(void **state)
{
    /* The write, the file's sync, the rename and the folder's sync. */
    static const char *const left[] = {"old", "old", "old", "new"};
    for (size_t i = 0; i < RF_COUNT(left); i++) {
        rf_path path = put_text("full/file", "old");
        fault_arm(FAULT_DISK, (long)i + 1);
        rf_status st = rf_file_replace(path.text, "new", &err);
        CHECK(fault_disarm());
        CHECK_FAILS(st, RF_EIO, "free some space");
        CHECK(holds(path.text, left[i]));
        CHECK(count_entries(scratch_path("full").text) == 1);
    }
}

static void test_private_file_stays_private(void **state)
{
    rf_path path = put_text("private", "old");
    CHECK(chmod(path.text, 0600) == 0);
    CHECK_OK(rf_file_replace(path.text, "new", &err));
    struct stat info;
    CHECK(stat(path.text, &info) == 0 && (info.st_mode & 0777) == 0600);
}

static void test_only_regular_files_are_replaced(void **state)
{
    rf_path pipe = scratch_path("pipe");
    CHECK(mkfifo(pipe.text, 0600) == 0);
    CHECK_FAILS(rf_file_replace(pipe.text, "", &err), RF_EINVAL,
                "not a regular file");
    CHECK_FAILS(rf_file_replace(scratch_path("nowhere/file").text, "", &err),
                RF_EINVAL, "nowhere/file: No such file");
}

static void test_longest_name_can_be_written(void **state)
{
    char name[NAME_MAX + 1] = {0};
    rf_path path = scratch_path(memset(name, 'n', NAME_MAX));
    CHECK_OK(rf_file_replace(path.text, "text", &err));
    CHECK(holds(path.text, "text"));
}

static void test_sweep_removes_only_that_files_drafts(void **state)
{
    rf_path path = put_text("sweep/model", "kept");
    rf_draft own, other;
    CHECK_OK(rf_draft_open(&own, path.text, &err));
    CHECK_OK(rf_draft_open(&other, scratch_path("sweep/model2").text, &err));
    close(own.fd);
    rf_draft_sweep(path.text);
    CHECK(!rf_path_exists(own.hidden.text) && holds(path.text, "kept"));
    CHECK_OK(rf_draft_close(&other, RF_OK, &err));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_paths_split_and_join),
        cmocka_unit_test(test_folders_are_created_with_their_parents),
        cmocka_unit_test(test_listing_is_sorted_and_omits_hidden_names),
        cmocka_unit_test(test_draft_is_unseen_until_it_is_closed),
        cmocka_unit_test(
            test_file_is_synced_before_its_rename_and_the_folder_after),
        cmocka_unit_test(test_private_file_stays_private),
        cmocka_unit_test(test_only_regular_files_are_replaced),
        cmocka_unit_test(test_longest_name_can_be_written),
        cmocka_unit_test(test_sweep_removes_only_that_files_drafts),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
