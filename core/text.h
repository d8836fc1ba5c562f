/* Strings: building them, lists of them, and numbers in any locale. */
#ifndef RF_CORE_TEXT_H
#define RF_CORE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/error.h"

/* A growing string; start it zeroed. Once an append has failed the rest do
 * nothing, so a caller checks only rf_text_finish. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool failed;
} rf_text;

void rf_text_append(rf_text *text, const char *format, ...) RF_PRINTF(2, 3);

/* Hands the string to the caller, or returns NULL if memory ran out. */
char *rf_text_finish(rf_text *text);

/* A new string, or NULL if memory ran out. */
char *rf_format(const char *format, ...) RF_PRINTF(1, 2);

/* Turns each byte of control characters, direction marks and broken UTF-8 into
 * '?', so that the text cannot forge or reorder a line, or drive a terminal. */
void rf_text_defuse(char *text);

/* A line for a log or an answer, defused, and cut if it is longer. */
typedef struct {
    char text[1024];
} rf_line;
rf_line rf_line_of(const char *format, va_list args) RF_PRINTF(1, 0);

bool rf_text_is_utf8(const char *text);
bool rf_text_ends_with(const char *text, const char *suffix); /* any case */

/* The position of `word` in a NULL-terminated list, or -1. */
int rf_word_index(const char *const *words, const char *word);

/* The word of a NULL-terminated list that takes the fewest edits to reach. */
const char *rf_word_nearest(const char *const *words, const char *word);

/* A list that owns its strings; start it zeroed. */
typedef struct {
    char **items;
    size_t count;
} rf_strings;

rf_status rf_strings_add(rf_strings *list, const char *text, rf_error *err);
rf_status rf_strings_add_all(rf_strings *list, const rf_strings *more,
                             rf_error *err);

/* Adds the parts of `text` between separators, less the spaces around each. */
rf_status rf_strings_split(rf_strings *list, const char *text, char separator,
                           rf_error *err);
void rf_strings_sort(rf_strings *list); /* by bytes */
void rf_strings_clear(rf_strings *list);

/* Each takes the whole of `text`, in decimal, or returns false. */
bool rf_parse_count(uint64_t *out, const char *text);
bool rf_parse_real(double *out, const char *text); /* finite only */

/* A short decimal that rf_parse_real reads back as exactly `value`. */
typedef struct {
    char text[32];
} rf_decimal;
rf_decimal rf_decimal_of(double value);

/* Bytes as an option takes them, such as "36.2M", rounded up. */
rf_decimal rf_size_describe(uint64_t bytes);

#endif
