#include <stdio.h>

#include "cli/help.h"
#include "core/memory.h"

static rf_status print_command(const command *c, rf_error *err)
{
    printf("\n## %s\n\n`refract %s %s [--flag value]...`\n\n", c->name, c->name,
           c->operands);
    help_wrap(c->details, 0);
    puts("\n```sh");
    for (const char *const *example = c->examples; *example; example++)
        printf("refract %s %s\n", c->name, *example);
    puts("```\n\n| Flag | Default | Meaning |\n|---|---|---|");
    for (const option *row = NULL; (row = option_next(row, c->id));) {
        const char *value = help_placeholder(row);
        char *meaning = help_explain(row, false);
        if (!meaning)
            return rf_fail_nomem(err);
        printf("| `--%s%s%s` | %s | %s |\n", row->name, value ? " " : "",
               value ? value : "", value && row->fallback ? row->fallback : "",
               meaning);
        free(meaning);
    }
    return RF_OK;
}

rf_status help_markdown(rf_error *err)
{
    puts("# Commands\n\n`make docs` writes this page from the program's own "
         "tables.\n");
    help_wrap(help_conventions, 0);
    puts("\n| Command | Use |\n|---|---|");
    for (const command *const *c = command_table; *c; c++)
        printf("| [`%s`](#%s) | %s |\n", (*c)->name, (*c)->name, (*c)->summary);
    for (const command *const *c = command_table; *c; c++)
        RF_TRY(print_command(*c, err));
    return RF_OK;
}
