#include "formats/run_folder.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "core/memory.h"

/* Some file systems ignore case. */
static bool is_reserved(const char *name)
{
    /* clang-format off */
    static const char *const patterns[] = {
        /* Of every run. */
        "run.yaml", "metrics.jsonl", "privacy.jsonl", "model.safetensors",
        "optimizer-*.safetensors", "report.html", "events.out.tfevents.*",
        "fingerprints.json", "best.safetensors",
        /* Of a served run. */
        "models", "spool", "clients", "devices.jsonl",
        "evaluations.jsonl", "endpoint", "server.json", "join.token",
        "operator.token", "tls.crt", "tls.key", "holdout.jsonl",
        /* Of a sweep's run, and of a PyTorch simulation. */
        "sweep.json", "log.txt", "init.safetensors", "simulation.json",
    };
    /* clang-format on */
    for (size_t i = 0; i < RF_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static bool has_file(const char *folder, const char *name)
{
    rf_path path;
    return rf_path_join(&path, folder, name, &(rf_error){0}) == RF_OK &&
           rf_path_exists(path.text);
}

/* A run has both from before its first round. Either alone may be a user's. */
static bool holds_run(const char *folder)
{
    return has_file(folder, "run.yaml") && has_file(folder, "metrics.jsonl");
}

static rf_status refuse(const char *path, const char *folder, const char *name,
                        rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "cannot write %s: '%s' belongs to the run in %s; choose "
                   "another path",
                   path, name, folder);
}

/* Follows `route` one name at a time, as the kernel will once its missing
 * folders are made, and sets `end` to where it leads. Messages name `path`. */
static rf_status follow(rf_path *end, const char *route, const char *path,
                        rf_error *err)
{
    rf_path names, here = {"/"}, next;
    RF_TRY(rf_path_format(&names, err, "%s", route));
    if (route[0] != '/' && !realpath(".", here.text))
        return rf_fail_errno(err, "write", path);
    char *rest = NULL;
    for (const char *name = strtok_r(names.text, "/", &rest); name;
         name = strtok_r(NULL, "/", &rest)) {
        if (is_reserved(name) && holds_run(here.text))
            return refuse(path, here.text, name, err);
        if (strcmp(name, "..") == 0) {
            here = rf_path_parent(here.text);
        } else if (strcmp(name, ".") != 0) {
            RF_TRY(rf_path_join(&next, here.text, name, err));
            if (!realpath(next.text, here.text))
                here = next;
        }
    }
    *end = here;
    return RF_OK;
}

/* The first pass sees a run's file that is a link to elsewhere, and the second
 * a link from elsewhere to a run's file. */
rf_status rf_run_folder_check_output(const char *path, rf_error *err)
{
    rf_path real;
    RF_TRY(follow(&real, path, path, err));
    return follow(&(rf_path){0}, real.text, path, err);
}

rf_status rf_run_folder_check_links(const char *folder, const char *path,
                                    rf_error *err)
{
    if (!holds_run(folder))
        return RF_OK;
    rf_path parent = rf_path_parent(path), own;
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        if (!is_reserved(names.items[i]))
            continue;
        st = rf_path_join(&own, folder, names.items[i], err);
        if (st == RF_OK && (rf_path_is_same(own.text, path) ||
                            rf_path_is_same(own.text, parent.text)))
            st = refuse(path, folder, names.items[i], err);
    }
    rf_strings_clear(&names);
    return st;
}
