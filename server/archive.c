#include "server/archive.h"

#include <inttypes.h>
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

static rf_status prune(const rf_archive *a, rf_error *err)
{
    if (!a->recent)
        return RF_OK;
    uint64_t latest = a->highlights.latest;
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

static rf_status keep_latest(const rf_archive *a, rf_error *err)
{
    rf_path latest, kept;
    RF_TRY(rf_path_join(&latest, a->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_archive_path(&kept, a, a->highlights.latest, err));
    return mirror(kept.text, latest.text, err);
}

/* Without models/, only the latest model can have become the best. */
static rf_status keep_best(const rf_archive *a, rf_error *err)
{
    const rf_highlights *h = &a->highlights;
    if (!a->recent && h->best != h->latest)
        return RF_OK;
    rf_path best, kept;
    RF_TRY(rf_path_join(&best, a->folder, RF_BEST_FILE, err));
    RF_TRY(a->recent ? rf_archive_path(&kept, a, h->best, err)
                     : rf_path_join(&kept, a->folder, RF_MODEL_FILE, err));
    return mirror(best.text, kept.text, err);
}

static void consider(rf_archive *a, const json_t *record, bool kept)
{
    rf_highlights *h = &a->highlights;
    rf_best_consider(&h->choice, a->criterion, record, kept);
    h->best = h->choice.round ? h->choice.round : h->latest;
}

rf_status rf_archive_judge(rf_archive *archive, const json_t *record,
                           rf_error *err)
{
    const rf_highlights *h = &archive->highlights;
    consider(archive, record, true);
    if (h->choice.round == h->latest)
        RF_TRY(rf_archive_detach(archive, err));
    RF_TRY(keep_best(archive, err));
    return prune(archive, err);
}

rf_status rf_archive_add(rf_archive *archive, const json_t *record,
                         rf_error *err)
{
    rf_highlights *h = &archive->highlights;
    h->latest = (uint64_t)rf_json_integer_at(record, "round");
    if (rf_settings_scores(archive->settings, h->latest))
        h->evaluated = h->latest;
    if (archive->recent)
        RF_TRY(keep_latest(archive, err));
    return rf_archive_judge(archive, record, err);
}

rf_status rf_archive_detach(const rf_archive *archive, rf_error *err)
{
    rf_path latest, kept;
    RF_TRY(rf_path_join(&latest, archive->folder, RF_MODEL_FILE, err));
    RF_TRY(rf_archive_path(&kept, archive, archive->highlights.latest, err));
    if (!archive->recent || !rf_path_is_same(kept.text, latest.text))
        return RF_OK;
    RF_TRY(copy(kept.text, latest.text, err));
    return keep_best(archive, err);
}

/* ---- After a restart ----------------------------------------------------- */

rf_status rf_archive_read_best(uint64_t *round, const char *folder,
                               rf_error *err)
{
    rf_path path;
    rf_model *model;
    RF_TRY(rf_path_join(&path, folder, RF_BEST_FILE, err));
    *round = 0;
    if (!rf_path_exists(path.text))
        return RF_OK;
    rf_status st = rf_checkpoint_open(&model, path.text, err);
    if (st != RF_OK)
        return st == RF_EINVAL ? RF_OK : st;
    const char *text = rf_model_get(model, RF_KEY_ROUND);
    if (text)
        rf_parse_count(round, text);
    rf_model_destroy(model);
    return RF_OK;
}

typedef struct {
    rf_archive *archive;
    uint64_t claimed; /* by best.safetensors; or 0 */
} survey;

static rf_status survey_round(const json_t *record, void *context,
                              rf_error *err)
{
    const survey *s = context;
    rf_archive *a = s->archive;
    rf_highlights *h = &a->highlights;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    if (round > h->latest) /* the run has gone back */
        return RF_OK;
    rf_path path;
    RF_TRY(rf_archive_path(&path, a, round, err));
    bool kept = a->recent ? rf_path_exists(path.text)
                          : round == s->claimed || round == h->latest;
    if (kept && round > h->evaluated && rf_settings_scores(a->settings, round))
        h->evaluated = round;
    consider(a, record, kept);
    return RF_OK;
}

static rf_status survey_tally(const json_t *record, void *context,
                              rf_error *err)
{
    return json_object_get(record, RF_KEY_CLOSED)
               ? survey_round(record, context, err)
               : RF_OK;
}

/* The best model outlives the loss of models/. */
static rf_status restock(const survey *s, rf_error *err)
{
    const rf_archive *a = s->archive;
    rf_path best, kept;
    RF_TRY(keep_latest(a, err));
    RF_TRY(rf_path_join(&best, a->folder, RF_BEST_FILE, err));
    RF_TRY(rf_archive_path(&kept, a, s->claimed, err));
    return s->claimed && s->claimed < a->highlights.latest &&
                   !rf_path_exists(kept.text)
               ? mirror(kept.text, best.text, err)
               : RF_OK;
}

rf_status rf_archive_open(rf_archive *archive, uint64_t rounds_done,
                          rf_error *err)
{
    const char *folder = archive->folder;
    rf_path models;
    RF_TRY(rf_path_join(&models, folder, FOLDER, err));
    if (archive->recent)
        RF_TRY(rf_folder_create(models.text, err));
    archive->highlights = (rf_highlights){rounds_done, rounds_done};
    if (rounds_done == 0)
        return RF_OK;

    survey s = {archive};
    RF_TRY(rf_archive_read_best(&s.claimed, folder, err));
    if (archive->recent)
        RF_TRY(restock(&s, err));
    RF_TRY(rf_journal_read(folder, RF_METRICS_FILE, survey_round, &s, err));
    RF_TRY(rf_journal_read(folder, RF_HOLDOUT_FILE, survey_tally, &s, err));
    if (archive->recent || s.claimed != archive->highlights.best)
        RF_TRY(keep_best(archive, err));
    return prune(archive, err);
}
