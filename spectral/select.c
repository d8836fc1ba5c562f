#include "spectral/select.h"

#include <fnmatch.h>

#include "core/memory.h"

/* A tensor answers to its ties too. */
static bool matches(const rf_tensor *t, const char *glob)
{
    bool found = fnmatch(glob, t->name, 0) == 0;
    for (size_t i = 0; !found && i < t->ties.count; i++)
        found = fnmatch(glob, t->ties.items[i], 0) == 0;
    return found;
}

static bool matches_any(const rf_tensor *t, const rf_strings *globs)
{
    for (size_t i = 0; i < globs->count; i++)
        if (matches(t, globs->items[i]))
            return true;
    return false;
}

static bool is_candidate(const rf_tensor *t)
{
    return rf_tensor_is_matrix(t) && rf_tensor_trains(t);
}

/* A checkpoint does not say what a tensor is for, but these names are usual. */
static bool is_embedding(const rf_tensor *t)
{
    static const char *const globs[] = {"*embed*", "*emb.weight", "*wte.weight",
                                        "*wpe.weight", "shared.weight"};
    for (size_t i = 0; i < RF_COUNT(globs); i++)
        if (matches(t, globs[i]))
            return true;
    return false;
}

/* An adapter is already a low-rank change to another layer. A few of its terms
 * would save next to nothing and lose most of it, and one that starts at zero
 * has no terms to train. These are the names that peft and its kin give. */
static bool is_adapter(const rf_tensor *t)
{
    /* clang-format off */
    static const char *const globs[] = {
        "?(*[._])@(lora|adapter|adapters|prompt_encoder)[._]*",
        "?(*.)@(adamss|boft|c3a|deft|delora|frod|glora|gralora|hada|hira|hra|"
            "ia3|lokr|oft|osf|paca|psoft|pvera|randlora|tinylora|vblora|vera)_*",
        "?(*.)@(lily|peanut)_@(A|B|router|encoders|decoders)?(.*)",
        "?(*.)@(miss_block|poly_router|trainable_tokens_delta)?(.*)",
    };
    /* clang-format on */
    for (size_t i = 0; i < RF_COUNT(globs); i++)
        if (fnmatch(globs[i], t->name, FNM_EXTMATCH) == 0)
            return true;
    return false;
}

static rf_status check_globs(const rf_model *model, const rf_strings *globs,
                             const char *option, rf_error *err)
{
    for (size_t g = 0; g < globs->count; g++) {
        const char *example = NULL;
        bool found = false;
        for (size_t i = 0; !found && i < model->count; i++)
            if (is_candidate(&model->tensors[i])) {
                example = model->tensors[i].name;
                found = matches(&model->tensors[i], globs->items[g]);
            }
        if (!found)
            return rf_fail(
                err, RF_EINVAL,
                "%s '%s' matches no weight of two or more dimensions; %s%s",
                option, globs->items[g],
                example ? "they have names like " : "the model has none",
                example ? example : "");
    }
    return RF_OK;
}

static rf_status freeze(rf_model *model, const rf_strings *globs, rf_error *err)
{
    for (size_t g = 0; g < globs->count; g++) {
        bool found = false;
        for (rf_tensor *t = model->tensors; t < model->tensors + model->count;
             t++)
            if (matches(t, globs->items[g])) {
                t->role = RF_ROLE_FROZEN;
                found = true;
            }
        if (!found)
            return rf_fail(
                err, RF_EINVAL,
                "--freeze '%s' matches no tensor; they have names like %s",
                globs->items[g],
                model->count ? model->tensors[0].name : "none");
    }
    bool trains = globs->count == 0;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++)
        trains |= rf_tensor_trains(t);
    return trains ? RF_OK
                  : rf_fail(err, RF_EINVAL, "--freeze leaves nothing to train");
}

rf_status rf_select_factors(rf_model *model, const rf_selection *selection,
                            rf_error *err)
{
    RF_TRY(check_globs(model, &selection->factorize, "--factorize", err));
    RF_TRY(check_globs(model, &selection->dense, "--dense", err));

    size_t layers = 0, position = 0;
    for (size_t i = 0; i < model->count; i++)
        layers += is_candidate(&model->tensors[i]);

    for (size_t i = 0; i < model->count; i++) {
        rf_tensor *t = &model->tensors[i];
        if (!is_candidate(t))
            continue;
        position++;
        bool outer = position <= selection->dense_layers || position == layers;
        bool chosen =
            !is_embedding(t) && !is_adapter(t) && !(model->ordered && outer);
        if (selection->factorize.count)
            chosen = matches_any(t, &selection->factorize);
        else if (selection->keep_recorded && model->roles_chosen)
            chosen = t->role == RF_ROLE_FACTOR;
        t->role = chosen && !matches_any(t, &selection->dense) ? RF_ROLE_FACTOR
                                                               : RF_ROLE_DENSE;
    }
    model->roles_chosen = true;
    return freeze(model, &selection->freeze, err);
}

const rf_tensor *rf_select_suggest(const rf_model *model,
                                   const rf_selection *selection)
{
    const rf_tensor *largest = NULL;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++)
        if (is_candidate(t) && !is_adapter(t) &&
            !matches_any(t, &selection->dense) &&
            (!largest || rf_tensor_values(t, 0) > rf_tensor_values(largest, 0)))
            largest = t;
    return largest;
}
