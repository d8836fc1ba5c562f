#include "formats/leaf_json.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/utf8.h"

/* After a failure the file seems to end, and `expected` gives the cause. */
static size_t read_bytes(void *out, rf_scanner *s, size_t count)
{
    size_t got = 0;
    if (s->status == RF_OK)
        s->status = rf_source_read_some(&got, out, s->source, count, &s->why);
    return got;
}

/* Outside strings JSON is ASCII, and inside them \uXXXX is a UTF-16 unit. */
static size_t read_utf16(rf_scanner *s)
{
    uint8_t units[sizeof s->buffer / 4];
    int got = (int)read_bytes(units, s, sizeof units), length = 0;
    for (int i = 0; i + 1 < got; i += 2) {
        unsigned unit =
            units[i + s->utf16 - 1] | (unsigned)units[i + 2 - s->utf16] << 8;
        if (unit < 0x80)
            s->buffer[length++] = (uint8_t)unit;
        else
            length += snprintf((char *)s->buffer + length, 7, "\\u%04X", unit);
    }
    return (size_t)length;
}

static int refill(rf_scanner *s)
{
    s->at = 0;
    s->filled =
        s->utf16 ? read_utf16(s) : read_bytes(s->buffer, s, sizeof s->buffer);
    return s->filled ? s->buffer[0] : EOF;
}

static inline int peek(rf_scanner *s)
{
    return s->at < s->filled ? s->buffer[s->at] : refill(s);
}

static int get(rf_scanner *s)
{
    int c = peek(s);
    s->at += c != EOF;
    return c;
}

static int peek_past_space(rf_scanner *s)
{
    int c;
    for (; (c = peek(s)) == ' ' || c == '\n' || c == '\r' || c == '\t'; s->at++)
        s->line += c == '\n';
    return c;
}

rf_status rf_scan_open(rf_scanner **out, const char *path, rf_error *err)
{
    rf_scanner *s = rf_calloc(1, sizeof *s);
    if (!s)
        return rf_fail_nomem(err);
    s->path = path;
    s->line = 1;
    rf_status st = rf_source_open(&s->source, path, err);
    if (st != RF_OK) {
        free(s);
        return st;
    }
    s->filled = read_bytes(s->buffer, s, 2);
    s->utf16 = memcmp(s->buffer, "\xFF\xFE", 2) == 0   ? 1
               : memcmp(s->buffer, "\xFE\xFF", 2) == 0 ? 2
                                                       : 0;
    if (memcmp(s->buffer, "\xEF\xBB", 2) == 0)
        s->filled += read_bytes(s->buffer + 2, s, 1);
    if (s->utf16 || memcmp(s->buffer, "\xEF\xBB\xBF", 3) == 0)
        s->filled = 0;
    *out = s;
    return RF_OK;
}

void rf_scan_close(rf_scanner *s)
{
    if (s)
        rf_source_close(s->source);
    free(s);
}

static rf_status expected(rf_scanner *s, const char *what, rf_error *err)
{
    if (peek(s) == EOF && s->status != RF_OK) {
        *err = s->why;
        return s->status;
    }
    if (peek(s) == EOF)
        return rf_scan_fail(s, err,
                            "the file is truncated; copy or download it again");
    return rf_scan_fail(s, err, "this is not JSON: expected %s before '%.*s'",
                        what, (int)rf_min(s->filled - s->at, 16),
                        s->buffer + s->at);
}

static rf_status too_long(rf_scanner *s, rf_error *err)
{
    return rf_scan_fail(s, err, "a value is longer than the limit of %d bytes",
                        RF_SCAN_MAX_TEXT);
}

static rf_status scan_unit(uint32_t *unit, rf_scanner *s, rf_error *err)
{
    static const char digits[] = "0123456789abcdef";
    *unit = 0;
    for (int i = 0; i < 4; i++, s->at++) {
        int c = peek(s);
        const char *digit = c >= '0' ? strchr(digits, c | 0x20) : NULL;
        if (!digit)
            return expected(s, "a hexadecimal digit", err);
        *unit = *unit << 4 | (uint32_t)(digit - digits);
    }
    return RF_OK;
}

/* What follows a backslash. */
static rf_status scan_escape(uint32_t *code, rf_scanner *s, rf_error *err)
{
    static const char letters[] = "\"\\/bfnrtu", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = peek(s) > 0 ? strchr(letters, peek(s)) : NULL;
    if (!letter)
        return expected(s, "an escape", err);
    *code = (uint32_t)meanings[letter - letters];
    if (get(s) != 'u')
        return RF_OK;
    RF_TRY(scan_unit(code, s, err));
    uint32_t low = 0;
    if (*code >> 10 == 0xD800 >> 10 && get(s) == '\\' && get(s) == 'u')
        RF_TRY(scan_unit(&low, s, err));
    if (low >> 10 == 0xDC00 >> 10)
        *code = 0x10000 + ((*code & 0x3FF) << 10 | (low & 0x3FF));
    else if (*code == 0 || *code >> 11 == 0xD800 >> 11)
        return rf_scan_fail(s, err, "\\u%04X is not a character", *code);
    return RF_OK;
}

