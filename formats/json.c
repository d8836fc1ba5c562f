#include "formats/json.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"
#include "formats/utf8.h"

#define MOST_FILE_BYTES ((size_t)1 << 20)
#define MOST_DEPTH 2048

/* ---- Parsing ------------------------------------------------------------- */

/* Jansson's own parser is never called. In 2.14 its lex_save ignores a failure
 * to grow the token's buffer, and the token then lacks that byte: a string
 * silently loses a letter, or its closing quote, and is then copied past the
 * end of two buffers. Jansson's constructors do report their failures. */
typedef struct {
    const char *at, *end;
    size_t depth;
} parser;

static rf_status expected(const parser *p, const char *what, rf_error *err)
{
    if (p->at == p->end)
        return rf_fail(err, RF_EINVAL, "%s expected near end of file", what);
    return rf_fail(err, RF_EINVAL, "%s expected near '%.*s'", what,
                   (int)rf_min((size_t)(p->end - p->at), 20), p->at);
}

/* Passes one character if it is among `set`. */
static bool accept(parser *p, const char *set)
{
    bool found = p->at < p->end && *p->at && strchr(set, *p->at);
    p->at += found;
    return found;
}

static bool accept_run(parser *p, const char *set)
{
    const char *start = p->at;
    while (accept(p, set))
        continue;
    return p->at > start;
}

static bool accept_word(parser *p, const char *word)
{
    size_t length = strlen(word);
    bool found =
        (size_t)(p->end - p->at) >= length && memcmp(p->at, word, length) == 0;
    p->at += found ? length : 0;
    return found;
}

static void skip_space(parser *p)
{
    accept_run(p, " \t\r\n");
}

static bool accept_token(parser *p, const char *token)
{
    skip_space(p);
    return accept_word(p, token);
}

/* \uXXXX, which is one unit of UTF-16. */
static bool accept_unit(uint32_t *unit, parser *p)
{
    char digits[5] = {0};
    if (!accept_word(p, "\\u"))
        return false;
    for (int i = 0; i < 4; i++) {
        if (!accept(p, "0123456789abcdefABCDEF"))
            return false;
        digits[i] = p->at[-1];
    }
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

/* \u0000 is refused, as no C string can hold it. */
static bool accept_escape(uint32_t *code, parser *p)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    parser letter = {p->at + 1, p->end};
    if (accept(&letter, letters)) {
        *code = (uint32_t)meanings[strchr(letters, p->at[1]) - letters];
        p->at = letter.at;
        return true;
    }
    if (!accept_unit(code, p))
        return false;
    if (*code < 0xD800 || *code > 0xDFFF)
        return *code != 0;
    uint32_t low;
    if (*code >= 0xDC00 || !accept_unit(&low, p) || low < 0xDC00 ||
        low > 0xDFFF)
        return false;
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return true;
}

/* `out` has room for all of `p`, as no escape is shorter than its meaning. */
static rf_status unescape(char *out, parser p, rf_error *err)
{
    char *end = out;
    while (p.at < p.end) {
        parser before = p;
        uint32_t code;
        if ((unsigned char)*p.at < ' ')
            return rf_fail(err, RF_EINVAL, "control character 0x%x in a string",
                           (unsigned)*p.at);
        if (*p.at != '\\')
            *end++ = *p.at++;
        else if (accept_escape(&code, &p))
            end = rf_utf8_encode(end, code);
        else
            return expected(&before, "a valid escape", err);
    }
    *end = '\0';
    return rf_text_is_utf8(out)
               ? RF_OK
               : rf_fail(err, RF_EINVAL, "a string is not UTF-8");
}

/* After the opening quote. The caller frees `*out` whatever the outcome. */
static rf_status parse_text(char **out, parser *p, rf_error *err)
{
    parser inside = {p->at};
    while (p->at < p->end && *p->at != '"')
        p->at += *p->at == '\\' && p->at + 1 < p->end ? 2 : 1;
    inside.end = p->at;
    if (!accept(p, "\""))
        return expected(p, "a closing quote", err);
    *out = rf_malloc((size_t)(p->at - inside.at), 1);
    return *out ? unescape(*out, inside, err) : rf_fail_nomem(err);
}

static rf_status parse_string(json_t **out, parser *p, rf_error *err)
{
    char *text = NULL;
    rf_status st = parse_text(&text, p, err);
    if (st == RF_OK)
        *out = json_string_nocheck(text);
    free(text);
    return st;
}

static rf_status convert_number(json_t **out, const char *text, rf_error *err)
{
    bool is_real = strpbrk(text, ".eE") != NULL;
    double real = 0;
    errno = 0;
    json_int_t whole = is_real ? 0 : strtoll(text, NULL, 10);
    if (is_real ? !rf_parse_real(&real, text) : errno == ERANGE)
        return rf_fail(err, RF_EINVAL, "the number %.40s is too big", text);
    *out = is_real ? json_real(real) : json_integer(whole);
    return RF_OK;
}

static rf_status parse_number(json_t **out, parser *p, rf_error *err)
{
    static const char digits[] = "0123456789";
    parser start = *p;
    accept(p, "-");
    bool sound = accept(p, "0") || accept_run(p, digits);
    if (sound && accept(p, "."))
        sound = accept_run(p, digits);
    if (sound && accept(p, "eE")) {
        accept(p, "+-");
        sound = accept_run(p, digits);
    }
    if (!sound)
        return expected(&start, "a value", err);
    size_t length = (size_t)(p->at - start.at);
    char *text = rf_calloc(length + 1, 1);
    rf_status st =
        text ? convert_number(out, memcpy(text, start.at, length), err)
             : rf_fail_nomem(err);
    free(text);
    return st;
}

