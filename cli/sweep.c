/* Each run is a child process that simulates, with its notes in its own folder.
 * Every cell's options are checked before the first one starts. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/report.h"
#include "cli/run.h"
#include "cli/sweep_results.h"
#include "core/memory.h"
#include "formats/temp_folder.h"

#define LOG_FILE "log.txt"

/* In memory that the child shares. */
typedef struct {
    pid_t pid; /* 0 if it is free */
    size_t cell;
    rf_status status;
    rf_error why;
} job;

typedef struct {
    const options *o;
    grid grid;
    json_t *records; /* by cell */
    size_t ended;    /* cells */

    job *jobs;
    size_t job_count, running, threads;
} sweep;

static rf_status folder_of(rf_path *out, const sweep *s, size_t cell,
                           rf_error *err)
{
    rf_path place;
    RF_TRY(grid_place(&place, &s->grid, cell, err));
    return rf_path_join(out, s->o->out, place.text, err);
}

static bool has_ended(const sweep *s, size_t cell)
{
    const json_t *record = json_array_get(s->records, cell);
    return json_object_get(record, "result") ||
           json_object_get(record, "diverged");
}

/* ---- What there is to do ------------------------------------------------- */

static const char *lacking(json_t *these, const json_t *those)
{
    const char *key;
    json_t *value;
    json_object_foreach (these, key, value) {
        if (!json_equal(value, json_object_get(those, key)))
            return key;
    }
    return NULL;
}

static rf_status check_unchanged(json_t *given, const json_t *record,
                                 const char *folder, rf_error *err)
{
    json_t *was = json_object_get(record, "options");
    const char *key = lacking(given, was);
    if (!key && !(key = lacking(was, given)))
        return RF_OK;
    const char *value = json_string_value(json_object_get(was, key));
    return rf_fail(err, RF_EINVAL,
                   "%s was run with %s--%s%s%s; give the same options, or "
                   "choose another --out",
                   folder, value ? "" : "no ", key, value ? " " : "",
                   value ? value : "");
}

static rf_status check_cell(json_t **given, options *o, const sweep *s,
                            size_t cell, rf_error *err)
{
    RF_TRY(grid_options(o, &s->grid, cell, err));
    RF_TRY(options_check_required(o, err));
    *given = run_file_given(o);
    if (!*given)
        return rf_fail_nomem(err);
    json_object_del(*given, "threads"); /* they never change a result */
    RF_TRY(run_resolve_best(o, NULL, err));
    return run_resolve_settings(o, o->init != NULL, err);
}

static rf_status enter_cell(sweep *s, size_t cell, rf_error *err)
{
    rf_path folder;
    RF_TRY(folder_of(&folder, s, cell, err));
    options o = {0};
    json_t *given = NULL, *record = NULL;
    rf_status st = check_cell(&given, &o, s, cell, err);
    options_clear(&o);
    if (st == RF_OK)
        st = sweep_record_read(&record, folder.text, err);
    if (st == RF_OK && record)
        st = check_unchanged(given, record, folder.text, err);
    else if (st == RF_OK && rf_store_holds_run(folder.text))
        st = rf_fail(err, RF_EINVAL, "%s holds a run that no sweep made",
                     folder.text);
    if (st == RF_OK && !record)
        record = json_pack("{si sO}", "format", SWEEP_FORMAT, "options", given);
    json_decref(given);
    s->records = rf_json_append(s->records, record);
    return st == RF_OK && !s->records ? rf_fail_nomem(err) : st;
}

static rf_status open_sweep(sweep *s, rf_error *err)
{
    rf_path results;
    RF_TRY(options_check_required(s->o, err));
    RF_TRY(grid_read(&s->grid, s->o, err));
    RF_TRY(rf_path_join(&results, s->o->out, SWEEP_RESULTS_FILE, err));
    bool taken = rf_path_exists(results.text);
    s->records = json_array();
    for (size_t cell = 0; cell < s->grid.cells; cell++) {
        rf_path folder;
        RF_TRY(enter_cell(s, cell, err));
        RF_TRY(folder_of(&folder, s, cell, err));
        taken |= rf_store_holds_run(folder.text);
        s->ended += has_ended(s, cell);
    }
    if (taken && !s->o->resume)
        return rf_fail(err, RF_EINVAL,
                       "%s holds a sweep already; add --resume to continue it, "
                       "or choose another --out",
                       s->o->out);
    return RF_OK;
}

