/* Help on the terminal. */
#include "cli/help.h"

#include <assert.h>
#include <stdio.h>

#include "core/memory.h"

enum { COLUMNS = 79, FLAG_COLUMNS = 24 };

const char help_conventions[] =
    "Every flag is also a key of the run file, as in `per-round: 10`, and a "
    "flag wins. A command skips the keys of other commands, and relative paths "
    "start from the working folder. Results go to standard output and progress "
    "to standard error. The exit status is 0 when done, 2 for bad usage or "
    "input, and 1 for anything else.";

void help_wrap(const char *text, int indent)
{
    for (int column = indent; *text;) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > COLUMNS)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

char *help_explain(const option *row, bool with_default)
{
    rf_text text = {0};
    rf_text_append(&text, "%s", row->help);
    for (size_t i = 0; row->choices && row->choices[i]; i++)
        rf_text_append(&text, "%s%s",
                       i == 0                ? ": "
                       : row->choices[i + 1] ? ", "
                                             : " or ",
                       row->choices[i]);
    if (row->traits & REQUIRED)
        rf_text_append(&text, " (required)");
    else if (with_default && row->fallback && !option_is_switch(row))
        rf_text_append(&text, " [%s]", row->fallback);
    return rf_text_finish(&text);
}

const char *help_placeholder(const option *row)
{
    return row->choices && !row->value ? "NAME" : row->value;
}

void help_overview(const command *const *commands)
{
    assert(commands[0]);
    puts("Refract: federated learning by spectral sharding.\n\nUsage: refract "
         "COMMAND [RUN.yaml] [--flag value]...\n");
    for (const command *const *c = commands; *c; c++)
        printf("  %-10s%s\n", (*c)->name, (*c)->summary);
    putchar('\n');
    help_wrap(help_conventions, 0);
    printf("\nTry:\n  refract %s %s\n  refract COMMAND --help\n",
           commands[0]->name, commands[0]->examples[0]);
}

rf_status help_command(const command *c, char joint, rf_error *err)
{
    printf("refract%c%s: %s\n\n", joint, c->name, c->summary);
    printf("Usage: refract%c%s %s [--flag value]...\n\n", joint, c->name,
           c->operands);
    help_wrap(c->details, 0);
    puts("\nExamples:");
    for (const char *const *example = c->examples; *example; example++)
        printf("  refract%c%s %s\n", joint, c->name, *example);
    puts("\nFlags, with [defaults]:");
    for (const option *row = NULL; (row = option_next(row, c->id));) {
        const char *value = help_placeholder(row);
        char *meaning = help_explain(row, true);
        if (!meaning)
            return rf_fail_nomem(err);
        int used = printf("  --%s %s", row->name, value ? value : "");
        printf("%*s", FLAG_COLUMNS - used, "");
        help_wrap(meaning, FLAG_COLUMNS);
        free(meaning);
    }
    return RF_OK;
}
