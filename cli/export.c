#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run_file.h"
#include "formats/checkpoint.h"
#include "formats/json.h"
#include "formats/pretrained.h"
#include "server/by_hand.h"
#include "server/onnx/onnx.h"

typedef struct {
    enum { TO_SAFETENSORS, TO_ONNX, TO_FOLDER } kind;
    rf_path base;  /* has a folder's tokenizer; may be empty */
    size_t copied; /* files, from there */
} target;

static rf_status choose_kind(target *t, const options *o, rf_error *err)
{
    if (rf_path_is_folder(o->out) || !strchr(rf_path_name(o->out), '.'))
        t->kind = TO_FOLDER;
    else if (rf_text_ends_with(o->out, ".onnx"))
        t->kind = TO_ONNX;
    else if (rf_text_ends_with(o->out, ".safetensors"))
        t->kind = TO_SAFETENSORS;
    else
        return rf_fail(
            err, RF_EINVAL,
            "cannot export to '%s': the name must end in .safetensors or "
            ".onnx, or in / for a Hugging Face folder",
            o->out);
    return RF_OK;
}

/* ---- Refusals, which come before the slow part --------------------------- */

static rf_status prepare_onnx(workbench *w, rf_error *err)
{
    if (!rf_model_get(w->model, RF_KEY_ARCHITECTURE))
        return rf_fail(err, RF_EINVAL,
                       "%s records no architecture, which ONNX needs; load it "
                       "in PyTorch and use torch.onnx.export",
                       w->model_path.text);
    RF_TRY(workbench_recall(w, false, err));
    bool whole = rf_fleet_least(&w->options.fleet) == RF_KEEP_ALL;
    return whole ? rf_onnx_check_size(rf_model_bytes(w->model), err) : RF_OK;
}

/* The folder in which `model` lies, if it has a configuration; else empty. */
static rf_path home_of(const char *model)
{
    rf_path file, config;
    rf_error ignored;
    if (rf_checkpoint_locate(&file, model, &ignored) != RF_OK)
        return (rf_path){""};
    rf_path folder = rf_path_parent(file.text);
    bool configured =
        rf_path_join(&config, folder.text, RF_CONFIG_FILE, &ignored) == RF_OK &&
        rf_path_exists(config.text);
    return configured ? folder : (rf_path){""};
}

/* The folder that the model lies in, or that its run began from. */
static rf_path guess_base(const workbench *w)
{
    rf_path base = home_of(w->model_path.text),
            run = rf_path_parent(w->model_path.text);
    if (base.text[0] || !run_file_is_ours(run.text))
        return base;
    options stored = {0};
    rf_error ignored;
    if (options_read(&stored, SERVE, 0, NULL, &ignored) == RF_OK &&
        run_file_read(&stored, run.text, FROM_RESUMED_RUN, &ignored) == RF_OK &&
        stored.init)
        base = home_of(stored.init);
    options_clear(&stored);
    return base;
}

static rf_status prepare_folder(target *t, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (o->base && !rf_path_is_folder(o->base))
        return rf_fail(err, RF_EINVAL, "--base %s is not a folder", o->base);
    if (o->base)
        RF_TRY(rf_checkpoint_snapshot(&t->base, o->base, err));
    else
        t->base = guess_base(w);
    if (rf_path_is_same(o->out, t->base.text) ||
        rf_path_is_same(o->out, rf_path_parent(w->model_path.text).text))
        return rf_fail(
            err, RF_EINVAL,
            "%s is the folder that the model came from; choose another --out",
            o->out);
    if (o->base && !rf_model_get(w->model, RF_KEY_CONFIG))
        RF_TRY(rf_checkpoint_configure(w->model, t->base.text, err));
    return rf_pretrained_check(o->out, w->model, err);
}

static rf_status prepare(target *t, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(choose_kind(t, o, err));
    RF_TRY(workbench_open(w, o->checkpoint, err));
    if (rf_path_is_same(o->out, w->model_path.text))
        return rf_fail(err, RF_EINVAL,
                       "%s is the model itself; choose another --out", o->out);
    RF_TRY(workbench_check_out(w, err));
    if (t->kind == TO_ONNX)
        RF_TRY(prepare_onnx(w, err));
    if (t->kind == TO_FOLDER)
        RF_TRY(prepare_folder(t, w, err));
    RF_TRY(rf_model_fetch(w->model, err));
    rf_status st = rf_model_check_finite(w->model, err);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", w->model_path.text);
}

/* ---- Writing ------------------------------------------------------------- */

static rf_status save(target *t, workbench *w, rf_error *err)
{
    const char *out = w->options.out;
    if (t->kind == TO_SAFETENSORS)
        return workbench_save(w, err);
    if (t->kind == TO_FOLDER)
        return rf_pretrained_write(&t->copied, out, w->model,
                                   t->base.text[0] ? t->base.text : NULL,
                                   w->pool, err);
    RF_TRY(rf_folder_create(rf_path_parent(out).text, err));
    return rf_onnx_write(out, &w->network, w->model, err);
}

static rf_status report(const target *t, const options *o, size_t before,
                        size_t after, rf_error *err)
{
    double keep = rf_keep_ratio(rf_fleet_least(&o->fleet));
    if (after > before && t->kind != TO_FOLDER)
        console_warn("at keep %g the factors are larger than the whole layers; "
                     "--keep 1 writes those",
                     keep);
    if (o->json) {
        json_t *result =
            json_pack("{so sf sI sI}", "out", rf_json_of_text(o->out), "keep",
                      keep, "parameters", (json_int_t)after, "model_parameters",
                      (json_int_t)before);
        if (t->kind == TO_FOLDER)
            result = rf_json_set(result, "copied",
                                 json_integer((json_int_t)t->copied));
        return console_json(result, err);
    }
    console_row("wrote", "%s", o->out);
    console_row("parameters", "%zu of %zu", after, before);
    if (t->kind == TO_FOLDER && t->base.text[0])
        console_row("copied", "%zu tokenizer and preprocessor files from %s",
                    t->copied, t->base.text);
    else if (t->kind == TO_FOLDER)
        console_row("copied", "no tokenizer or preprocessor; --base names a "
                              "folder that has them");
    return RF_OK;
}

static rf_status run_export(workbench *w, rf_error *err)
{
    target t = {0};
    RF_TRY(prepare(&t, w, err));
    size_t before = rf_model_values(w->model);
    rf_keep keep = rf_fleet_least(&w->options.fleet);
    RF_TRY(workbench_truncate(w, err));
    if (keep < RF_KEEP_ALL)
        RF_TRY(rf_model_set(w->model, RF_KEY_KEEP,
                            rf_decimal_of(rf_keep_ratio(keep)).text, err));
    RF_TRY(save(&t, w, err));
    return report(&t, &w->options, before, rf_model_values(w->model), err);
}

const command export_command = {
    "export",
    EXPORT,
    run_export,
    "MODEL [RUN.yaml]",
    "write the model that a device deploys",
    "Each factorised tensor is cut to its largest terms and stored as "
    "factors: in the layout of a shard, or in ONNX as two thin layers. In a "
    "Hugging Face folder they are multiplied out. With --keep 1 the model is "
    "written whole.",
    {"runs/a --keep 0.1 --out small.safetensors",
     "runs/a --keep 0.1 --out small.onnx"},
};