/* ---- In a child ---------------------------------------------------------- */

static rf_status impose(options *o, const char *name, const char *text,
                        rf_error *err)
{
    return options_offer(o, option_find(name, SIMULATE), text, FROM_FLAG, err);
}

static rf_status simulate_cell(workbench *w, const sweep *s, size_t cell,
                               const char *folder, rf_error *err)
{
    rf_path log;
    RF_TRY(rf_path_join(&log, folder, LOG_FILE, err));
    int fd = open(log.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0 || dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0)
        return rf_fail_errno(err, "write", log.text);

    options *o = &w->options;
    RF_TRY(grid_options(o, &s->grid, cell, err));
    RF_TRY(impose(o, "out", folder, err));
    RF_TRY(impose(o, "resume", "true", err));
    if (options_is_auto(o, "threads"))
        RF_TRY(
            impose(o, "threads", rf_decimal_of((double)s->threads).text, err));
    RF_TRY(workbench_join(w, NULL, false, err));
    RF_TRY(workbench_start(w, err));
    return run_simulate(w, err);
}

static _Noreturn void become_run(job *j, const sweep *s, const char *folder,
                                 pid_t parent)
{
    process_become_child(parent);
    workbench w = {0};
    j->status = simulate_cell(&w, s, j->cell, folder, &j->why);
    workbench_clear(&w);
    fflush(NULL);
    _exit(0);
}

/* ---- In the parent ------------------------------------------------------- */

static rf_status start_run(sweep *s, size_t cell, rf_error *err)
{
    rf_path folder;
    RF_TRY(folder_of(&folder, s, cell, err));
    RF_TRY(sweep_write(folder.text, SWEEP_RECORD_FILE,
                       json_array_get(s->records, cell), err));
    job *j = s->jobs;
    while (j->pid)
        j++;
    j->cell = cell;
    fflush(NULL);
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return rf_fail_errno(err, "start", "a run");
    if (pid == 0)
        become_run(j, s, folder.text, parent);
    j->pid = pid;
    s->running++;
    return RF_OK;
}

/* Diverging is a result, which running it again would only repeat. */
static rf_status end_run(sweep *s, const job *j, int exit, rf_error *err)
{
    rf_path folder;
    RF_TRY(folder_of(&folder, s, j->cell, err));
    if (!WIFEXITED(exit) || WEXITSTATUS(exit) != 0)
        return rf_fail(err, RF_EIO, "the run in %s was killed or crashed",
                       folder.text);
    bool diverged = j->status == RF_ENUMERIC;
    if (j->status != RF_OK && !diverged)
        return rf_fail(err, j->status, "%s: %s", folder.text, j->why.message);

    json_t *record = json_array_get(s->records, j->cell), *outcome = NULL;
    if (diverged)
        outcome = rf_json_of_text(j->why.message);
    else
        RF_TRY(sweep_result_of(&outcome, folder.text, err));
    if (json_object_set_new(record, diverged ? "diverged" : "result", outcome))
        return rf_fail_nomem(err);
    RF_TRY(sweep_write(folder.text, SWEEP_RECORD_FILE, record, err));
    s->ended++;
    if (diverged)
        console_warn("%s diverged: %s", folder.text, j->why.message);
    else if (!s->o->quiet)
        console_note("%zu of %zu: %s", s->ended, s->grid.cells, folder.text);
    return RF_OK;
}

static rf_status await_one(sweep *s, const atomic_bool *interrupted,
                           rf_error *err)
{
    for (; !*interrupted; usleep(10000))
        for (job *j = s->jobs; j < s->jobs + s->job_count; j++) {
            int exit;
            if (!j->pid || waitpid(j->pid, &exit, WNOHANG) == 0)
                continue;
            j->pid = 0;
            s->running--;
            return end_run(s, j, exit, err);
        }
    return rf_fail(err, RF_ECANCELLED,
                   "interrupted; %zu of %zu runs have ended, and --resume "
                   "continues the rest",
                   s->ended, s->grid.cells);
}

