/* refract-client: `refract client` as a program of its own, for small devices.
 */
#include <stdio.h>

#include "cli/console.h"
#include "cli/help.h"
#include "core/memory.h"

static rf_status perform(workbench *w, int argc, char **argv, rf_error *err)
{
    for (int i = 0; i < argc; i++)
        if (asks_for_help(argv[i]))
            return help_command(&client_command, '-', err);
    if (argc > 0 && strcmp(argv[0], "--version") == 0) {
        puts("refract-client " RF_VERSION);
        return RF_OK;
    }
    bool named = argc > 0 && strcmp(argv[0], client_command.name) == 0;
    RF_TRY(options_read(&w->options, CLIENT, argc - named, argv + named, err));
    RF_TRY(options_check_required(&w->options, err));
    size_t threads = w->options.crew.threads;
    RF_TRY(rf_pool_create(
        &w->pool,
        threads ? threads : rf_min(rf_usable_processors(), RF_MAX_THREADS),
        err));
    return client_command.run(w, err);
}

int main(int argc, char **argv)
{
    process_begin();
    workbench w = {0};
    rf_error err;
    rf_status st = process_flush(perform(&w, argc - 1, argv + 1, &err), &err);
    if (st != RF_OK)
        console_error(&err);
    workbench_clear_data(&w);
    rf_pool_destroy(w.pool);
    options_clear(&w.options);
    return process_exit_status(st);
}
