#include "server/holdout.h"

#include <math.h>

#include "core/memory.h"
#include "transport/protocol.h"

typedef struct {
    double loss, correct;
    rf_score_sums sums;

    /* The examples of all clients; and of those that gave an accuracy, counts
     * by class, and histograms. */
    uint64_t examples, classified, counted, ranked;
} pool;

struct rf_holdout {
    pool all;
    pool *by_keep[RF_KEEP_ALL + 1]; /* each made when first needed */
    json_t *by_owner;
    json_int_t owners;
};

rf_status rf_holdout_create(rf_holdout **out, rf_error *err)
{
    rf_holdout *holdout = rf_calloc(1, sizeof *holdout);
    if (!holdout || !(holdout->by_owner = json_array())) {
        free(holdout);
        return rf_fail_nomem(err);
    }
    *out = holdout;
    return RF_OK;
}

void rf_holdout_destroy(rf_holdout *holdout)
{
    if (!holdout)
        return;
    rf_score_sums_clear(&holdout->all.sums);
    for (size_t keep = 0; keep <= RF_KEEP_ALL; keep++) {
        if (holdout->by_keep[keep])
            rf_score_sums_clear(&holdout->by_keep[keep]->sums);
        free(holdout->by_keep[keep]);
    }
    json_decref(holdout->by_owner);
    free(holdout);
}

/* ---- Adding -------------------------------------------------------------- */

/* The result has the narrowest bins that both allow and that fit, so it does
 * not depend on the order of the clients. */
static rf_status merge_histogram(rf_histogram *ours, const rf_histogram *theirs,
                                 size_t most_bins, rf_error *err)
{
    uint32_t shift = ours->shift > theirs->shift ? ours->shift : theirs->shift;
    rf_histogram both;
    rf_status st =
        rf_histogram_allocate(&both, shift, ours->count + theirs->count, err);
    for (size_t i = 0, j = 0;
         st == RF_OK && (i < ours->count || j < theirs->count);) {
        uint32_t a = i < ours->count ? ours->bins[i] >> (shift - ours->shift)
                                     : UINT32_MAX,
                 b = j < theirs->count
                         ? theirs->bins[j] >> (shift - theirs->shift)
                         : UINT32_MAX;
        const rf_histogram *from = a <= b ? ours : theirs;
        size_t at = a <= b ? i++ : j++;
        rf_histogram_push(&both, a <= b ? a : b, from->positives[at],
                          from->negatives[at]);
    }
    rf_histogram_coarsen(&both, most_bins);
    rf_histogram_clear(ours);
    *ours = both;
    return st;
}

static rf_status merge_histograms(rf_score_sums *ours,
                                  const rf_score_sums *theirs, rf_error *err)
{
    if (!ours->histograms)
        ours->histograms =
            rf_calloc(theirs->histogram_count, sizeof *ours->histograms);
    if (!ours->histograms)
        return rf_fail_nomem(err);
    ours->histogram_count = theirs->histogram_count;
    for (size_t k = 0; k < ours->histogram_count; k++)
        RF_TRY(merge_histogram(&ours->histograms[k], &theirs->histograms[k],
                               rf_histogram_most_bins(ours->counts.classes),
                               err));
    return RF_OK;
}

static rf_status add_to(pool *p, rf_report report, const rf_score_sums *sums,
                        rf_error *err)
{
    double weight = (double)report.examples;
    p->examples += report.examples;
    p->loss += weight * report.loss;
    if (!isnan(report.accuracy)) {
        p->classified += report.examples;
        p->correct += weight * report.accuracy;
    }
    /* Names past the limit are left out. */
    for (const rf_named_sum *s = sums->named.items;
         s < sums->named.items + sums->named.count; s++)
        rf_named_sums_add(&p->sums.named, s->name, s->sum / s->weight, weight,
                          &(rf_error){0});

    rf_class_counts *ours = &p->sums.counts;
    const rf_class_counts *theirs = &sums->counts;
    size_t classes = theirs->classes;
    if (classes && ours->classes == 0)
        RF_TRY(rf_class_counts_allocate(ours, classes, theirs->confusion, err));
    if (classes == 0 || classes != ours->classes)
        return RF_OK;
    p->counted += report.examples;
    for (size_t i = 0; i < classes * RF_TOTALS; i++)
        ours->totals[i] += theirs->totals[i];
    for (size_t i = 0; ours->confusion && i < classes * classes; i++)
        ours->confusion[i] += theirs->confusion[i];
    if (sums->histogram_count == 0)
        return RF_OK;
    p->ranked += report.examples;
    return merge_histograms(&p->sums, sums, err);
}

rf_status rf_holdout_add(rf_holdout *holdout, const char *client, rf_keep keep,
                         rf_report report, const rf_score_sums *sums,
                         rf_error *err)
{
    rf_holdout *h = holdout;
    if (report.examples == 0)
        return RF_OK;
    if (!h->by_keep[keep] && !(h->by_keep[keep] = rf_calloc(1, sizeof(pool))))
        return rf_fail_nomem(err);
    RF_TRY(add_to(&h->all, report, sums, err));
    RF_TRY(add_to(h->by_keep[keep], report, sums, err));

    json_t *own = json_pack("{so sf}", "owner",
                            rf_json_of_text(rf_name_defused(client).text),
                            "keep", rf_keep_ratio(keep));
    own = rf_scores_add_sums(rf_scores_add_report(own, report), sums,
                             RF_OWNER_MATRIX_CLASSES);
    h->owners++;
    h->by_owner = rf_scores_rank_owner(h->by_owner, own, RF_LISTED_OWNERS);
    return h->by_owner ? RF_OK : rf_fail_nomem(err);
}

/* ---- Results ------------------------------------------------------------- */

static rf_report report_of(const pool *p)
{
    return (rf_report){p->examples, p->loss / fmax((double)p->examples, 1),
                       p->classified ? p->correct / (double)p->classified
                                     : NAN};
}

rf_report rf_holdout_report(const rf_holdout *holdout)
{
    return report_of(&holdout->all);
}

/* Says how many examples some scores are of, if that is not all. */
static json_t *add_coverage(json_t *object, const char *key, uint64_t examples,
                            const pool *p)
{
    return examples && examples < p->examples
               ? rf_json_set(object, key, json_integer((json_int_t)examples))
               : object;
}

static json_t *add_pool(json_t *object, const pool *p, size_t matrix_classes)
{
    object = rf_scores_add_report(object, report_of(p));
    object = rf_scores_add_sums(object, &p->sums, matrix_classes);
    object = add_coverage(object, "counted_examples", p->counted, p);
    return add_coverage(object, "auc_examples", p->ranked, p);
}

json_t *rf_holdout_json(const rf_holdout *holdout)
{
    json_t *by_keep = json_array();
    for (rf_keep keep = 0; keep <= RF_KEEP_ALL; keep++)
        if (holdout->by_keep[keep])
            by_keep = rf_json_append(
                by_keep,
                add_pool(json_pack("{sf}", "keep", rf_keep_ratio(keep)),
                         holdout->by_keep[keep], RF_KEEP_MATRIX_CLASSES));
    json_t *scores =
        add_pool(json_object(), &holdout->all, RF_MAX_MATRIX_CLASSES);
    scores = rf_json_set(scores, "by_keep", by_keep);
    scores = rf_json_set(scores, "owners", json_integer(holdout->owners));
    return rf_json_set(scores, "by_owner", json_copy(holdout->by_owner));
}
