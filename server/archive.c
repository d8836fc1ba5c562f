#include "server/archive.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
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

/* The accuracy, or where there is none the loss, decides. */
static double merit(rf_evaluation score)
{
    if (score.examples == 0)
        return -INFINITY;
    return isnan(score.accuracy) ? fmax(-score.loss, -DBL_MAX) : score.accuracy;
}

static void consider(rf_archive *a, const rf_metrics *metrics)
{
    rf_highlights *h = &a->highlights;
    rf_evaluation score =
        metrics->validation.examples ? metrics->validation : metrics->test;
    if (merit(score) >= merit(h->score)) {
        h->best = metrics->round;
        h->score = score;
    }
}

static rf_status copy(const char *path, const char *source, rf_error *err)
{
    rf_model *model;
    RF_TRY(rf_checkpoint_open(&model, source, err));
    rf_status st = rf_checkpoint_write(path, model, RF_STORE_FLOAT32, err);
    rf_model_destroy(model);
    return st;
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
    return copy(path, source, err);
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

static rf_status keep_latest(rf_archive *a, uint64_t round, rf_error *err)
{
    rf_path latest, kept;
    RF_TRY(rf_path_join(&latest, a->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_archive_path(&kept, a, round, err));
    a->highlights.latest = round;
    return mirror(kept.text, latest.text, err);
}

static rf_status keep_best(const rf_archive *a, rf_error *err)
{
    rf_path best, kept;
    RF_TRY(rf_path_join(&best, a->folder, RF_BEST_FILE, err));
    RF_TRY(rf_archive_path(&kept, a, a->highlights.best, err));
    return mirror(best.text, kept.text, err);
}

rf_status rf_archive_add(rf_archive *archive, const rf_metrics *metrics,
                         rf_error *err)
{
    if (rf_settings_scores(archive->settings, metrics->round))
        archive->highlights.evaluated = metrics->round;
    consider(archive, metrics);
    RF_TRY(keep_latest(archive, metrics->round, err));
    const rf_highlights *h = &archive->highlights;
    if (h->best == metrics->round && h->score.examples)
        RF_TRY(rf_archive_detach(archive, err));
    if (h->best == metrics->round)
        RF_TRY(keep_best(archive, err));
    return prune(archive, metrics->round, err);
}

rf_status rf_archive_detach(const rf_archive *archive, rf_error *err)
{
    rf_path latest, kept;
    RF_TRY(rf_path_join(&latest, archive->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_archive_path(&kept, archive, archive->highlights.latest, err));
    if (!rf_path_is_same(kept.text, latest.text))
        return RF_OK;
    RF_TRY(copy(kept.text, latest.text, err));
    return keep_best(archive, err);
}

/* ---- After a restart ----------------------------------------------------- */

typedef struct {
    rf_archive *archive;
    uint64_t claimed; /* by best.safetensors; or 0 */
    uint64_t best;    /* the same, if that round was scored */
    uint64_t last;    /* that was scored */
} survey;

/* A file that is missing or damaged claims nothing, and is replaced. */
static rf_status read_claim(survey *s, rf_error *err)
{
    rf_path path;
    rf_model *model;
    RF_TRY(rf_path_join(&path, s->archive->folder, RF_BEST_FILE, err));
    rf_status st = rf_checkpoint_open(&model, path.text, err);
    if (st != RF_OK)
        return st == RF_EINVAL ? RF_OK : st;
    const char *round = rf_model_get(model, RF_KEY_ROUND);
    if (round)
        rf_parse_count(&s->claimed, round);
    rf_model_destroy(model);
    return RF_OK;
}

/* A round counts only while its model is there to be served. */
static rf_status survey_round(const json_t *record, void *context,
                              rf_error *err)
{
    survey *s = context;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    rf_path path;
    RF_TRY(rf_archive_path(&path, s->archive, round, err));
    if (!rf_path_exists(path.text))
        return RF_OK;
    if (rf_settings_scores(s->archive->settings, round))
        s->archive->highlights.evaluated = round;
    if (json_object_get(record, "validation_loss") ||
        json_object_get(record, "test_loss")) {
        s->last = round;
        s->best = round == s->claimed ? round : s->best;
    }
    return RF_OK;
}

rf_status rf_archive_open(rf_archive *archive, uint64_t rounds_done,
                          rf_score_fn *score, void *context, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, archive->folder, FOLDER, err));
    RF_TRY(rf_folder_create(path.text, err));
    archive->highlights = (rf_highlights){0};
    if (rounds_done == 0)
        return RF_OK;

    survey s = {archive};
    RF_TRY(keep_latest(archive, rounds_done, err));
    RF_TRY(read_claim(&s, err));
    RF_TRY(rf_journal_read(archive->folder, RF_METRICS_FILE, survey_round, &s,
                           err));
    uint64_t rounds[] = {s.best == s.last ? 0 : s.best, s.last};
    for (size_t i = 0; i < RF_COUNT(rounds); i++) {
        rf_metrics metrics = {rounds[i]};
        if (metrics.round == 0)
            continue;
        RF_TRY(rf_archive_path(&path, archive, metrics.round, err));
        RF_TRY(score(&metrics, path.text, context, err));
        consider(archive, &metrics);
    }
    consider(archive, &(rf_metrics){rounds_done});
    RF_TRY(keep_best(archive, err));
    return prune(archive, rounds_done, err);
}
