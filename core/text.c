#include "core/text.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/memory.h"

static bool reserve(rf_text *text, size_t extra)
{
    if (text->length + extra < text->capacity)
        return true;
    size_t capacity = rf_max(2 * text->capacity, text->length + extra + 1);
    char *bytes = rf_malloc(capacity, 1);
    if (!bytes)
        return false;
    if (text->length)
        memcpy(bytes, text->bytes, text->length);
    free(text->bytes);
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

RF_PRINTF(2, 0)
static void append(rf_text *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (text->failed || length < 0 || !reserve(text, (size_t)length)) {
        text->failed = true;
        return;
    }
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, args);
    text->length += (size_t)length;
}

void rf_text_append(rf_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(text, format, args);
    va_end(args);
}

char *rf_text_finish(rf_text *text)
{
    rf_text whole = *text;
    *text = (rf_text){0};
    if (whole.failed) {
        free(whole.bytes);
        return NULL;
    }
    return whole.bytes ? whole.bytes : rf_strdup("");
}

char *rf_format(const char *format, ...)
{
    rf_text text = {0};
    va_list args;
    va_start(args, format);
    append(&text, format, args);
    va_end(args);
    return rf_text_finish(&text);
}

/* Decodes one character and returns its length, or 0 if it is malformed. */
static size_t decode_utf8(uint32_t *code, const char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *s = (const unsigned char *)text;
    *code = s[0];
    if (s[0] < 0x80)
        return 1;
    if (s[0] < 0xC0 || s[0] > 0xF4)
        return 0;
    size_t length = 2U + (s[0] >= 0xE0) + (s[0] >= 0xF0);
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((s[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (s[i] & 0x3FU);
    }
    bool surrogate = *code >= 0xD800 && *code < 0xE000;
    return *code < smallest[length] || *code > 0x10FFFF || surrogate ? 0
                                                                     : length;
}

/* Unicode's Cc and Bidi_Control, and its line and paragraph separators. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x61C ||
           code == 0x200E || code == 0x200F ||
           (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

void rf_text_defuse(char *text)
{
    while (*text) {
        uint32_t code;
        size_t length = decode_utf8(&code, text);
        if (length == 0 || is_control(code))
            *text++ = '?';
        else
            text += length;
    }
}

rf_line rf_line_of(const char *format, va_list args)
{
    rf_line line;
    vsnprintf(line.text, sizeof line.text, format, args);
    rf_text_defuse(line.text);
    return line;
}

bool rf_text_is_utf8(const char *text)
{
    uint32_t code;
    for (size_t length = 1; *text && length; text += length)
        length = decode_utf8(&code, text);
    return *text == '\0';
}

bool rf_text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcasecmp(text + length - tail, suffix) == 0;
}

int rf_word_index(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

/* Levenshtein distance over the first bytes of each word. */
static size_t edits_between(const char *a, const char *b)
{
    enum { LONGEST = 48 };
    size_t rows = strnlen(a, LONGEST), cols = strnlen(b, LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= LONGEST; j++)
        row[j] = j;
    for (size_t i = 0; i < rows; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < cols; j++) {
            size_t replaced = diagonal + (a[i] != b[j]);
            diagonal = row[j + 1];
            row[j + 1] = rf_min(replaced, rf_min(row[j], diagonal) + 1);
        }
    }
    return row[cols];
}

const char *rf_word_nearest(const char *const *words, const char *word)
{
    const char *nearest = words[0];
    size_t fewest = SIZE_MAX;
    for (; *words; words++) {
        /* An abbreviation is one slip, however much it leaves out. */
        bool begins = *word && strncmp(*words, word, strlen(word)) == 0;
        size_t edits = begins ? 1 : edits_between(*words, word);
        if (edits < fewest) {
            fewest = edits;
            nearest = *words;
        }
    }
    return nearest;
}

static rf_status add_bytes(rf_strings *list, const char *text, size_t length,
                           rf_error *err)
{
    char *copy = rf_calloc(length + 1, 1);
    char **items =
        copy ? rf_grow(list->items, list->count, sizeof *items) : NULL;
    if (!items) {
        free(copy);
        return rf_fail_nomem(err);
    }
    items[list->count++] = memcpy(copy, text, length);
    list->items = items;
    return RF_OK;
}

rf_status rf_strings_add(rf_strings *list, const char *text, rf_error *err)
{
    return add_bytes(list, text, strlen(text), err);
}

rf_status rf_strings_add_all(rf_strings *list, const rf_strings *more,
                             rf_error *err)
{
    for (size_t i = 0; i < more->count; i++)
        RF_TRY(rf_strings_add(list, more->items[i], err));
    return RF_OK;
}

rf_status rf_strings_split(rf_strings *list, const char *text, char separator,
                           rf_error *err)
{
    for (;;) {
        text += strspn(text, " ");
        const char *end = strchrnul(text, separator), *last = end;
        while (last > text && last[-1] == ' ')
            last--;
        RF_TRY(add_bytes(list, text, (size_t)(last - text), err));
        if (!*end)
            return RF_OK;
        text = end + 1;
    }
}

static int by_bytes(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void rf_strings_sort(rf_strings *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, by_bytes);
}

void rf_strings_clear(rf_strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (rf_strings){0};
}

bool rf_parse_count(uint64_t *out, const char *text)
{
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    errno = 0;
    uint64_t value = strtoull(text, NULL, 10);
    if (errno)
        return false;
    *out = value;
    return true;
}

/* The C locale is a constant of the C library: asking for it cannot fail. */
static locale_t c_locale(void)
{
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

bool rf_parse_real(double *out, const char *text)
{
    if (!*text || text[strspn(text, "0123456789+-.eE")])
        return false;
    char *end;
    locale_t c = c_locale();
    double value = strtod_l(text, &end, c);
    freelocale(c);
    if (*end || !isfinite(value))
        return false;
    *out = value;
    return true;
}

rf_decimal rf_decimal_of(double value)
{
    rf_decimal decimal;
    locale_t c = c_locale(), previous = uselocale(c);
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(decimal.text, sizeof decimal.text, "%.*g", digits, value);
        if (strtod(decimal.text, NULL) == value)
            break;
    }
    uselocale(previous);
    freelocale(c);
    return decimal;
}

rf_decimal rf_size_describe(uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G", "T"};
    size_t unit = 0;
    double amount = (double)bytes;
    for (; amount >= 1024 && unit + 1 < RF_COUNT(units); unit++)
        amount /= 1024;
    double steps = unit > 2 ? 100 : 10;
    rf_decimal size;
    snprintf(size.text, sizeof size.text, "%.10g%s",
             ceil(amount * steps) / steps, units[unit]);
    return size;
}
