#include "core/predictions.h"

#include <inttypes.h>
#include <string.h>

#include "core/memory.h"

static bool keeps_probabilities(size_t examples, size_t length, size_t classes)
{
    return length == 1 && rf_mul(examples, classes) <= RF_MAX_PROBABILITIES;
}

rf_status rf_predictions_allocate(rf_predictions *p, size_t examples,
                                  size_t length, size_t classes, rf_error *err)
{
    size_t count = rf_mul(examples, length);
    bool ranked = keeps_probabilities(examples, length, classes);
    *p = (rf_predictions){
        classes,
        count,
        count,
        length,
        rf_malloc(count, sizeof *p->labels),
        rf_malloc(count, sizeof *p->guesses),
        ranked ? rf_malloc(count * classes, sizeof *p->probabilities) : NULL,
        rf_malloc(examples, sizeof *p->losses),
    };
    return p->labels && p->guesses && p->losses && (p->probabilities || !ranked)
               ? RF_OK
               : rf_fail_nomem(err);
}

size_t rf_predictions_bytes(size_t examples, size_t length, size_t classes)
{
    size_t floats =
        keeps_probabilities(examples, length, classes) ? classes : 0;
    return examples * (2 * length * sizeof(uint16_t) + floats * sizeof(float) +
                       sizeof(double));
}

rf_predictions rf_predictions_from(const rf_predictions *p, size_t first)
{
    rf_predictions rest = *p;
    size_t skipped = first * p->length;
    rest.count = rest.capacity = p->count - skipped;
    rest.labels += skipped;
    rest.guesses += skipped;
    if (rest.probabilities)
        rest.probabilities += skipped * p->classes;
    if (rest.losses)
        rest.losses += first;
    return rest;
}

static rf_status check_batch(size_t count, size_t classes,
                             const uint32_t *labels, const uint32_t *guesses,
                             const float *probabilities, rf_error *err)
{
    if (classes < 2 || classes > RF_MAX_SCORED_CLASSES)
        return rf_fail(err, RF_EINVAL,
                       "predictions are of 2 to %zu classes, not %zu",
                       RF_MAX_SCORED_CLASSES, classes);
    for (size_t i = 0; i < count; i++)
        if (labels[i] >= classes || guesses[i] >= classes)
            return rf_fail(
                err, RF_EINVAL, "there is no class %" PRIu32 " among %zu",
                labels[i] >= classes ? labels[i] : guesses[i], classes);
    for (size_t i = 0; probabilities && i < count * classes; i++)
        if (!(probabilities[i] >= 0 && probabilities[i] <= 1))
            return rf_fail(err, RF_EINVAL,
                           "a probability is from 0 to 1, not %g",
                           (double)probabilities[i]);
    return RF_OK;
}

static rf_status grow(rf_predictions *p, size_t capacity, bool ranked,
                      rf_error *err)
{
    rf_predictions more = {
        p->classes,
        p->count,
        capacity,
        1,
        rf_malloc(capacity, sizeof *p->labels),
        rf_malloc(capacity, sizeof *p->guesses),
        ranked ? rf_malloc(rf_min(capacity * p->classes, RF_MAX_PROBABILITIES),
                           sizeof *p->probabilities)
               : NULL,
    };
    if (!more.labels || !more.guesses || (ranked && !more.probabilities)) {
        rf_predictions_clear(&more);
        return rf_fail_nomem(err);
    }
    if (p->count) {
        memcpy(more.labels, p->labels, p->count * sizeof *p->labels);
        memcpy(more.guesses, p->guesses, p->count * sizeof *p->guesses);
    }
    if (p->count && ranked)
        memcpy(more.probabilities, p->probabilities,
               p->count * p->classes * sizeof *p->probabilities);
    rf_predictions old = *p;
    *p = more;
    rf_predictions_clear(&old);
    return RF_OK;
}

rf_status rf_predictions_append(rf_predictions *p, size_t count, size_t classes,
                                const uint32_t *labels, const uint32_t *guesses,
                                const float *probabilities, rf_error *err)
{
    RF_TRY(check_batch(count, classes, labels, guesses, probabilities, err));
    if (p->count && classes != p->classes)
        return rf_fail(err, RF_EINVAL,
                       "predictions of %zu classes cannot follow those of %zu",
                       classes, p->classes);
    if (count == 0)
        return RF_OK;
    size_t total = p->count + count;
    bool ranked = probabilities && (p->count == 0 || p->probabilities) &&
                  keeps_probabilities(total, 1, classes);
    p->classes = classes;
    if (total > p->capacity)
        RF_TRY(grow(p, rf_max(total, 2 * p->capacity), ranked, err));
    if (ranked) {
        memcpy(p->probabilities + p->count * classes, probabilities,
               count * classes * sizeof *probabilities);
    } else {
        free(p->probabilities);
        p->probabilities = NULL;
    }
    for (size_t i = 0; i < count; i++, p->count++) {
        p->labels[p->count] = (uint16_t)labels[i];
        p->guesses[p->count] = (uint16_t)guesses[i];
    }
    return RF_OK;
}

void rf_predictions_clear(rf_predictions *p)
{
    free(p->labels);
    free(p->guesses);
    free(p->probabilities);
    free(p->losses);
    *p = (rf_predictions){0};
}
