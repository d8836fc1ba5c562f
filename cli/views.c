#include "cli/views.h"

#include <sys/stat.h>

#include "cli/console.h"
#include "cli/report.h"
#include "core/clock.h"
#include "server/journal.h"
#include "server/pages/report.h"

#define REPORT_EVERY_S 60

static rf_status log_round(const json_t *record, void *context, rf_error *err)
{
    return rf_events_append(context, record, "round", err);
}

static void give_up_log(views *v, const rf_error *err)
{
    console_warn("TensorBoard's log stops here, until the run is resumed: %s",
                 err->message);
    rf_events_close(v->events);
    v->events = NULL;
}

void views_report(views *v)
{
    rf_error err;
    if (report_in_place(v->folder, &err) != RF_OK)
        console_warn("the run's report is not written: %s", err.message);
    v->reported_s = rf_clock_seconds();
}

views views_open(const char *folder, uint64_t rounds_done)
{
    views v = {folder, .reported_s = rf_clock_seconds()};
    rf_error err;
    if (rf_events_open(&v.events, folder, (int64_t)rounds_done, &err) !=
            RF_OK ||
        rf_journal_read(folder, RF_METRICS_FILE, log_round, v.events, &err) !=
            RF_OK)
        give_up_log(&v, &err);
    return v;
}

void views_update(views *v, const rf_metrics *metrics, bool at_once)
{
    v->advanced = true;
    rf_error err;
    json_t *record = rf_metrics_json(metrics);
    if (v->events && (record ? log_round(record, v->events, &err)
                             : rf_fail_nomem(&err)) != RF_OK)
        give_up_log(v, &err);
    json_decref(record);
    if (at_once || rf_clock_seconds() - v->reported_s >= REPORT_EVERY_S)
        views_report(v);
}

/* 0 if it is not there. */
static time_t changed_at(const char *folder, const char *name)
{
    rf_path path;
    struct stat info;
    if (rf_path_join(&path, folder, name, &(rf_error){0}) != RF_OK ||
        stat(path.text, &info) != 0)
        return 0;
    return info.st_mtime;
}

void views_close(views *v)
{
    rf_events_close(v->events);
    time_t reported = changed_at(v->folder, RF_REPORT_FILE);
    if (v->advanced || reported == 0 ||
        reported < changed_at(v->folder, RF_METRICS_FILE) ||
        reported < changed_at(v->folder, RF_SCORES_FILE))
        views_report(v);
}
