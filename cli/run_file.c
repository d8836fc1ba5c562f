#include "cli/run_file.h"

#include <string.h>

#include "cli/console.h"
#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"
#include "formats/yaml.h"
#include "nn/architecture.h"
#include "server/store.h"

#define HEADING "# The options of this run, as Refract "

rf_status run_file_spell(char **out, const option *row, const rf_yaml *value,
                         rf_error *err)
{
    rf_text text = {0};
    bool plain = value->kind == RF_YAML_SCALAR || (row->traits & IS_LIST);
    rf_text_append(&text, "%s",
                   value->kind == RF_YAML_SCALAR ? value->text : "");
    for (size_t i = 0; plain && i < value->count; i++) {
        const rf_yaml *item = &value->items[i];
        plain = item->kind == RF_YAML_SCALAR;
        if (plain)
            rf_text_append(&text, "%s%s%s%s", i ? "," : "",
                           item->key ? item->key : "", item->key ? ":" : "",
                           item->text);
    }
    char *spelt = rf_text_finish(&text);
    if (!plain) {
        free(spelt);
        return rf_fail(err, RF_EINVAL,
                       "the value must be a plain word or number");
    }
    *out = spelt;
    return spelt ? RF_OK : rf_fail_nomem(err);
}

rf_status run_file_offer(options *o, const rf_yaml *entry, origin from,
                         rf_error *err)
{
    if (!option_find(entry->key, ~0U))
        return rf_fail(err, RF_EINVAL, "unknown key '%s'; did you mean '%s'?",
                       entry->key, option_nearest(entry->key, ~0U));
    const option *row = option_find(entry->key, o->command);
    if (!row || (row->traits & FLAG_ONLY) ||
        (entry->kind != RF_YAML_SCALAR && entry->count == 0))
        return RF_OK;
    char *text = NULL;
    rf_status st = run_file_spell(&text, row, entry, err);
    if (st == RF_OK)
        st = options_offer(o, row, text, from, err);
    free(text);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", row->name);
}

static rf_status read_entries(options *o, const rf_yaml *root, origin from,
                              rf_error *err)
{
    if (root->kind == RF_YAML_NULL)
        return RF_OK;
    if (root->kind != RF_YAML_MAP)
        return rf_fail(err, RF_EINVAL,
                       "a run file has lines such as 'rounds: 100'");
    const rf_yaml *format = rf_yaml_get(root, "format");
    uint64_t version = 0;
    if (format &&
        (format->kind != RF_YAML_SCALAR ||
         !rf_parse_count(&version, format->text) || version > RUN_FILE_FORMAT))
        return rf_fail(err, RF_EINVAL,
                       "line %zu: this Refract reads run files up to format "
                       "%d; upgrade Refract",
                       format->line, RUN_FILE_FORMAT);
    if (rf_yaml_get(root, "layers"))
        return rf_fail(
            err, RF_EINVAL, "this is an architecture, not a run file%s",
            option_find("model", o->command) ? "; give it as --model" : "");

    for (const rf_yaml *entry = root->items; entry < root->items + root->count;
         entry++) {
        bool is_option =
            entry != format && strcmp(entry->key, RUN_FILE_GRID) != 0;
        rf_status st = is_option ? run_file_offer(o, entry, from, err) : RF_OK;
        if (st != RF_OK)
            return rf_fail_in(err, st, "line %zu", entry->line);
    }
    return RF_OK;
}

rf_status run_file_read(options *o, const char *path, origin from,
                        rf_error *err)
{
    rf_path inside;
    if (rf_path_is_folder(path)) {
        RF_TRY(rf_path_join(&inside, path, RF_RUN_FILE, err));
        path = inside.text;
    }
    rf_yaml root;
    RF_TRY(rf_yaml_read(&root, path, err));
    rf_status st = read_entries(o, &root, from, err);
    rf_yaml_clear(&root);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", path);
}

bool run_file_is_ours(const char *folder)
{
    rf_path path;
    rf_error ignored;
    char *text = NULL;
    size_t length;
    bool ours = rf_path_join(&path, folder, RF_RUN_FILE, &ignored) == RF_OK &&
                rf_source_slurp(&text, &length, path.text, RF_YAML_MAX_BYTES,
                                &ignored) == RF_OK &&
                strncmp(text, HEADING, strlen(HEADING)) == 0;
    free(text);
    return ours;
}

static bool holds_path(const options *o, const option *row)
{
    const char *text = o->texts[row - option_table];
    return text && ((row->traits & IS_PATH) ||
                    (text == o->model && !rf_builtin_text(text)));
}

/* An option's value as it holds from any working folder; "" if it has none. */
static const char *settled(rf_path *room, const options *o, const option *row)
{
    const char *text = o->texts[row - option_table];
    if (!text)
        return "";
    return holds_path(o, row) && text[0] != '/' && realpath(text, room->text)
               ? room->text
               : text;
}

static bool is_stored(const options *o, const option *row)
{
    return (row->commands & o->command) && !(row->traits & NOT_STORED);
}

rf_status run_file_format(char **out, const options *o, rf_error *err)
{
    rf_text text = {0};
    rf_text_append(&text, HEADING RF_VERSION " resolved them.\nformat: %d\n",
                   RUN_FILE_FORMAT);
    for (const option *row = option_table; row->name; row++) {
        rf_path room;
        const char *value = settled(&room, o, row);
        if (!is_stored(o, row) || !value[0])
            continue;
        if (!rf_text_is_utf8(value)) {
            free(rf_text_finish(&text));
            return rf_fail(err, RF_EINVAL,
                           "--%s '%s' is not UTF-8, so " RF_RUN_FILE
                           " cannot record it",
                           row->name, value);
        }
        rf_text_append(&text, "%s: ", row->name);
        rf_yaml_append_scalar(&text, value);
        rf_text_append(&text, "\n");
    }
    *out = rf_text_finish(&text);
    return *out ? RF_OK : rf_fail_nomem(err);
}

json_t *run_file_given(const options *o)
{
    json_t *given = json_object();
    for (const option *row = option_table; row->name; row++) {
        rf_path room;
        if ((is_stored(o, row) ||
             (row->commands & o->command && row->traits & FEEDS_OTHERS)) &&
            o->origins[row - option_table] >= FROM_FILE)
            given = rf_json_set(given, row->name,
                                rf_json_of_text(settled(&room, o, row)));
    }
    return given;
}

static bool mean_the_same(const char *a, const char *b)
{
    uint64_t m, n;
    double x, y;
    if (rf_parse_count(&m, a) && rf_parse_count(&n, b))
        return m == n;
    return rf_parse_real(&x, a) && rf_parse_real(&y, b) ? x == y
                                                        : strcmp(a, b) == 0;
}

rf_status run_file_compare(const options *now, const options *stored,
                           rf_error *err)
{
    for (const option *row = option_table; row->name; row++) {
        rf_path rooms[2];
        const char *wanted = settled(&rooms[0], now, row),
                   *was = settled(&rooms[1], stored, row);
        /* A file may have moved; the model has what the run needs of it. */
        bool moved = holds_path(now, row) && holds_path(stored, row);
        if (is_stored(now, row) && !(row->traits & MAY_CHANGE) && !moved &&
            !mean_the_same(wanted, was))
            return rf_fail(
                err, RF_EINVAL,
                "cannot resume with --%s %s: the run has %s; leave it out, or "
                "start a new run from this one with --init",
                row->name, wanted, was[0] ? was : "none");
    }
    return RF_OK;
}
