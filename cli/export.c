#include "cli/commands.h"
#include "cli/console.h"
#include "server/by_hand.h"

rf_status run_export(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (!rf_text_ends_with(o->out, ".safetensors"))
        return rf_fail(
            err, RF_EINVAL,
            "cannot export to '%s': the name must end in .safetensors", o->out);
    RF_TRY(workbench_load(w, o->checkpoint, err));
    if (rf_path_is_same(o->out, w->model_path.text))
        return rf_fail(err, RF_EINVAL,
                       "%s is the model itself; choose another --out", o->out);

    size_t before = rf_model_values(w->model);
    rf_keep keep = rf_fleet_least(&o->fleet);
    RF_TRY(workbench_truncate(w, err));
    if (keep < RF_KEEP_ALL)
        RF_TRY(rf_model_set(w->model, RF_KEY_KEEP,
                            rf_decimal_of(rf_keep_ratio(keep)).text, err));
    RF_TRY(workbench_save(w, err));

    size_t after = rf_model_values(w->model);
    if (after > before)
        console_warn("at keep %g the factors are larger than the whole layers; "
                     "--keep 1 writes those",
                     rf_keep_ratio(keep));
    if (o->json)
        return console_json(
            json_pack("{so sf sI sI}", "out", console_json_text(o->out), "keep",
                      rf_keep_ratio(keep), "parameters", (json_int_t)after,
                      "model_parameters", (json_int_t)before),
            err);
    console_row("wrote", "%s", o->out);
    console_row("parameters", "%zu of %zu", after, before);
    return RF_OK;
}