static rf_status scan_string(rf_scanner *s, rf_error *err)
{
    char *end = s->text;
    s->at++;
    for (int c; (c = peek(s)) != '"';) {
        if (c < ' ')
            return expected(s, "a closing quote", err);
        if (end - s->text >= RF_SCAN_MAX_TEXT)
            return too_long(s, err);
        s->at++;
        if (c != '\\') {
            *end++ = (char)c;
            continue;
        }
        uint32_t code = 0;
        RF_TRY(scan_escape(&code, s, err));
        end = rf_utf8_encode(end, code);
    }
    s->at++;
    *end = '\0';
    return rf_text_is_utf8(s->text)
               ? RF_OK
               : rf_scan_fail(s, err, "the string '%.40s' is not UTF-8",
                              s->text);
}

/* Most numbers are a few digits and a point. The digits and the power of ten
 * are then exact as doubles, so their quotient is what strtod would give. */
static bool parse_plain(double *out, const char *text)
{
    uint64_t digits = 0;
    double scale = 1;
    const char *first = text + (*text == '-'), *at = first, *point = NULL;
    for (; *at && at - first < 20; at++)
        if (*at >= '0' && *at <= '9' && digits < UINT64_MAX / 16) {
            digits = 10 * digits + (uint64_t)(*at - '0');
            scale *= point ? 10 : 1;
        } else if (*at == '.' && !point && at > first) {
            point = at;
        } else {
            return false;
        }
    *out = (first > text ? -1 : 1) * (double)digits / scale;
    return !*at && at > first && digits >> 53 == 0;
}

static bool is_in_word(int c)
{
    return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' ||
           ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

static rf_status scan_word(rf_scanner *s, rf_error *err)
{
    static const char *const words[] = {"null",     "false",     "true", "NaN",
                                        "Infinity", "-Infinity", NULL};
    static const double values[] = {0, 0, 1, NAN, INFINITY, -INFINITY};
    size_t length = 0;
    for (int c; is_in_word(c = peek(s)); s->at++) {
        if (length == RF_SCAN_MAX_TEXT)
            return too_long(s, err);
        s->text[length++] = (char)c;
    }
    s->text[length] = '\0';
    s->kind = RF_SCAN_NUMBER;
    if (parse_plain(&s->number, s->text) || rf_parse_real(&s->number, s->text))
        return RF_OK;
    int word = rf_word_index(words, s->text);
    if (word < 0)
        return length && peek(s) != EOF
                   ? rf_scan_fail(s, err, "'%.40s' is not a finite number",
                                  s->text)
                   : expected(s, "a value", err);
    s->kind = word ? RF_SCAN_NUMBER : RF_SCAN_NULL;
    s->number = values[word];
    return RF_OK;
}

static rf_status scan_value(rf_scanner *s, int c, rf_error *err)
{
    s->after_key = false;
    s->after_value = c != '{' && c != '[';
    if (s->after_value) {
        s->kind = RF_SCAN_STRING;
        return c == '"' ? scan_string(s, err) : scan_word(s, err);
    }
    if (s->depth == RF_SCAN_MAX_DEPTH)
        return rf_scan_fail(s, err, "values nest deeper than the limit of %d",
                            RF_SCAN_MAX_DEPTH);
    s->at++;
    s->depth++;
    s->objects = s->objects << 1 | (c == '{');
    s->kind = c == '{' ? RF_SCAN_OBJECT : RF_SCAN_LIST;
    return RF_OK;
}

static rf_status scan_key(rf_scanner *s, int c, rf_error *err)
{
    if (c != '"')
        return expected(s, "a key in double quotes", err);
    RF_TRY(scan_string(s, err));
    if (peek_past_space(s) != ':')
        return expected(s, "a colon", err);
    s->at++;
    s->kind = RF_SCAN_KEY;
    s->after_key = true;
    s->after_value = false;
    return RF_OK;
}

rf_status rf_scan_next(rf_scanner *s, rf_error *err)
{
    int c = peek_past_space(s);
    if (s->depth == 0 && s->after_value) {
        s->kind = RF_SCAN_END;
        return c == EOF && s->status == RF_OK
                   ? RF_OK
                   : expected(s, "the end of the file", err);
    }
    if (s->depth == 0 || s->after_key)
        return scan_value(s, c, err);
    bool in_object = s->objects & 1;
    if (c == (in_object ? '}' : ']')) {
        s->at++;
        s->depth--;
        s->objects >>= 1;
        s->kind = RF_SCAN_CLOSE;
        s->after_value = true;
        return RF_OK;
    }
    if (s->after_value) {
        if (c != ',')
            return expected(s, "a comma", err);
        s->at++;
        c = peek_past_space(s);
    }
    return in_object ? scan_key(s, c, err) : scan_value(s, c, err);
}

rf_status rf_scan_skip(rf_scanner *s, rf_error *err)
{
    if (s->kind == RF_SCAN_OBJECT || s->kind == RF_SCAN_LIST)
        for (size_t depth = s->depth; s->depth >= depth;)
            RF_TRY(rf_scan_next(s, err));
    return RF_OK;
}
