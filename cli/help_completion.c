/* Completions for refract and refract-client. Each shell gets the commands,
 * their flags and the flags' choices, and completes files wherever one may
 * stand. */
#include <stdio.h>

#include "cli/help.h"

/* A sweep takes the flags of its runs too. */
static const option *next_flag(const option *row, const command *c)
{
    do
        row = option_next(row, c->id == SWEEP ? SWEEP | SIMULATE : c->id);
    while (row && !(row->commands & c->id) && option_find(row->name, c->id));
    return row;
}

static bool takes_path(const option *row)
{
    static const char *const kinds[] = {"PATH", "FILE", "FOLDER", NULL};
    return (row->value && rf_word_index(kinds, row->value) >= 0) ||
           strcmp(row->name, "model") == 0;
}

static void print_choices(const option *row)
{
    for (const char *const *choice = row->choices; *choice; choice++)
        printf("%s%s", choice == row->choices ? "" : " ", *choice);
}

/* Up to its first semicolon, less what would need quoting in some shell. */
static void print_summary(const char *text)
{
    for (; *text && *text != ';'; text++)
        if (!strchr("\"`$\\[]:!", *text))
            putchar(*text);
}

static void print_bash(void)
{
    fputs("_refract() {\n"
          "    local now=${COMP_WORDS[COMP_CWORD]} "
          "before=${COMP_WORDS[COMP_CWORD-1]}\n"
          "    local name=${COMP_WORDS[1]} words=\n"
          "    [[ ${COMP_WORDS[0]} != *-client ]] || name=client\n"
          "    if [[ $COMP_CWORD = 1 && ${COMP_WORDS[0]} != *-client ]]; then\n"
          "        words='help",
          stdout);
    for (const command *const *c = command_table; *c; c++)
        printf(" %s", (*c)->name);
    puts("'\n    else case $name,$before,$now in");
    for (const command *const *c = command_table; *c; c++) {
        printf("        %s,*,-*) words='--help", (*c)->name);
        for (const option *row = NULL; (row = next_flag(row, *c));)
            printf(" --%s", row->name);
        puts("' ;;");
        for (const option *row = NULL; (row = next_flag(row, *c));)
            if (row->choices) {
                printf("        %s,--%s,*) words='", (*c)->name, row->name);
                print_choices(row);
                puts("' ;;");
            }
    }
    puts("    esac fi\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$now\")\n"
         "}\ncomplete -o default -F _refract refract refract-client");
}

static void print_zsh_flags(const command *c)
{
    printf("%s) _arguments", c->name);
    for (const option *row = NULL; (row = next_flag(row, c));) {
        const char *value = help_placeholder(row);
        printf(" \\\n    \"*--%s%s[", row->name, value ? "=" : "");
        print_summary(row->help);
        printf("]%s%s", value ? ":value:" : "",
               takes_path(row) ? "_files" : "");
        if (row->choices) {
            putchar('(');
            print_choices(row);
            putchar(')');
        }
        putchar('"');
    }
    puts(" '*:file:_files' ;;");
}

static void print_zsh(void)
{
    puts("#compdef refract refract-client\n"
         "local name=client\n"
         "if [[ $service = refract ]]; then\n"
         "    local -a all=(");
    for (const command *const *c = command_table; *c; c++)
        printf("        \"%s:%s\"\n", (*c)->name, (*c)->summary);
    puts("    )\n"
         "    (( CURRENT > 2 )) || { _describe command all; return }\n"
         "    name=$words[2]; shift words; (( CURRENT-- ))\n"
         "fi\n"
         "case $name in");
    for (const command *const *c = command_table; *c; c++)
        print_zsh_flags(*c);
    puts("esac");
}

static void print_fish_flags(const command *c, bool alone)
{
    for (const option *row = NULL; (row = next_flag(row, c));) {
        printf(alone
                   ? "complete -c refract-%s"
                   : "complete -c refract -n '__fish_seen_subcommand_from %s'",
               c->name);
        printf(" -l %s%s -d \"", row->name,
               option_is_switch(row) ? ""
               : takes_path(row)     ? " -r"
                                     : " -x");
        print_summary(row->help);
        if (row->choices) {
            fputs("\" -a \"", stdout);
            print_choices(row);
        }
        puts("\"");
    }
}

static void print_fish(void)
{
    for (const command *const *c = command_table; *c; c++) {
        printf(
            "complete -c refract -n __fish_use_subcommand -f -a %s -d \"%s\"\n",
            (*c)->name, (*c)->summary);
        print_fish_flags(*c, false);
    }
    print_fish_flags(&client_command, true);
}

rf_status help_completion(const char *shell, rf_error *err)
{
    static const char *const shells[] = {"bash", "zsh", "fish", NULL};
    static void (*const printers[])(void) = {print_bash, print_zsh, print_fish};
    int index = shell ? rf_word_index(shells, shell) : -1;
    if (index < 0)
        return rf_fail(err, RF_EINVAL, "--completion takes bash, zsh or fish");
    printers[index]();
    return RF_OK;
}