static rf_status parse_value(json_t **out, parser *p, rf_error *err);

static rf_status parse_item(json_t *array, parser *p, rf_error *err)
{
    json_t *item;
    RF_TRY(parse_value(&item, p, err));
    return json_array_append_new(array, item) == 0 ? RF_OK : rf_fail_nomem(err);
}

static rf_status parse_value_of(json_t *object, const char *key, parser *p,
                                rf_error *err)
{
    if (json_object_get(object, key))
        return rf_fail(err, RF_EINVAL, "duplicate object key '%.100s'", key);
    if (!accept_token(p, ":"))
        return expected(p, "':'", err);
    json_t *value;
    RF_TRY(parse_value(&value, p, err));
    return json_object_set_new_nocheck(object, key, value) == 0
               ? RF_OK
               : rf_fail_nomem(err);
}

static rf_status parse_member(json_t *object, parser *p, rf_error *err)
{
    if (!accept_token(p, "\""))
        return expected(p, "a string", err);
    char *key = NULL;
    rf_status st = parse_text(&key, p, err);
    if (st == RF_OK)
        st = parse_value_of(object, key, p, err);
    free(key);
    return st;
}

/* Fills an object or an array, from after its opening bracket. */
static rf_status parse_contents(json_t *container, parser *p, rf_error *err)
{
    bool is_object = json_is_object(container);
    const char *closing = is_object ? "}" : "]";
    if (accept_token(p, closing))
        return RF_OK;
    do
        RF_TRY(is_object ? parse_member(container, p, err)
                         : parse_item(container, p, err));
    while (accept_token(p, ","));
    return accept_token(p, closing)
               ? RF_OK
               : expected(p, is_object ? "'}'" : "']'", err);
}

static rf_status parse_value(json_t **out, parser *p, rf_error *err)
{
    if (p->depth == MOST_DEPTH)
        return rf_fail(err, RF_EINVAL,
                       "values nest deeper than the limit of %d", MOST_DEPTH);
    json_t *value = NULL;
    rf_status st = RF_OK;
    p->depth++;
    skip_space(p);
    if (accept(p, "{[")) {
        value = p->at[-1] == '{' ? json_object() : json_array();
        st = value ? parse_contents(value, p, err) : RF_OK;
    } else if (accept(p, "\"")) {
        st = parse_string(&value, p, err);
    } else if (accept_word(p, "true")) {
        value = json_true();
    } else if (accept_word(p, "false")) {
        value = json_false();
    } else if (accept_word(p, "null")) {
        value = json_null();
    } else {
        st = parse_number(&value, p, err);
    }
    p->depth--;
    if (st != RF_OK) {
        json_decref(value);
        return st;
    }
    if (!value)
        return rf_fail_nomem(err);
    *out = value;
    return RF_OK;
}

rf_status rf_json_load(json_t **out, const char *text, size_t length,
                       rf_error *err)
{
    parser p = {text, text + length};
    skip_space(&p);
    if (!accept(&(parser){p.at, p.end}, "{["))
        return expected(&p, "'[' or '{'", err);
    json_t *value;
    RF_TRY(parse_value(&value, &p, err));
    skip_space(&p);
    if (p.at < p.end) {
        json_decref(value);
        return expected(&p, "end of file", err);
    }
    *out = value;
    return RF_OK;
}

/* A tree takes up to eighty times the room of its text, so the values are
 * counted first. Each but the root follows a comma or an opening bracket. */
static size_t count_values(const char *text, size_t length)
{
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < length; i++)
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    return count;
}

json_t *rf_json_of_source(const char *text)
{
    json_t *value = NULL;
    (void)rf_json_load(&value, text, strlen(text), &(rf_error){0});
    return value;
}

json_t *rf_json_of_file(const char *path)
{
    char *text;
    size_t length;
    if (rf_source_slurp(&text, &length, path, MOST_FILE_BYTES,
                        &(rf_error){0}) != RF_OK)
        return NULL;
    json_t *value = rf_json_of_source(text);
    free(text);
    return value;
}

rf_status rf_json_parse(json_t **out, const char *text, size_t length,
                        rf_error *err)
{
    if (count_values(text, length) > RF_JSON_MAX_VALUES)
        return rf_fail(err, RF_EINVAL, "more than %d JSON values",
                       RF_JSON_MAX_VALUES);
    return rf_json_load(out, text, length, err);
}

/* ---- Building ------------------------------------------------------------ */

json_t *rf_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *rf_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *rf_json_of_text(const char *text)
{
    if (rf_text_is_utf8(text))
        return json_string(text);
    rf_path copy;
    snprintf(copy.text, sizeof copy.text, "%s", text);
    rf_text_defuse(copy.text);
    return json_string(copy.text);
}

json_t *rf_json_of_strings(const rf_strings *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        array = rf_json_append(array, json_string(list->items[i]));
    return array;
}

json_t *rf_json_of_shape(const rf_shape *shape)
{
    json_t *array = json_array();
    for (size_t i = 0; i < shape->rank; i++)
        array = rf_json_append(array, json_integer((json_int_t)shape->dims[i]));
    return array;
}

json_t *rf_json_of_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Not by json_dumps, which can leave a key out when its buffer fails to grow.
 */
char *rf_json_dump(const json_t *value, size_t flags)
{
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length ? rf_calloc(length + 1, 1) : NULL;
    if (text && json_dumpb(value, text, length, flags) == length)
        return text;
    free(text);
    return NULL;
}

char *rf_json_finish(json_t *value)
{
    /* Ten digits tell float32 values apart, and print 0.1 as 0.1. */
    char *text = rf_json_dump(value, JSON_REAL_PRECISION(10));
    json_decref(value);
    return text;
}
