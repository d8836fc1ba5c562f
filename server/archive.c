#include "server/archive.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/checkpoint.h"
#include "server/journal.h"
#include "server/store.h"

#define FOLDER "models"
#define PREFIX "round-"

rf_status rf_archive_path(rf_path *out, const rf_archive *archive,
                          uint64_t round, rf_error *err)
{
    return rf_path_format(out, err,
                          "%s/" FOLDER "/" PREFIX "%" PRIu64 ".safetensors",
                          archive->folder, round);
}

static void consider(rf_archive *a, uint64_t round, double accuracy)
{
    rf_highlights *h = &a->highlights;
    if (rf_settings_scores(a->settings, round))
        h->evaluated = round;
    if (accuracy >= h->accuracy) {
        h->best = round;
        h->accuracy = accuracy;
    }
}

/* Gives `path` the contents of `source`: by a hard link, or where there are
 * none by writing them again. */
static rf_status mirror(const char *path, const char *source, rf_error *err)
{
    if (rf_path_is_same(path, source))
        return RF_OK;
    rf_path folder = rf_path_parent(path), hidden;
    RF_TRY(rf_path_join(&hidden, folder.text, ".link", err));
    unlink(hidden.text);
    if (link(source, hidden.text) == 0)
        return rename(hidden.text, path) == 0
                   ? rf_folder_sync(folder.text, err)
                   : rf_fail_errno(err, "write", path);

    rf_model *model;
    RF_TRY(rf_checkpoint_open(&model, source, err));
    rf_status st = rf_checkpoint_write(path, model, RF_STORE_FLOAT32, err);
    rf_model_destroy(model);
    return st;
}

static rf_status prune(const rf_archive *a, uint64_t latest, rf_error *err)
{
    rf_path folder, path;
    RF_TRY(rf_path_join(&folder, a->folder, FOLDER, err));
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder.text, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        const char *name = names.items[i];
        uint64_t round = strncmp(name, PREFIX, strlen(PREFIX)) == 0
                             ? strtoull(name + strlen(PREFIX), NULL, 10)
                             : latest;
        if (round >= latest || latest - round < a->recent ||
            round == a->highlights.best || round == a->highlights.evaluated)
            continue;
        st = rf_archive_path(&path, a, round,
                             err); /* so only our own names go */
        if (st == RF_OK)
            unlink(path.text);
    }
    rf_strings_clear(&names);
    return st;
}

static rf_status keep(rf_archive *a, uint64_t round, bool new_best,
                      rf_error *err)
{
    rf_path latest, kept, best;
    RF_TRY(rf_path_join(&latest, a->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_path_join(&best, a->folder, RF_BEST_FILE, err));
    RF_TRY(rf_archive_path(&kept, a, round, err));
    RF_TRY(mirror(kept.text, latest.text, err));
    RF_TRY(rf_archive_path(&kept, a, a->highlights.best, err));
    if (new_best)
        RF_TRY(mirror(best.text, kept.text, err));
    return prune(a, round, err);
}

rf_status rf_archive_add(rf_archive *archive, const rf_metrics *metrics,
                         rf_error *err)
{
    rf_evaluation score =
        metrics->validation.examples ? metrics->validation : metrics->test;
    consider(archive, metrics->round, score.examples ? score.accuracy : -1);
    return keep(archive, metrics->round,
                archive->highlights.best == metrics->round, err);
}

typedef struct {
    rf_archive *archive;
    uint64_t latest;
} survey;

/* A round counts only while its model is there to be served. */
static rf_status survey_round(const json_t *record, void *context,
                              rf_error *err)
{
    const survey *s = context;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    const json_t *score = json_object_get(record, "validation_accuracy");
    if (!score)
        score = json_object_get(record, "test_accuracy");
    rf_path path;
    RF_TRY(rf_archive_path(&path, s->archive, round, err));
    if (round == s->latest || rf_path_exists(path.text))
        consider(s->archive, round,
                 json_is_number(score) ? json_number_value(score) : -1);
    return RF_OK;
}

rf_status rf_archive_open(rf_archive *archive, uint64_t rounds_done,
                          rf_error *err)
{
    rf_path folder;
    RF_TRY(rf_path_join(&folder, archive->folder, FOLDER, err));
    RF_TRY(rf_folder_create(folder.text, err));
    archive->highlights = (rf_highlights){.best = rounds_done, .accuracy = -1};
    if (rounds_done == 0)
        return RF_OK;

    RF_TRY(rf_journal_read(archive->folder, RF_METRICS_FILE, survey_round,
                           &(survey){archive, rounds_done}, err));
    return keep(archive, rounds_done, true, err);
}