/* Seed by seed, so that every group has a first result early. */
static rf_status run_all(sweep *s, rf_error *err)
{
    const atomic_bool *interrupted = catch_interruptions(NULL);
    size_t seeds = grid_seeds(&s->grid), groups = s->grid.cells / seeds;
    for (size_t turn = 0; turn < s->grid.cells; turn++) {
        size_t cell = turn % groups * seeds + turn / groups;
        if (has_ended(s, cell))
            continue;
        if (s->running == s->job_count)
            RF_TRY(await_one(s, interrupted, err));
        RF_TRY(start_run(s, cell, err));
    }
    while (s->running)
        RF_TRY(await_one(s, interrupted, err));
    return RF_OK;
}

/* A run is safe at any moment, so those that are left need no warning. */
static rf_status conduct(sweep *s, size_t processors, rf_error *err)
{
    size_t left = s->grid.cells - s->ended;
    if (left == 0)
        return RF_OK;
    s->job_count = rf_min(s->o->jobs ? s->o->jobs : processors, left);
    s->threads = rf_max(processors / s->job_count, 1);
    if (!s->o->quiet)
        console_note("%zu of %zu runs to do, %zu at a time", left,
                     s->grid.cells, s->job_count);
    size_t size = s->job_count * sizeof *s->jobs;
    s->jobs = mmap(NULL, size, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (s->jobs == MAP_FAILED)
        return rf_fail_nomem(err);
    rf_status st = run_all(s, err);
    for (const job *j = s->jobs; j < s->jobs + s->job_count; j++)
        if (j->pid && kill(j->pid, SIGKILL) == 0) {
            waitpid(j->pid, NULL, 0);
            rf_temp_folder_sweep(j->pid);
        }
    munmap(s->jobs, size);
    return st;
}

static bool lacks_scores(const sweep *s)
{
    bool any_result = false;
    for (size_t cell = 0; cell < s->grid.cells; cell++) {
        json_t *result =
                   json_object_get(json_array_get(s->records, cell), "result"),
               *value;
        const char *key;
        json_object_foreach (result, key, value)
            if (rf_text_ends_with(key, "accuracy"))
                return false;
        any_result |= result != NULL;
    }
    return any_result;
}

static rf_status report(const sweep *s, rf_error *err)
{
    if (report_in_place(s->o->out, err) != RF_OK)
        console_warn("the sweep's report is not written: %s", err->message);
    json_t *summary = sweep_summarise(&s->grid, s->records);
    if (lacks_scores(s))
        console_warn("there is no test set, so no run is scored; sweep into "
                     "another --out with --test, --validation or --holdout");
    rf_status st = sweep_write(s->o->out, SWEEP_RESULTS_FILE, summary, err);
    if (st == RF_OK)
        st = s->o->json ? console_json(json_incref(summary), err)
                        : sweep_tabulate(summary, err);
    json_decref(summary);
    return st;
}

static rf_status run_sweep(workbench *w, rf_error *err)
{
    sweep s = {.o = &w->options};
    rf_status st = open_sweep(&s, err);
    if (st == RF_OK)
        st = conduct(&s, rf_pool_threads(w->pool), err);
    if (st == RF_OK)
        st = report(&s, err);
    json_decref(s.records);
    grid_clear(&s.grid);
    return st;
}

const command sweep_command = {
    "sweep",
    SWEEP,
    run_sweep,
    "[RUN.yaml]",
    "simulate a grid of options over seeds, and tabulate it",
    "It takes every flag of `simulate` too. One with several values, by "
    "commas "
    "or by repeating it, is an axis of the grid, as is each entry of the run "
    "file's `sweep`. Runs of one seed share their partition. The table gives "
    "the mean and standard deviation over the seeds.",
    {"my-run.yaml --strategy top-n,collective --seed 1,2,3 --out runs/d",
     "my-run.yaml --keep 0.1,0.2 --keep 0.1:60,0.4:40 --out runs/e --resume"},
};
