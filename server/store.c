#include "server/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/checkpoint.h"

struct rf_store {
    int lock; /* the folder itself */
    rf_path options, model, metrics;
};

bool rf_store_holds_run(const char *folder)
{
    static const char *const names[] = {RF_RUN_FILE, RF_MODEL_FILE,
                                        RF_METRICS_FILE};
    for (size_t i = 0; i < RF_COUNT(names); i++) {
        rf_path path;
        rf_error ignored;
        if (rf_path_join(&path, folder, names[i], &ignored) == RF_OK &&
            rf_path_exists(path.text))
            return true;
    }
    return false;
}

bool rf_store_is_in_use(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool in_use = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0;
    if (fd >= 0)
        close(fd);
    return in_use;
}

/* The check above holds the lock for an instant, so one refusal proves nothing.
 * Some network file systems cannot lock at all; a run may still use them. */
static bool lock_is_taken(int fd)
{
    for (int tries = 20; tries > 0; tries--, usleep(10000))
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return false;
    return true;
}

static rf_status take_folder(rf_store *store, const char *folder, rf_error *err)
{
    RF_TRY(rf_path_join(&store->options, folder, RF_RUN_FILE, err));
    RF_TRY(rf_path_join(&store->model, folder, RF_MODEL_FILE, err));
    RF_TRY(rf_path_join(&store->metrics, folder, RF_METRICS_FILE, err));
    RF_TRY(rf_folder_create(folder, err));
    store->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->lock < 0)
        return rf_fail_errno(err, "open", folder);
    if (lock_is_taken(store->lock))
        return rf_fail(err, RF_EINVAL,
                       "another process is running in %s; stop it, or choose "
                       "another --out",
                       folder);
    rf_draft_sweep(store->options.text);
    rf_draft_sweep(store->model.text);
    return RF_OK;
}

rf_status rf_store_open(rf_store **out, const char *folder, rf_error *err)
{
    rf_store *store = rf_calloc(1, sizeof *store);
    if (!store)
        return rf_fail_nomem(err);
    store->lock = -1;
    rf_status st = take_folder(store, folder, err);
    if (st != RF_OK) {
        rf_store_close(store);
        return st;
    }
    *out = store;
    return RF_OK;
}

void rf_store_close(rf_store *store)
{
    if (store && store->lock >= 0)
        close(store->lock);
    free(store);
}

rf_status rf_store_write_options(const rf_store *store, const char *text,
                                 rf_error *err)
{
    return rf_file_replace(store->options.text, text, err);
}

/* The round of a whole line of metrics, or UINT64_MAX if it is torn. */
static rf_status read_round(uint64_t *out, const char *line, size_t length,
                            rf_error *err)
{
    json_t *record = NULL;
    if (line[length - 1] == '\n' &&
        rf_json_load(&record, line, length, err) == RF_ENOMEM)
        return RF_ENOMEM;
    json_int_t round = rf_json_integer_at(record, "round");
    json_decref(record);
    *out = round > 0 ? (uint64_t)round : UINT64_MAX;
    return RF_OK;
}

/* A commit that died leaves at most one line too many, whole or torn. More than
 * that means that the model is older than the log, which is not ours to cut. */
static rf_status trim_metrics(const char *path, uint64_t round, rf_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? RF_OK : rf_fail_errno(err, "read", path);
    char *line = NULL;
    size_t capacity = 0, surplus = 0;
    off_t at = 0, kept = 0;
    rf_status st = RF_OK;
    for (ssize_t length;
         st == RF_OK && (length = getline(&line, &capacity, file)) > 0;) {
        uint64_t own = UINT64_MAX;
        st = read_round(&own, line, (size_t)length, err);
        at += length;
        if (own <= round) {
            kept = at;
            surplus = 0;
        } else {
            surplus += strspn(line, " \t\r\n") < (size_t)length;
        }
    }
    if (st == RF_OK && !feof(file))
        st = rf_fail_errno(err, "read", path);
    free(line);
    fclose(file);
    if (st == RF_OK && surplus > 1)
        return rf_fail(
            err, RF_EINVAL,
            "%s goes on past round %zu, which is as far as " RF_MODEL_FILE
            " has come; to go back to that round, remove the later lines and "
            "resume, or else restore the later model",
            path, (size_t)round);
    if (st == RF_OK && kept < at && truncate(path, kept) != 0)
        return rf_fail_errno(err, "trim", path);
    return st;
}

rf_status rf_store_load(rf_model **model, uint64_t *round, rf_store *store,
                        rf_error *err)
{
    rf_model *loaded = NULL;
    uint64_t done = 0;
    rf_status st = RF_OK;
    if (rf_path_exists(store->model.text)) {
        RF_TRY(rf_checkpoint_open(&loaded, store->model.text, err));
        const char *text = rf_model_get(loaded, RF_KEY_ROUND);
        if (!text || !rf_parse_count(&done, text))
            st = rf_fail(err, RF_EINVAL,
                         "%s does not say which round it ends; start a new run "
                         "from it with --init",
                         store->model.text);
    }
    if (st == RF_OK)
        st = trim_metrics(store->metrics.text, done, err);
    if (st != RF_OK) {
        rf_model_destroy(loaded);
        return st;
    }
    *model = loaded;
    *round = done;
    return RF_OK;
}

static rf_status append(const char *path, const char *text, rf_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0)
        return rf_fail_errno(err, "write", path);
    off_t before = lseek(fd, 0, SEEK_END);
    rf_status st = rf_write_all(fd, text, strlen(text), path, err);
    if (st == RF_OK && fsync(fd) != 0)
        st = rf_fail_errno(err, "write", path);
    if (st != RF_OK && ftruncate(fd, before) != 0)
        rf_error_prefix(err, "the log has a torn line, which resuming drops");
    close(fd);
    return st;
}

rf_status rf_store_commit(rf_store *store, rf_model *model,
                          const rf_metrics *metrics, rf_error *err)
{
    RF_TRY(rf_model_set(model, RF_KEY_ROUND,
                        rf_decimal_of((double)metrics->round).text, err));

    /* Round 0 makes the empty log, and the model's sync of the folder covers
     * it. */
    char *record = rf_json_finish(rf_metrics_json(metrics));
    char *line = record ? rf_format("%s\n", record) : NULL;
    rf_status st =
        line ? append(store->metrics.text, metrics->round ? line : "", err)
             : rf_fail_nomem(err);
    free(record);
    free(line);
    return st == RF_OK ? rf_checkpoint_write(store->model.text, model,
                                             RF_STORE_FLOAT32, err)
                       : st;
}
