#include "transport/sums.h"

#include "core/memory.h"

/* Of any one count, so that those of a million devices still add up exactly. */
#define MOST_COUNT UINT32_MAX

rf_status rf_poll_pack_with_sums(rf_packed *out, Rf__Pb__Poll poll,
                                 const rf_score_sums *sums, rf_error *err)
{
    Rf__Pb__Poll__Score score = *poll.score;
    poll.score = &score;
    size_t classes = sums->counts.classes;
    score.n_totals = classes * RF_TOTALS;
    score.totals = sums->counts.totals;
    score.n_confusion = sums->counts.confusion ? classes * classes : 0;
    score.confusion = sums->counts.confusion;

    Rf__Pb__NamedScore named[RF_MAX_NAMED_SCORES],
        *named_list[RF_MAX_NAMED_SCORES];
    score.named = named_list;
    for (size_t i = 0; i < sums->named.count; i++) {
        const rf_named_sum *own = &sums->named.items[i];
        rf__pb__named_score__init(&named[i]);
        named[i].name = (char *)own->name;
        named[i].mean = own->sum / own->weight;
        named_list[score.n_named++] = &named[i];
    }

    Rf__Pb__Histogram *histograms =
                          rf_malloc(sums->histogram_count, sizeof *histograms),
                      *histogram_list[RF_MAX_MATRIX_CLASSES];
    if (!histograms)
        return rf_fail_nomem(err);
    score.histograms = histogram_list;
    for (size_t i = 0; i < sums->histogram_count; i++) {
        const rf_histogram *own = &sums->histograms[i];
        Rf__Pb__Histogram *h = &histograms[i];
        rf__pb__histogram__init(h);
        h->shift = own->shift;
        h->n_bins = h->n_positives = h->n_negatives = own->count;
        h->bins = own->bins;
        h->positives = own->positives;
        h->negatives = own->negatives;
        histogram_list[score.n_histograms++] = h;
    }
    rf_status st = rf_message_pack(out, &poll.base, err);
    free(histograms);
    return st;
}

/* Of `count` numbers that are `stride` apart; UINT64_MAX if one is too large.
 */
static uint64_t sum_of(const uint64_t *numbers, size_t count, size_t stride)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (numbers[i * stride] > MOST_COUNT)
            return UINT64_MAX;
        sum += numbers[i * stride];
    }
    return sum;
}

static bool counts_agree(const rf_class_counts *c, uint64_t all)
{
    size_t n = c->classes;
    if (all == 0 || all > MOST_COUNT ||
        sum_of(c->totals + RF_GUESSED, n, RF_TOTALS) != all)
        return false;
    for (size_t k = 0; k < n; k++) {
        const uint64_t *t = c->totals + k * RF_TOTALS;
        if (t[RF_CORRECT] > t[RF_ACTUAL] || t[RF_CORRECT] > t[RF_GUESSED])
            return false;
        if (c->confusion &&
            (sum_of(c->confusion + k * n, n, 1) != t[RF_ACTUAL] ||
             sum_of(c->confusion + k, n, n) != t[RF_GUESSED] ||
             c->confusion[k * n + k] != t[RF_CORRECT]))
            return false;
    }
    return true;
}

static bool histogram_is_sound(const Rf__Pb__Histogram *h, size_t most_bins,
                               uint64_t positives, uint64_t negatives)
{
    size_t n = h->n_bins;
    if (n == 0 || n > most_bins || h->n_positives != n || h->n_negatives != n ||
        h->shift > RF_MAX_SHIFT || h->bins[n - 1] > RF_LAST_KEY >> h->shift)
        return false;
    for (size_t i = 1; i < n; i++)
        if (h->bins[i] <= h->bins[i - 1])
            return false;
    return sum_of(h->positives, n, 1) == positives &&
           sum_of(h->negatives, n, 1) == negatives;
}

static rf_status read_classes(rf_received_sums *out,
                              const Rf__Pb__Poll__Score *score, rf_error *err)
{
    size_t classes = score->n_totals / RF_TOTALS,
           first = rf_first_ranked_class(classes);
    bool few = classes <= RF_MAX_MATRIX_CLASSES;
    if (classes == 0 || classes > RF_MAX_SCORED_CLASSES ||
        score->n_totals % RF_TOTALS ||
        score->n_confusion != (few ? classes * classes : 0) ||
        (score->n_histograms &&
         (!few || score->n_histograms != classes - first)))
        return rf_fail(err, RF_EINVAL,
                       "%zu totals do not go with %zu cells and %zu histograms",
                       score->n_totals, score->n_confusion,
                       score->n_histograms);
    rf_class_counts *counts = &out->sums.counts;
    *counts = (rf_class_counts){classes, score->totals,
                                few ? score->confusion : NULL};
    uint64_t all = sum_of(counts->totals + RF_ACTUAL, classes, RF_TOTALS);
    if (!counts_agree(counts, all))
        return rf_fail(err, RF_EINVAL, "the counts by class do not add up");

    for (size_t i = 0; i < score->n_histograms; i++) {
        const Rf__Pb__Histogram *h = score->histograms[i];
        uint64_t own = counts->totals[(first + i) * RF_TOTALS + RF_ACTUAL];
        if (!histogram_is_sound(h, rf_histogram_most_bins(classes), own,
                                all - own))
            return rf_fail(err, RF_EINVAL,
                           "the histogram of class %zu is malformed, or does "
                           "not add up to its counts",
                           first + i);
        out->histograms[out->sums.histogram_count++] = (rf_histogram){
            h->shift, h->n_bins, h->bins, h->positives, h->negatives};
    }
    return RF_OK;
}

rf_status rf_sums_read(rf_received_sums *out, const Rf__Pb__Poll__Score *score,
                       rf_error *err)
{
    out->sums = (rf_score_sums){.histograms = out->histograms};
    if (score->examples == 0)
        return RF_OK;
    for (size_t i = 0; i < score->n_named; i++)
        RF_TRY(rf_named_sums_add(&out->sums.named, score->named[i]->name,
                                 score->named[i]->mean, 1, err));
    return score->n_totals || score->n_confusion || score->n_histograms
               ? read_classes(out, score, err)
               : RF_OK;
}
