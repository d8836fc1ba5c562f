#include "server/pages/report.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"
#include "formats/yaml.h"
#include "server/pages/assets.h"
#include "server/pages/history.h"
#include "server/store.h"

#define SIGNATURE "<meta name=\"generator\" content=\"Refract\">"

/* The plain values of run.yaml, if there is one, as text. */
static rf_status read_options(json_t **out, const char *folder, rf_error *err)
{
    rf_path path;
    rf_yaml root = {0};
    RF_TRY(rf_path_join(&path, folder, RF_RUN_FILE, err));
    if (rf_path_exists(path.text))
        RF_TRY(rf_yaml_read(&root, path.text, err));
    *out = json_object();
    for (size_t i = 0; root.kind == RF_YAML_MAP && i < root.count; i++)
        if (root.items[i].kind == RF_YAML_SCALAR)
            *out = rf_json_set(*out, root.items[i].key,
                               json_string(root.items[i].text));
    rf_yaml_clear(&root);
    return *out ? RF_OK : rf_fail_nomem(err);
}

/* Those that are not blank. A last one without its end may be being written,
 * and counts only if it is also the first. */
static uint64_t count_lines(const char *path)
{
    FILE *file = fopen(path, "re");
    uint64_t lines = 0;
    bool filled = false;
    for (int c; file && (c = getc_unlocked(file)) != EOF;) {
        lines += c == '\n' && filled;
        filled = c != '\n' && (filled || !isspace(c));
    }
    if (file)
        fclose(file);
    return lines ? lines : filled;
}

rf_status rf_report_read_run(json_t **out, uint64_t *gaps, const char *folder,
                             const char *name, rf_error *err)
{
    rf_history *history;
    json_t *options;
    rf_path metrics;
    RF_TRY(rf_path_join(&metrics, folder, RF_METRICS_FILE, err));
    uint64_t lines =
        count_lines(metrics.text); /* first, as it may be growing */
    RF_TRY(rf_history_read(&history, folder, err));
    rf_status st = read_options(&options, folder, err);
    if (st == RF_OK) {
        *gaps = rf_history_gaps(history, lines);
        *out = json_pack("{so so so so}", "name", rf_json_of_text(name),
                         "options", options, "curves", rf_history_json(history),
                         "scores", rf_history_scores(history, false));
    }
    rf_history_destroy(history);
    return st == RF_OK && !*out ? rf_fail_nomem(err) : st;
}

/* With no "<" in it, no name can end the element that holds it. */
static void append_data(rf_text *page, const char *json)
{
    while (*json) {
        int plain = (int)strcspn(json, "<");
        rf_text_append(page, "%.*s%s", plain, json,
                       json[plain] ? "\\u003c" : "");
        json += plain + (json[plain] != 0);
    }
}

/* report.html has {{NAME}} for each asset, and {{}} for the data. */
static char *fill_in(const char *json)
{
    rf_text page = {0};
    const char *rest =
        rf_asset_named(RF_REPORT_FILE, strlen(RF_REPORT_FILE))->text;
    for (const char *mark; (mark = strstr(rest, "{{"));) {
        size_t length = strcspn(mark + 2, "}");
        const rf_asset *asset = rf_asset_named(mark + 2, length);
        assert(asset || length == 0);
        rf_text_append(&page, "%.*s", (int)(mark - rest), rest);
        if (asset)
            rf_text_append(&page, "%s", asset->text);
        else
            append_data(&page, json);
        rest = mark + length + 4;
    }
    rf_text_append(&page, "%s", rest);
    return rf_text_finish(&page);
}

static rf_status check_replaceable(const char *path, rf_error *err)
{
    char head[256] = {0};
    size_t length = 1;
    if (!rf_path_exists(path))
        return RF_OK;
    if (rf_source_is_file(path))
        RF_TRY(rf_source_peek(head, &length, path, sizeof head - 1, err));
    return length == 0 || strstr(head, SIGNATURE)
               ? RF_OK
               : rf_fail(err, RF_EINVAL,
                         "%s exists and is not a report of Refract's", path);
}

rf_status rf_report_write(const char *path, const json_t *runs, bool secret,
                          rf_error *err)
{
    RF_TRY(check_replaceable(path, err));
    char *json = rf_json_finish(json_incref((json_t *)runs)),
         *page = json ? fill_in(json) : NULL;
    rf_status st = !page    ? rf_fail_nomem(err)
                   : secret ? rf_file_replace_private(path, page, err)
                            : rf_file_replace(path, page, err);
    free(json);
    free(page);
    return st;
}
