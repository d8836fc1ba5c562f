#include "cli/report.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "core/memory.h"
#include "formats/run_folder.h"
#include "formats/source.h"
#include "server/ledger.h"
#include "server/pages/report.h"
#include "server/store.h"

#define MAX_RUNS 10000 /* as in a sweep */
#define MAX_DEPTH 20   /* past a sweep's axes */
#define MAX_FOLDERS 200000

typedef struct {
    json_t *runs;
    json_t *seen;   /* the real paths of those, as keys */
    size_t found;   /* counting a run that is named twice */
    size_t folders; /* that have been looked into */
    bool secret;    /* one of the runs is private */
} collection;

static rf_status add_run(collection *c, const char *folder, const char *name,
                         rf_error *err)
{
    rf_path real;
    if (!realpath(folder, real.text))
        return rf_fail_errno(err, "read", folder);
    c->found++;
    if (json_object_get(c->seen, real.text))
        return RF_OK;
    if (json_array_size(c->runs) == MAX_RUNS)
        return rf_fail(err, RF_EINVAL, "a report holds at most %d runs",
                       MAX_RUNS);
    rf_path ledger;
    RF_TRY(rf_path_join(&ledger, folder, RF_LEDGER_FILE, err));
    c->secret |= rf_path_exists(ledger.text);
    json_t *run;
    uint64_t gaps;
    RF_TRY(rf_report_read_run(
        &run, &gaps, folder, strcmp(name, ".") ? name : rf_path_name(real.text),
        err));
    if (gaps)
        console_warn("%s/" RF_METRICS_FILE " lacks %" PRIu64
                     " of its rounds, or they are not one JSON object to a "
                     "line; its totals are too low",
                     folder, gaps);
    if (json_array_size(c->runs)) { /* only a run alone shows its matrices */
        json_object_del(json_array_get(c->runs, 0), "scores");
        json_object_del(run, "scores");
    }
    c->runs = rf_json_append(c->runs, run);
    return c->runs && json_object_set_new_nocheck(c->seen, real.text,
                                                  json_true()) == 0
               ? RF_OK
               : rf_fail_nomem(err);
}

/* Adds the run in `folder`, or else those below it, with the first `skipped`
 * bytes of each path left out of its name. */
static rf_status collect(collection *c, const char *folder, size_t skipped,
                         int depth, rf_error *err)
{
    rf_path inner;
    RF_TRY(rf_path_join(&inner, folder, RF_METRICS_FILE, err));
    if (rf_source_is_file(inner.text))
        return add_run(c, folder,
                       strlen(folder) > skipped ? folder + skipped : ".", err);
    if (++c->folders > MAX_FOLDERS)
        return rf_fail(err, RF_EINVAL,
                       "there are over %d folders to look into; name the runs",
                       MAX_FOLDERS);
    rf_strings names = {0};
    rf_status st =
        depth < MAX_DEPTH ? rf_folder_list(&names, folder, err) : RF_OK;
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        struct stat info;
        st = rf_path_join(&inner, folder, names.items[i], err);
        if (st != RF_OK || !rf_path_is_folder(inner.text) ||
            lstat(inner.text, &info) != 0)
            continue;
        /* A link may be a run, but is not searched: it may lead back here. */
        st = collect(c, inner.text, skipped,
                     S_ISLNK(info.st_mode) ? MAX_DEPTH : depth + 1, err);
    }
    rf_strings_clear(&names);
    return st;
}

static void clear(collection *c)
{
    json_decref(c->runs);
    json_decref(c->seen);
}

/* Without the slashes that a shell's completion leaves at its end. */
static rf_status trim(rf_path *out, const char *path, rf_error *err)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return rf_path_format(out, err, "%.*s", (int)length, path);
}

rf_status report_in_place(const char *folder, rf_error *err)
{
    rf_path root, path;
    RF_TRY(trim(&root, folder, err));
    RF_TRY(rf_path_join(&path, folder, RF_REPORT_FILE, err));
    rf_draft_sweep(path.text);
    collection c = {json_array(), json_object()};
    rf_status st = collect(&c, root.text, strlen(root.text) + 1, 0, err);
    if (st == RF_OK)
        st = rf_report_write(path.text, c.runs, c.secret, err);
    clear(&c);
    return st;
}

/* One of a run's files stands for its folder. */
static rf_status collect_operand(collection *c, const char *word, rf_error *err)
{
    rf_path folder;
    if (stat(word, &(struct stat){0}) != 0)
        return rf_fail_errno(err, "read", word);
    RF_TRY(trim(&folder, word, err));
    bool is_file = !rf_path_is_folder(word);
    if (is_file)
        folder = rf_path_parent(word);
    size_t before = c->found;
    RF_TRY(collect(c, folder.text, 0, is_file ? MAX_DEPTH : 0, err));
    return c->found > before
               ? RF_OK
               : rf_fail(err, RF_EINVAL,
                         "%s holds no run: there is no " RF_METRICS_FILE " %s",
                         word, is_file ? "beside it" : "in it or below it");
}

/* A run's own report may be written again, but only of that run. */
static rf_status check_out(const collection *c, const char *out, rf_error *err)
{
    const char *only = json_object_size(c->seen) == 1
                           ? json_object_iter_key(json_object_iter(c->seen))
                           : NULL;
    if (only && strcmp(rf_path_name(out), RF_REPORT_FILE) == 0 &&
        rf_path_is_same(rf_path_parent(out).text, only))
        return RF_OK;
    RF_TRY(rf_run_folder_check_output(out, err));
    const char *folder;
    json_t *unused;
    json_object_foreach (c->seen, folder, unused)
        RF_TRY(rf_run_folder_check_links(folder, out, err));
    return RF_OK;
}

static rf_status compare(collection *c, const options *o, rf_error *err)
{
    if (o->inputs.count == 0)
        return rf_fail(err, RF_EINVAL,
                       "no RUN given; name the folders of runs or sweeps");
    for (size_t i = 0; i < o->inputs.count; i++)
        RF_TRY(collect_operand(c, o->inputs.items[i], err));
    RF_TRY(check_out(c, o->out, err));
    RF_TRY(rf_folder_create(rf_path_parent(o->out).text, err));
    rf_status st = rf_report_write(o->out, c->runs, c->secret, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "--out");
    size_t count = json_array_size(c->runs);
    if (o->json)
        return console_json(json_pack("{so sI}", "out", rf_json_of_text(o->out),
                                      "runs", (json_int_t)count),
                            err);
    console_row("runs", "%zu", count);
    console_row("report", "%s", o->out);
    return RF_OK;
}

static rf_status run_report(workbench *w, rf_error *err)
{
    collection c = {json_array(), json_object()};
    rf_status st = compare(&c, &w->options, err);
    clear(&c);
    return st;
}

const command report_command = {
    "report",
    REPORT,
    run_report,
    "RUN...",
    "compare runs and sweeps in plots",
    "A RUN is the folder of a run, or one with runs below it, such as a "
    "sweep's. The "
    "page plots them by round, bytes and time, with runs that differ only in "
    "their "
    "seed as one curve. It is one file, and needs no network.",
    {"runs/a runs/b --out compare.html", "runs/d"},
};
