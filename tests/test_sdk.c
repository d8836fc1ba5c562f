/* The SDK's failure paths that need no server. */
#include <stdio.h>

#include "client/link.h"
#include "client/stash.h"
#include "tests/support/check.h"
#include "tests/support/fault.h"

static rf_status decline(rf_report *out, const rf_task *task, void *context,
                         rf_error *why)
{
    return RF_EDECLINED;
}

static rf_status create_client(const char *folder)
{
    rf_client_options options = RF_CLIENT_OPTIONS_INIT;
    options.server = "http://localhost";
    options.token = "token";
    options.name = "device";
    options.scaling = "none";
    options.state_folder = folder;
    options.train = decline;
    rf_client *client = NULL;
    rf_status st = rf_client_create(&client, &options, &err);
    CHECK((st == RF_OK) == (client != NULL));
    rf_client_destroy(client);
    return st;
}

static void fail_each_step_of_creating(fault_kind kind, bool afresh)
{
    for (long nth = 1;; nth++) {
        char name[64];
        snprintf(name, sizeof name, "state-%d-%d-%ld", kind, afresh, nth);
        rf_path folder = scratch_path(name);
        if (!afresh)
            CHECK_OK(create_client(folder.text));
        fault_arm(kind, nth);
        rf_status st = create_client(folder.text);
        if (!fault_disarm()) {
            CHECK(st == RF_OK && nth > 1);
            break;
        }
        CHECK(st == (kind == FAULT_MEMORY ? RF_ENOMEM : RF_EIO));
        CHECK_OK(create_client(folder.text));
    }
}

static void test_a_failed_create_leaves_the_state_usable(void **state)
{
    fail_each_step_of_creating(FAULT_MEMORY, true);
    fail_each_step_of_creating(FAULT_MEMORY, false);
    fail_each_step_of_creating(FAULT_DISK, true);
}

static void test_a_torn_label_reads_as_none(void **state)
{
    rf_path folder = scratch_path("torn");
    CHECK_OK(rf_folder_create(folder.text, &err));
    rf_stash stash = RF_STASH_CLOSED, reopened = RF_STASH_CLOSED;
    CHECK_OK(rf_stash_open(&stash, folder.text, "update", &err));
    CHECK_OK(rf_stash_relabel(&stash, &(rf_stash_label){1, 100}, &err));
    fault_arm(FAULT_DISK, 1);
    CHECK(rf_stash_relabel(&stash, &(rf_stash_label){2, 200}, &err) == RF_EIO);
    CHECK(fault_disarm());

    CHECK_OK(rf_stash_open(&reopened, folder.text, "update", &err));
    CHECK(reopened.label.size == 0);
    rf_stash_close(&stash);
    rf_stash_close(&reopened);
}

static void test_the_back_off_doubles_up_to_its_cap(void **state)
{
    rf_link link = {.jitter = test_random("jitter")};
    const struct {
        unsigned failures;
        double most_s;
    } steps[] = {{1, 0.1}, {2, 0.2}, {9, 25.6}, {10, 30}, {UINT_MAX, 30}};
    for (size_t i = 0; i < RF_COUNT(steps); i++) {
        double pause_s = rf_link_backoff_s(&link, steps[i].failures);
        CHECK_NEAR(pause_s, 0.75 * steps[i].most_s, 0.25 * steps[i].most_s);
        CHECK(pause_s != rf_link_backoff_s(&link, steps[i].failures));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failed_create_leaves_the_state_usable),
        cmocka_unit_test(test_a_torn_label_reads_as_none),
        cmocka_unit_test(test_the_back_off_doubles_up_to_its_cap),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
