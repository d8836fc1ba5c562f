/* What the program says of itself, all from the tables of commands and options.
 */
#ifndef RF_CLI_HELP_H
#define RF_CLI_HELP_H

#include <string.h>

#include "cli/commands.h"

extern const char help_conventions[];

static inline bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* What a flag does, with its choices; to be freed, and NULL without memory. */
char *help_explain(const option *row, bool with_default);

/* What stands for a flag's value; NULL for a switch. */
const char *help_placeholder(const option *row);

/* Words in lines of a terminal's width, with the cursor at `indent` already. */
void help_wrap(const char *text, int indent);

/* On the terminal. `joint` is what parts the program's name from the command's.
 */
void help_overview(const command *const *commands);
rf_status help_command(const command *c, char joint, rf_error *err);

/* docs/commands.md, a manual page, and a shell's completions. With `alone` the
 * page is of the program that has only that command, as refract-client has. */
rf_status help_markdown(rf_error *err);
rf_status help_manual(const command *alone, rf_error *err);
rf_status help_completion(const char *shell, rf_error *err);

#endif
