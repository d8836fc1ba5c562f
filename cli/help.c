/* Help on the terminal, and the same as a page of the docs. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "core/memory.h"

enum { COLUMNS = 79, FLAG_COLUMNS = 24 };

static const char conventions[] =
    "Every flag is also a key of the run file, as in `per-round: 10`, and a "
    "flag wins. A command skips the keys of other commands, and relative paths "
    "start from the working folder. Results go to standard output and progress "
    "to standard error. The exit status is 0 when done, 2 for bad usage or "
    "input, and 1 for anything else.";

/* The cursor is at column `indent` already. */
static void print_wrapped(const char *text, int indent)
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

static void print_examples(const command *c, const char *indent)
{
    for (size_t i = 0; i < RF_COUNT(c->examples) && c->examples[i]; i++)
        printf("%srefract %s %s\n", indent, c->name, c->examples[i]);
}

/* What a flag does, with its choices; NULL without memory. */
static char *explain(const option *row, bool with_default)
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

static int print_flag(const option *row)
{
    if (option_is_switch(row))
        return printf("--%s", row->name);
    return printf("--%s %s", row->name, row->value ? row->value : "NAME");
}

static void print_flag_line(const option *row, const char *meaning)
{
    int used = printf("  ") + print_flag(row);
    printf("%*s", FLAG_COLUMNS - used, "");
    print_wrapped(meaning, FLAG_COLUMNS);
}

static void print_flag_row(const option *row, const char *meaning)
{
    printf("| `");
    print_flag(row);
    printf("` | %s | %s |\n",
           row->fallback && !option_is_switch(row) ? row->fallback : "",
           meaning);
}

static rf_status print_flags(const command *c, bool as_table, rf_error *err)
{
    for (const option *row = option_table; row->name; row++) {
        if (!(row->commands & c->id))
            continue;
        char *meaning = explain(row, !as_table);
        if (!meaning)
            return rf_fail_nomem(err);
        (as_table ? print_flag_row : print_flag_line)(row, meaning);
        free(meaning);
    }
    return RF_OK;
}

void help_overview(void)
{
    puts("Refract: federated learning by spectral sharding.\n\nUsage: refract "
         "COMMAND [RUN.yaml] [--flag value]...\n");
    for (const command *c = command_table; c->name; c++)
        printf("  %-10s%s\n", c->name, c->summary);
    putchar('\n');
    print_wrapped(conventions, 0);
    printf("\nTry:\n  refract simulate %s\n  refract COMMAND --help\n",
           command_table->examples[0]);
}

rf_status help_command(const command *c, rf_error *err)
{
    printf("refract %s: %s\n\nUsage: refract %s %s [--flag value]...\n\n",
           c->name, c->summary, c->name, c->operands);
    print_wrapped(c->details, 0);
    puts("\nExamples:");
    print_examples(c, "  ");
    puts("\nFlags, with [defaults]:");
    return print_flags(c, false, err);
}

rf_status help_markdown(rf_error *err)
{
    puts("# Commands\n\n`make docs` writes this page from the program's own "
         "tables.\n");
    print_wrapped(conventions, 0);
    puts("\n| Command | Use |\n|---|---|");
    for (const command *c = command_table; c->name; c++)
        printf("| [`%s`](#%s) | %s |\n", c->name, c->name, c->summary);
    for (const command *c = command_table; c->name; c++) {
        printf("\n## %s\n\n`refract %s %s [--flag value]...`\n\n", c->name,
               c->name, c->operands);
        print_wrapped(c->details, 0);
        puts("\n```sh");
        print_examples(c, "");
        puts("```\n\n| Flag | Default | Meaning |\n|---|---|---|");
        RF_TRY(print_flags(c, true, err));
    }
    return RF_OK;
}
