#include "server/best.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "server/journal.h"

const char *const rf_builtin_scores[] = {"loss",     "accuracy",          "auc",
                                         "macro_f1", "balanced_accuracy", NULL};

static const char *const prefixes[] = {[RF_NO_SET] = "",
                                       [RF_VALIDATION_SET] = "validation_",
                                       [RF_CUT_VALIDATION_SET] =
                                           "cut_validation_",
                                       [RF_HOLDOUT_SET] = "holdout_"};

/* Moves `*text` past the prefix, if it begins so. */
static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    if (found)
        *text += strlen(prefix);
    return found;
}

static rf_choosing_set skip_set(const char **text)
{
    for (size_t set = RF_NO_SET + 1; set < RF_COUNT(prefixes); set++)
        if (skip(text, prefixes[set]))
            return (rf_choosing_set)set;
    return RF_NO_SET;
}

rf_status rf_criterion_parse(rf_criterion *out, const char *text, rf_error *err)
{
    bool lowest = skip(&text, "min:"), highest = !lowest && skip(&text, "max:");
    if (skip(&text, "test_") || skip(&text, "cut_test_"))
        return rf_fail(err, RF_EINVAL,
                       "the test set never chooses a model, or its scores "
                       "would flatter it; give '%.40s', which --validation or "
                       "--holdout then measures",
                       text);
    if (strcmp(text, "train_loss") == 0)
        return rf_fail(err, RF_EINVAL,
                       "train_loss is of the clients' steps, and scores no "
                       "round's model; give 'loss'");
    rf_criterion c = {skip_set(&text)};
    if (rf_word_index(rf_builtin_scores, text) < 0) {
        RF_TRY(rf_named_sums_add(&(rf_named_sums){0}, text, 0, 1, err));
        c.lowest = lowest;
    } else {
        c.lowest = strcmp(text, "loss") == 0;
        if (c.lowest ? highest : lowest)
            return rf_fail(err, RF_EINVAL, "the best %s is the %s", text,
                           c.lowest ? "lowest" : "highest");
    }
    snprintf(c.score, sizeof c.score, "%s", text);
    *out = c;
    return RF_OK;
}

rf_score_key rf_criterion_key(const rf_criterion *criterion, const char *score)
{
    rf_score_key key;
    snprintf(key.text, sizeof key.text, "%s%s", prefixes[criterion->set],
             score);
    return key;
}

/* To the ten digits that a file of records keeps. A score then compares the
 * same after a restart, and in whatever order devices' sums were added. */
static double as_recorded(double score)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.9e", score);
    return strtod(digits, NULL);
}

void rf_best_consider(rf_best *best, const rf_criterion *criterion,
                      const json_t *record, bool kept)
{
    const rf_criterion *c = criterion;
    uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
    bool scored = json_object_get(record, rf_criterion_key(c, "loss").text);
    if (c->set == RF_NO_SET || round <= best->judged ||
        !(scored || json_object_get(record, RF_KEY_CLOSED)))
        return;
    best->judged = round;
    double score = rf_score_at(record, rf_criterion_key(c, c->score).text),
           merit = as_recorded(c->lowest ? -score : score);
    if (scored && best->leader)
        best->stale++;
    if (isnan(merit))
        return;
    if (!best->leader || merit > best->highest) {
        best->leader = round;
        best->highest = merit;
        best->stale = 0;
    }
    if (kept && (!best->round || merit >= best->merit)) {
        best->round = round;
        best->merit = merit;
        best->accuracy =
            rf_score_at(record, rf_criterion_key(c, "accuracy").text);
    }
}

typedef struct {
    uint64_t round;
    json_t *scores;
    bool closed; /* later lines have scores that came too late to count */
} reading;

static rf_status take_scores(const json_t *record, void *context, rf_error *err)
{
    static const char *const sets[] = {"test_", "validation_", "holdout_",
                                       "cut_"};
    reading *r = context;
    if (r->closed || (uint64_t)rf_json_integer_at(record, "round") != r->round)
        return RF_OK;
    r->closed = json_object_get(record, RF_KEY_CLOSED);
    for (size_t i = 0; i < RF_COUNT(sets); i++)
        r->scores = rf_scores_put(r->scores, sets[i],
                                  rf_scores_behind(record, sets[i]));
    return r->scores ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_best_read_scores(json_t **out, const char *folder, uint64_t round,
                              rf_error *err)
{
    reading r = {round, json_object()};
    rf_status st = r.scores ? rf_journal_read(folder, RF_METRICS_FILE,
                                              take_scores, &r, err)
                            : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_journal_read(folder, RF_HOLDOUT_FILE, take_scores, &r, err);
    if (st != RF_OK) {
        json_decref(r.scores);
        return st;
    }
    *out = r.scores;
    return RF_OK;
}
