#include "formats/yaml.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "core/memory.h"
#include "formats/source.h"

#define MAX_KEYS 1024 /* in one map */

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *bytes;
    size_t length;
} reader;

static bool holds(const reader *r, const char *text)
{
    return memmem(r->bytes, r->length, text, strlen(text)) != NULL;
}

/* The likely cause of a syntax error, where libyaml's words do not give it. */
static const char *hint_for(const reader *r)
{
    const yaml_parser_t *p = &r->parser;
    if (p->buffer.pointer && *p->buffer.pointer == '\t')
        return "; indent with spaces, not tabs";
    if (p->buffer.pointer && *p->buffer.pointer == '`')
        return "; remove the Markdown backticks";
    if (p->context && strstr(p->context, "alias"))
        return "; put quotes round a value that begins with *";
    if (strstr(p->problem, "Unicode character escape"))
        return "; write the character itself, not a surrogate pair";
    if (p->context && strstr(p->context, "parsing a quoted scalar"))
        return "; put single quotes round a value with backslashes";
    if (holds(r, "\u00A0"))
        return "; the file has a no-break space, which is no space to YAML";
    return holds(r, "// ") ? "; a comment begins with #, not //" : "";
}

static rf_status advance(reader *r, rf_error *err)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return RF_OK;
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_MEMORY_ERROR)
        return rf_fail_nomem(err);
    if (p->error == YAML_READER_ERROR)
        return rf_fail(err, RF_EINVAL,
                       "byte %zu: %s; save the file as UTF-8 text",
                       p->problem_offset + 1, p->problem);
    return rf_fail(err, RF_EINVAL, "line %zu: not valid YAML: %s%s",
                   p->problem_mark.line + 1, p->problem, hint_for(r));
}

static rf_status copy_scalar(char **out, const yaml_event_t *event,
                             rf_error *err)
{
    const char *text = (const char *)event->data.scalar.value;
    if (strlen(text) != event->data.scalar.length)
        return rf_fail(err, RF_EINVAL,
                       "line %zu: a value holds a NUL character",
                       event->start_mark.line + 1);
    *out = rf_strdup(text);
    return *out ? RF_OK : rf_fail_nomem(err);
}

static bool is_null(const yaml_event_t *event)
{
    static const char *const spellings[] = {"",     "~",    "null",
                                            "Null", "NULL", NULL};
    return event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           rf_word_index(spellings, (const char *)event->data.scalar.value) >=
               0;
}

/* Reads the key of `item`, the map's last, and moves on to its value. */
static rf_status read_key(rf_yaml *item, const rf_yaml *map, reader *r,
                          rf_error *err)
{
    if (r->event.type != YAML_SCALAR_EVENT)
        return rf_fail(err, RF_EINVAL, "line %zu: a key must be a plain word",
                       item->line);
    if (map->count > MAX_KEYS)
        return rf_fail(err, RF_EINVAL, "line %zu: more than %d keys",
                       item->line, MAX_KEYS);
    RF_TRY(copy_scalar(&item->key, &r->event, err));
    const rf_yaml *first = rf_yaml_get(map, item->key);
    if (first != item)
        return rf_fail(err, RF_EINVAL,
                       "line %zu: '%s' is already set on line %zu", item->line,
                       item->key, first->line);
    return advance(r, err);
}

/* Reads the node that the current event begins, and stops on its last event. */
static rf_status read_node(rf_yaml *node, reader *r, int depth, rf_error *err)
{
    if (r->event.type == YAML_ALIAS_EVENT)
        return rf_fail(err, RF_EINVAL,
                       "line %zu: aliases are not supported; put quotes round "
                       "a value that begins with *",
                       node->line);
    if (r->event.type == YAML_SCALAR_EVENT) {
        node->kind = is_null(&r->event) ? RF_YAML_NULL : RF_YAML_SCALAR;
        return node->kind == RF_YAML_NULL
                   ? RF_OK
                   : copy_scalar(&node->text, &r->event, err);
    }
    if (depth == RF_YAML_MAX_DEPTH)
        return rf_fail(err, RF_EINVAL, "line %zu: nested more than %d deep",
                       node->line, RF_YAML_MAX_DEPTH);

    node->kind =
        r->event.type == YAML_MAPPING_START_EVENT ? RF_YAML_MAP : RF_YAML_LIST;
    for (;;) {
        RF_TRY(advance(r, err));
        if (r->event.type == YAML_MAPPING_END_EVENT ||
            r->event.type == YAML_SEQUENCE_END_EVENT)
            return RF_OK;
        rf_yaml *items = rf_grow(node->items, node->count, sizeof *items);
        if (!items)
            return rf_fail_nomem(err);
        node->items = items;
        rf_yaml *item = &items[node->count++];
        item->line = r->event.start_mark.line + 1;
        if (node->kind == RF_YAML_MAP)
            RF_TRY(read_key(item, node, r, err));
        RF_TRY(read_node(item, r, depth + 1, err));
    }
}

