#include "cli/best.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/console.h"
#include "cli/run.h"
#include "cli/run_file.h"
#include "core/memory.h"

static rf_score_key key_of(const rf_archive *archive)
{
    return rf_criterion_key(archive->criterion, archive->criterion->score);
}

static bool stopped_early(const rf_archive *archive)
{
    return rf_archive_is_final(archive) &&
           archive->highlights.latest < archive->settings->rounds;
}

/* Whether the score is built in and comes from counts by class, of which the
 * record has none. */
static bool lacks_counts(const rf_criterion *c, const json_t *record)
{
    return rf_word_index(rf_builtin_scores, c->score) >= 0 &&
           strcmp(c->score, "accuracy") != 0 &&
           !json_object_get(record, rf_criterion_key(c, "macro_f1").text);
}

/* A model whose loss is not finite lacks other scores too, but may recover. */
rf_status best_check_score(const rf_archive *archive, const json_t *record,
                           rf_error *err)
{
    const rf_criterion *c = archive->criterion;
    if (c->set == RF_NO_SET || archive->highlights.choice.leader ||
        isnan(rf_score_at(record, rf_criterion_key(c, "loss").text)) ||
        !isnan(rf_score_at(record, key_of(archive).text)))
        return RF_OK;
    if (c->set == RF_HOLDOUT_SET && lacks_counts(c, record))
        return rf_fail(
            err, RF_EINVAL,
            "--best: the first evaluation has no %s, which takes a "
            "client with predictions for %d held-out examples; start "
            "a new run with --validation, a larger --holdout or "
            "another score",
            key_of(archive).text, RF_LEAST_COUNTED_EXAMPLES);
    return rf_fail(err, RF_EINVAL,
                   "--best: the first evaluation has no %s; start a new run "
                   "with another score",
                   key_of(archive).text);
}

void best_announce(const rf_archive *archive, const options *o)
{
    const rf_highlights *h = &archive->highlights;
    if (run_asks_for_best(o) && h->choice.round == 0)
        console_warn("no round has a %s, so " RF_BEST_FILE
                     " is the latest model",
                     key_of(archive).text);
    else if (stopped_early(archive) && !o->quiet)
        console_note("the run stops after round %" PRIu64
                     " of %zu, with no better %s in %zu evaluation%s; round "
                     "%" PRIu64
                     " is the best, and a larger --patience resumes it",
                     h->latest, archive->settings->rounds, key_of(archive).text,
                     h->choice.stale, h->choice.stale == 1 ? "" : "s", h->best);
}

rf_status best_add_to_summary(json_t **summary, const rf_archive *archive,
                              rf_error *err)
{
    const rf_highlights *h = &archive->highlights;
    json_t *scores;
    RF_TRY(rf_best_read_scores(&scores, archive->folder, h->best, err));
    *summary = rf_scores_put(
        *summary, "",
        json_pack("{sb sI ss? so}", "stopped_early", stopped_early(archive),
                  "best_round", (json_int_t)h->best, "best_by",
                  h->choice.round ? key_of(archive).text : NULL, "best",
                  scores));
    return *summary ? RF_OK : rf_fail_nomem(err);
}

static void show_test_scores(const json_t *scores)
{
    double loss = rf_score_at(scores, "test_loss"),
           accuracy = rf_score_at(scores, "test_accuracy");
    if (!isnan(accuracy))
        console_row("best on the test set", "accuracy %.2f%%, loss %.4f",
                    100 * accuracy, loss);
    else if (!isnan(loss))
        console_row("best on the test set", "loss %.4f", loss);
}

rf_status best_show(const rf_archive *archive, rf_error *err)
{
    const rf_highlights *h = &archive->highlights;
    if (h->choice.round == 0)
        return RF_OK;
    rf_path path;
    json_t *scores;
    RF_TRY(rf_path_join(&path, archive->folder, RF_BEST_FILE, err));
    RF_TRY(rf_best_read_scores(&scores, archive->folder, h->best, err));
    rf_score_key key = key_of(archive);
    if (stopped_early(archive))
        console_row("stopped early", "no better %s within --patience %zu",
                    key.text, archive->criterion->patience);
    console_row("best round", "%" PRIu64 ", with %s %.4g", h->best, key.text,
                rf_score_at(scores, key.text));
    if (h->best != h->latest)
        show_test_scores(scores);
    console_row("best model", "%s", path.text);
    json_decref(scores);
    return RF_OK;
}

/* A run file that cannot be read asks for nothing. */
static bool asked_for_best(const char *folder)
{
    options stored = {0};
    rf_error ignored;
    bool asked = run_file_is_ours(folder) &&
                 options_read(&stored, SERVE, 0, NULL, &ignored) == RF_OK &&
                 run_file_read(&stored, folder, FROM_FILE, &ignored) == RF_OK &&
                 run_asks_for_best(&stored);
    options_clear(&stored);
    return asked;
}

rf_status best_locate(rf_path *out, const char *path, bool quiet, rf_error *err)
{
    uint64_t round = 0;
    if (asked_for_best(path))
        RF_TRY(rf_archive_read_best(&round, path, err));
    if (round == 0)
        return rf_path_format(out, err, "%s", path);
    if (!quiet)
        console_note("using the run's best model, of round %" PRIu64
                     "; its latest is " RF_MODEL_FILE,
                     round);
    return rf_path_join(out, path, RF_BEST_FILE, err);
}
