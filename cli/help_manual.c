/* Manual pages, in roff's man macros. */
#include <stdio.h>

#include "cli/help.h"
#include "core/memory.h"

/* Text that roff leaves as it is, even at the start of a line. */
static void print_text(const char *text)
{
    fputs("\\&", stdout);
    for (; *text; text++)
        if (*text == '-' || *text == '\\' || *text == '\'' || *text == '~')
            printf("\\%s", *text == '-'    ? "-"
                           : *text == '\\' ? "e"
                           : *text == '~'  ? "(ti"
                                           : "(aq");
        else if (*text != '`')
            putchar(*text);
}

static void print_line(const char *before, const char *text)
{
    fputs(before, stdout);
    print_text(text);
    putchar('\n');
}

static rf_status print_command(const command *c, const char *program,
                               rf_error *err)
{
    printf(".B %s%s\n%s [\\-\\-flag value]...\n", program, c->name,
           c->operands);
    print_line(".PP\n", c->details);
    for (const char *const *example = c->examples; *example; example++) {
        printf(".IP\n%s%s ", program, c->name);
        print_line("", *example);
    }
    for (const option *row = NULL; (row = option_next(row, c->id));) {
        const char *value = help_placeholder(row);
        char *meaning = help_explain(row, true);
        if (!meaning)
            return rf_fail_nomem(err);
        fputs(".TP\n\\fB\\-\\-", stdout);
        print_text(row->name);
        printf("\\fR \\fI%s\\fR\n", value ? value : "");
        print_line("", meaning);
        free(meaning);
    }
    return RF_OK;
}

rf_status help_manual(const command *alone, rf_error *err)
{
    printf(".TH %s%s 1 \"\" \"Refract " RF_VERSION "\"\n.ad l\n.nh\n.SH NAME\n",
           alone ? "refract\\-" : "refract", alone ? alone->name : "");
    if (alone) {
        printf("refract\\-%s \\- %s\n.SH SYNOPSIS\n", alone->name,
               alone->summary);
        RF_TRY(print_command(alone, "refract\\-", err));
    } else {
        puts("refract \\- federated learning by spectral sharding\n.SH "
             "SYNOPSIS\n"
             ".B refract\nCOMMAND [RUN.yaml] [\\-\\-flag value]...");
    }
    print_line(".SH CONVENTIONS\n", help_conventions);
    for (const command *const *c = command_table; !alone && *c; c++) {
        printf(".SH \"%s: %s\"\n", (*c)->name, (*c)->summary);
        RF_TRY(print_command(*c, "refract ", err));
    }
    puts(".SH SEE ALSO\nThe manual is in share/doc/refract, under the prefix "
         "of the installation.");
    return RF_OK;
}