static rf_status read_stream(rf_yaml *root, reader *r, rf_error *err)
{
    while (r->event.type != YAML_STREAM_END_EVENT) {
        RF_TRY(advance(r, err));
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        RF_TRY(advance(r, err));
        if (r->event.type == YAML_SCALAR_EVENT && is_null(&r->event))
            continue; /* a stray "---" */
        if (root->kind != RF_YAML_NULL)
            return rf_fail(err, RF_EINVAL,
                           "line %zu: a second document begins; keep one",
                           r->event.start_mark.line + 1);
        root->line = r->event.start_mark.line + 1;
        RF_TRY(read_node(root, r, 0, err));
    }
    return RF_OK;
}

rf_status rf_yaml_parse(rf_yaml *out, const char *bytes, size_t length,
                        rf_error *err)
{
    if (length > RF_YAML_MAX_BYTES)
        return rf_fail(err, RF_EINVAL, "larger than the limit of %zu MiB",
                       RF_YAML_MAX_BYTES >> 20);
    reader r = {.bytes = bytes, .length = length};
    if (!yaml_parser_initialize(&r.parser))
        return rf_fail_nomem(err);
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)bytes,
                                 length);
    rf_yaml root = {.line = 1};
    rf_status st = read_stream(&root, &r, err);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    if (st != RF_OK) {
        rf_yaml_clear(&root);
        return st;
    }
    *out = root;
    return RF_OK;
}

rf_status rf_yaml_read(rf_yaml *out, const char *path, rf_error *err)
{
    char *bytes;
    size_t length;
    RF_TRY(rf_source_slurp(&bytes, &length, path, RF_YAML_MAX_BYTES, err));
    rf_status st = rf_yaml_parse(out, bytes, length, err);
    free(bytes);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", path);
}

void rf_yaml_clear(rf_yaml *node)
{
    for (size_t i = 0; i < node->count; i++)
        rf_yaml_clear(&node->items[i]);
    free(node->items);
    free(node->key);
    free(node->text);
    *node = (rf_yaml){0};
}

const rf_yaml *rf_yaml_get(const rf_yaml *map, const char *key)
{
    for (size_t i = 0; map->kind == RF_YAML_MAP && i < map->count; i++)
        if (strcmp(map->items[i].key, key) == 0)
            return &map->items[i];
    return NULL;
}

bool rf_yaml_parse_bool(bool *out, const char *text)
{
    static const char *const words[] = {"false", "true", "no",
                                        "yes",   "off",  "on"};
    for (size_t i = 0; i < RF_COUNT(words); i++)
        if (strcasecmp(words[i], text) == 0) {
            *out = i % 2;
            return true;
        }
    return false;
}

/* If `c` begins a character that YAML forbids in a file or takes as a line
 * break, gives its code point and returns its length. Otherwise returns 0. */
static size_t needs_escape(unsigned *code, const unsigned char *c)
{
    *code = c[0];
    if (c[0] < 0x20 || c[0] == 0x7F)
        return 1;
    *code = c[1];
    if (c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0)
        return 2;
    if ((c[0] & 0xF0) != 0xE0 || !c[1] || !c[2])
        return 0;
    *code = (c[0] & 0x0FU) << 12 | (c[1] & 0x3FU) << 6 | (c[2] & 0x3FU);
    return *code == 0x2028 || *code == 0x2029 || *code == 0xFEFF ||
                   *code >= 0xFFFE
               ? 3
               : 0;
}

static bool can_go_unquoted(const char *value)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-";
    return *value && *value != '-' && !value[strspn(value, safe)] &&
           strcasecmp(value, "null") != 0 && strcmp(value, "...") != 0;
}

void rf_yaml_append_scalar(rf_text *out, const char *value)
{
    if (can_go_unquoted(value)) {
        rf_text_append(out, "%s", value);
        return;
    }
    rf_text_append(out, "\"");
    for (const unsigned char *c = (const unsigned char *)value; *c;) {
        unsigned code;
        size_t length = needs_escape(&code, c);
        if (length)
            rf_text_append(out, "\\u%04X", code);
        else
            rf_text_append(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "",
                           *c);
        c += rf_max(length, 1);
    }
    rf_text_append(out, "\"");
}
