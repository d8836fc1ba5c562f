#include "cli/options.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "cli/run_file.h"
#include "core/memory.h"

const option *option_next(const option *row, unsigned commands)
{
    for (row = row ? row + 1 : option_table; row->name; row++)
        if (row->commands & commands)
            return row;
    return NULL;
}

const option *option_find(const char *name, unsigned commands)
{
    const option *row = option_next(NULL, commands);
    while (row && strcmp(row->name, name) != 0)
        row = option_next(row, commands);
    return row;
}

const char *option_nearest(const char *name, unsigned commands)
{
    const char *names[MAX_OPTIONS] = {0};
    size_t count = 0;
    for (const option *row = NULL; (row = option_next(row, commands));)
        names[count++] = row->name;
    return rf_word_nearest(names, name);
}

static size_t place_of(const options *o, const char *name)
{
    const option *row = option_find(name, o->command);
    assert(row);
    return (size_t)(row - option_table);
}

origin options_origin(const options *o, const char *name)
{
    return o->origins[place_of(o, name)];
}

const char *options_text(const options *o, const char *name)
{
    return o->texts[place_of(o, name)];
}

bool options_is_auto(const options *o, const char *name)
{
    return strcmp(options_text(o, name), "auto") == 0;
}

rf_status options_offer(options *o, const option *row, const char *text,
                        origin from, rf_error *err)
{
    size_t place = (size_t)(row - option_table);
    if (from < o->origins[place])
        return RF_OK;
    if (!text[0])
        return rf_fail(err, RF_EINVAL, "the value is empty");
    bool adds = (row->traits & IS_LIST) && from == FROM_FLAG &&
                o->origins[place] == FROM_FLAG;
    char *copy =
        adds ? rf_format("%s,%s", o->texts[place], text) : rf_strdup(text);
    rf_status st = copy ? row->parse((char *)o + row->offset, row, copy, err)
                        : rf_fail_nomem(err);
    if (st != RF_OK) {
        free(copy);
        return st;
    }
    free(o->texts[place]);
    o->texts[place] = copy;
    o->origins[place] = from;
    return RF_OK;
}

rf_status options_resolve(options *o, const char *name, const char *text,
                          rf_error *err)
{
    size_t place = place_of(o, name);
    origin from = o->origins[place];
    return options_offer(o, &option_table[place], text,
                         from == UNSET ? BY_DEFAULT : from, err);
}

rf_status options_settle(options *o, const char *name, const char *text,
                         rf_error *err)
{
    return options_is_auto(o, name) ? options_resolve(o, name, text, err)
                                    : RF_OK;
}

static rf_status refuse_flag(const options *o, const char *flag,
                             const char *name, rf_error *err)
{
    if (flag[1] == '-' && option_find(name, ~0U))
        return rf_fail(
            err, RF_EINVAL,
            "--%s belongs to another command; --help lists this one's flags",
            name);
    return rf_fail(err, RF_EINVAL, "unknown flag '%.*s'; did you mean --%s?",
                   (int)strcspn(flag, "="), flag,
                   option_nearest(name, o->command == SWEEP ? SWEEP | SIMULATE
                                                            : o->command));
}

/* Reads --name, --name VALUE or --name=VALUE, and moves `*at` to its end. */
static rf_status read_flag(options *o, int *at, int argc, char **argv,
                           rf_error *err)
{
    const char *flag = argv[*at], *start = flag + strspn(flag, "-"),
               *equals = strchr(flag, '=');
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    const option *row =
        start == flag + 2 ? option_find(name, o->command) : NULL;
    bool for_runs = !row && start == flag + 2 && o->command == SWEEP;
    if (for_runs)
        row = option_find(name, SIMULATE);
    if (!row)
        return refuse_flag(o, flag, name, err);

    const char *text = "true";
    if (equals)
        text = equals + 1;
    else if (!option_is_switch(row) &&
             (*at + 1 == argc || strncmp(argv[*at + 1], "--", 2) == 0))
        return rf_fail(err, RF_EINVAL, "--%s needs a value", name);
    else if (!option_is_switch(row))
        text = argv[++*at];
    if (for_runs) {
        RF_TRY(rf_strings_add(&o->varied, name, err));
        return rf_strings_add(&o->varied, text, err);
    }
    rf_status st = options_offer(o, row, text, FROM_FLAG, err);
    return st == RF_OK ? st : rf_fail_in(err, st, "--%s", name);
}

static bool takes_checkpoint(const options *o)
{
    return !(o->command &
             (TRAINING | SWEEP | CLIENT | DOCTOR | DATA | PLAN | REPORT));
}

/* Data, and the index of a sharded checkpoint, may be JSON too. */
static bool names_run_file(const options *o, const char *word)
{
    if (rf_text_ends_with(word, ".json"))
        return !(o->command & (DATA | PREDICT)) &&
               !rf_text_ends_with(word, ".index.json");
    return rf_text_ends_with(word, ".yaml") || rf_text_ends_with(word, ".yml");
}

static rf_status read_operand(options *o, const char *word, rf_error *err)
{
    bool is_run_file = names_run_file(o, word);
    if (o->command == REPORT ||
        (o->command == PREDICT && o->checkpoint && !is_run_file))
        return rf_strings_add(&o->inputs, word, err);
    if (o->command == DATA && !o->data && !is_run_file)
        return options_offer(o, option_find("data", DATA), word, FROM_FLAG,
                             err);
    const char **place =
        takes_checkpoint(o) && !is_run_file ? &o->checkpoint : &o->run_file;
    if (o->command == DATA && !is_run_file)
        place = &o->data;
    if (*place)
        return rf_fail(err, RF_EINVAL,
                       "unexpected argument '%s' after '%s'; a flag takes one "
                       "value, and a glob needs quotes",
                       word, *place);
    *place = word;
    return RF_OK;
}

rf_status options_read(options *o, unsigned command, int argc, char **argv,
                       rf_error *err)
{
    o->command = command;
    for (const option *row = NULL; (row = option_next(row, command));)
        if (row->fallback)
            RF_TRY(options_offer(o, row, row->fallback, BY_DEFAULT, err));

    bool flags_ended = false;
    for (int at = 0; at < argc; at++)
        if (flags_ended || argv[at][0] != '-')
            RF_TRY(read_operand(o, argv[at], err));
        else if (strcmp(argv[at], "--") == 0)
            flags_ended = true;
        else
            RF_TRY(read_flag(o, &at, argc, argv, err));

    if (takes_checkpoint(o) && !o->checkpoint && !o->onnx)
        return rf_fail(
            err, RF_EINVAL, "%s",
            command & OPERATING
                ? "no RUN given; name the folder of a served run"
                : "no MODEL given; name a safetensors file or a run's folder");
    return o->run_file ? run_file_read(o, o->run_file, FROM_FILE, err) : RF_OK;
}

rf_status options_check_required(const options *o, rf_error *err)
{
    for (const option *row = NULL; (row = option_next(row, o->command));)
        if ((row->traits & REQUIRED) && !o->texts[row - option_table])
            return rf_fail(err, RF_EINVAL, "--%s %s is needed (%s)", row->name,
                           row->value, row->help);
    return RF_OK;
}

void options_clear(options *o)
{
    for (size_t i = 0; i < MAX_OPTIONS; i++)
        free(o->texts[i]);
    rf_strings_clear(&o->inputs);
    rf_strings_clear(&o->varied);
    *o = (options){0};
}
