#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "cli/console.h"
#include "cli/help.h"
#include "cli/process.h"
#include "core/memory.h"

static rf_status find_command(const command **out, const char *name,
                              rf_error *err)
{
    const char *names[sizeof(unsigned) * CHAR_BIT + 1] = {0};
    for (size_t i = 0; command_table[i]; i++)
        names[i] = command_table[i]->name;
    int index = rf_word_index(names, name);
    if (index < 0)
        return rf_fail(
            err, RF_EINVAL,
            "unknown command '%s'; the nearest is '%s', and --help lists them",
            name, rf_word_nearest(names, name));
    *out = command_table[index];
    return RF_OK;
}

/* `words` are those after "help", and end with NULL. */
static rf_status help(char **words, rf_error *err)
{
    const char *topic = words[0];
    if (!topic || asks_for_help(topic)) {
        help_overview(command_table);
        return RF_OK;
    }
    if (strcmp(topic, "--markdown") == 0)
        return help_markdown(err);
    if (strcmp(topic, "--completion") == 0)
        return help_completion(words[1], err);
    bool manual = strcmp(topic, "--man") == 0;
    const command *c = NULL;
    if (words[manual])
        RF_TRY(find_command(&c, words[manual], err));
    return manual ? help_manual(c, err) : help_command(c, ' ', err);
}

static rf_status join(workbench *w, const command *c, char **argv,
                      rf_error *err)
{
    if (!(c->id & (TRAINING | CERTIFY)))
        return workbench_join(w, NULL, false, err);
    rf_text text = {0};
    while (*++argv)
        rf_text_append(&text, "%s\n", *argv);
    char *purpose = rf_text_finish(&text);
    rf_status st = purpose ? workbench_join(w, purpose, c->id == CERTIFY, err)
                           : rf_fail_nomem(err);
    free(purpose);
    return st;
}

static rf_status perform(workbench *w, const command *c, int argc, char **argv,
                         rf_error *err)
{
    RF_TRY(options_read(&w->options, c->id, argc - 2, argv + 2, err));
    if (!w->options.resume) /* or the run itself may supply them */
        RF_TRY(options_check_required(&w->options, err));
    RF_TRY(workbench_start(w, err));
    RF_TRY(c->run(w, err));
    return workbench_collect_faults(&(rf_fault_counts){0}, w, err);
}

static void stay_silent(rf_log_level level, const char *line, void *context)
{
}

static rf_status dispatch(workbench *w, int argc, char **argv, rf_error *err)
{
    if (argc < 2) {
        help_overview(command_table);
        return rf_fail(err, RF_EINVAL, "no command given");
    }
    if (strcmp(argv[1], "help") == 0 || asks_for_help(argv[1]))
        return help(argv + 2, err);
    if (strcmp(argv[1], "--version") == 0) {
        puts("refract " RF_VERSION);
        return RF_OK;
    }

    const command *c;
    RF_TRY(find_command(&c, argv[1], err));
    for (int i = 2; i < argc; i++)
        if (asks_for_help(argv[i]))
            return help_command(c, ' ', err);
    rf_openblas_restart(argv);
    /* Left to itself glibc raises this, and then holds on to a round's arrays.
     */
    if (c->id & SERVING)
        mallopt(M_MMAP_THRESHOLD, 128 * 1024);
    RF_TRY(join(w, c, argv, err));
    if (!rf_crew_leads(w->crew)) {
        catch_interruptions(NULL);
        return rf_crew_follow(w->crew, err);
    }
    if (!w->peers)
        return perform(w, c, argc, argv, err);

    bool leads = rf_crew_leads(w->peers);
    if (!leads)
        console_divert(stay_silent);
    const rf_collectives *ranks = rf_crew_ranks(w->peers);
    RF_TRY(ranks->settle(ranks, perform(w, c, argc, argv, err), err));
    return leads ? RF_OK : rf_crew_follow(w->peers, err);
}

int main(int argc, char **argv)
{
    process_begin();
    workbench w = {0};
    rf_error err;
    rf_status st = process_flush(dispatch(&w, argc, argv, &err), &err);

    /* The leader speaks for a job, and does so before the others may exit. */
    const rf_crew *job = w.peers ? w.peers : w.crew;
    if (st != RF_OK && (!job || rf_crew_leads(job) || st == RF_ENETWORK))
        console_error(&err);
    workbench_clear(&w);
    return process_exit_status(st);
}
