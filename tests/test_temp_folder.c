#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "formats/temp_folder.h"
#include "tests/support/files.h"

/* Returns a child that has made a folder, and then raised `number`. */
static pid_t child_ended_by(int number)
{
    pid_t child = fork();
    if (child == 0) {
        rf_temp_folder *folder;
        if (rf_temp_folder_create(&folder, &err) == RF_OK &&
            mkdirat(folder->fd, "inner", 0700) == 0)
            raise(number);
        _exit(1);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    return child;
}

static void test_only_a_dead_process_loses_its_folder(void **state)
{
    rf_path parent = scratch_path("tmp");
    CHECK_OK(rf_folder_create(parent.text, &err));
    setenv("TMPDIR", parent.text, 1);
    rf_temp_folder *own;
    CHECK_OK(rf_temp_folder_create(&own, &err));
    child_ended_by(SIGTERM);
    CHECK(count_entries(parent.text) == 1);

    pid_t killed = child_ended_by(SIGKILL);
    rf_temp_folder_sweep(getpid());
    CHECK(count_entries(parent.text) == 2);
    rf_temp_folder_sweep(killed);
    CHECK(count_entries(parent.text) == 1 && rf_path_exists(own->path.text));

    rf_temp_folder_destroy(own);
    CHECK(count_entries(parent.text) == 0);
    CHECK(signal(SIGTERM, SIG_DFL) == SIG_DFL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_dead_process_loses_its_folder),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
