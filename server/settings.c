#include "server/settings.h"

#include <math.h>

#include "core/memory.h"

double rf_settings_pace(const rf_settings *settings, uint64_t round)
{
    if (settings->schedule != RF_COSINE || round == 1)
        return 1;
    return (1 + cos(M_PI * (double)(round - 1) / (double)settings->rounds)) / 2;
}

/* The rate rises by degrees, so that the model gains before it is shaken. */
#define WARM_UP 1.5

double rf_settings_boost(const rf_settings *settings, uint64_t round)
{
    return fmax(fmin(settings->rate_factor, pow(WARM_UP, (double)round - 1)),
                1);
}

rf_recipe rf_settings_recipe(const rf_settings *settings, uint64_t round)
{
    rf_recipe recipe = settings->recipe;
    recipe.rate *=
        rf_settings_pace(settings, round) * rf_settings_boost(settings, round);
    recipe.dense_decay =
        settings->weight_decay * rf_census_decay(settings->census);
    recipe.decay += recipe.dense_decay;
    return recipe;
}

rf_server_optimizer rf_settings_optimizer(const rf_settings *settings,
                                          uint64_t round)
{
    rf_server_optimizer optimizer = settings->optimizer;
    optimizer.pace = rf_settings_pace(settings, round);
    optimizer.whitening = rf_census_whitening(settings->census);
    return optimizer;
}

rf_fade rf_settings_fade(const rf_settings *settings, uint64_t round)
{
    if (settings->rule != RF_CLASS_MEANS)
        return (rf_fade){settings->fade * rf_settings_pace(settings, round)};
    return (rf_fade){settings->fade, settings->strongest == RF_KEEP_ALL};
}

/* Of the loss of guessing: a model fits its data up to the first share, and
 * from the second on it knows next to nothing of them. */
#define FITS 0.35
#define GUESSES 0.7

double rf_settings_rate_factor(const rf_settings *settings, double loss)
{
    double misfit = (loss / settings->chance_loss - FITS) / (GUESSES - FITS);
    return pow(fmax(settings->max_rate / settings->recipe.rate, 1),
               fmin(fmax(misfit, 0), 1));
}

rf_outline rf_settings_outline(const rf_settings *settings,
                               const rf_fleet *fleet, rf_model *model)
{
    _Static_assert(RF_MAX_FLEET_CLASSES <= RF_MAX_OUTLINE_CLASSES, "they fit");
    rf_outline outline = {
        .model = model,
        .class_count = fleet->count,
        .micro_batch =
            rf_min(settings->recipe.micro_batch, settings->recipe.batch),
        .residual = settings->residual == RF_RESIDUAL_FROZEN,
        .spectral = settings->budget == RF_BUDGET_SPECTRAL,
    };
    for (size_t i = 0; i < fleet->count; i++)
        outline.classes[i] = fleet->keeps[i];
    return outline;
}
