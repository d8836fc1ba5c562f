#include <stdio.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "core/memory.h"

static json_t *describe(const rf_model *model, const double *values)
{
    json_t *layers = json_array();
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        if (t->role != RF_ROLE_FACTOR)
            continue;
        json_t *list = json_array();
        for (size_t i = 0; i < rf_tensor_side(t); i++)
            list = rf_json_append(list, json_real(*values++));
        layers = rf_json_append(layers,
                                json_pack("{ss sI sI so}", "name", t->name,
                                          "rows", (json_int_t)rf_tensor_rows(t),
                                          "cols", (json_int_t)rf_tensor_cols(t),
                                          "singular_values", list));
    }
    return json_pack("{so}", "layers", layers);
}

/* The fewest leading terms that hold `share` of the squared norm. */
static size_t terms_holding(double share, const double *values, size_t count)
{
    double total = 0, held = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i] * values[i];
    size_t terms = 0;
    for (; terms < count && held < share * total; terms++)
        held += values[terms] * values[terms];
    return terms;
}

static void tabulate(const rf_model *model, const double *values)
{
    printf("%7s %7s %10s %10s %7s %7s  %s\n", "rows", "cols", "largest",
           "smallest", "90%", "99%", "tensor");
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        if (t->role != RF_ROLE_FACTOR)
            continue;
        size_t side = rf_tensor_side(t);

        console_row("", "%7zu %7zu %10.4g %10.4g %7zu %7zu  %s",
                    rf_tensor_rows(t), rf_tensor_cols(t), values[0],
                    values[side - 1], terms_holding(0.9, values, side),
                    terms_holding(0.99, values, side), t->name);
        values += side;
    }
    puts("\n90% and 99%: the terms that hold that share of the squared norm.");
}

static rf_status run_spectrum(workbench *w, rf_error *err)
{
    if (w->options.settings.svd.kind == RF_SVD_RANDOMIZED)
        return rf_fail(err, RF_EINVAL,
                       "--svd randomized gives only a part of a spectrum");
    RF_TRY(workbench_open(w, w->options.checkpoint, err));
    RF_TRY(workbench_select(w, err));
    RF_TRY(workbench_start_engine(w, err));
    double *values;
    RF_TRY(rf_engine_spectra(&values, w->engine, w->options.settings.svd, err));
    rf_status st = RF_OK;
    if (w->options.json)
        st = console_json(describe(w->model, values), err);
    else
        tabulate(w->model, values);
    free(values);
    return st;
}

const command spectrum_command = {
    "spectrum",
    SPECTRUM,
    run_spectrum,
    "MODEL [RUN.yaml]",
    "show the singular values of a model's layers",
    "It works on any safetensors checkpoint. The table sums up each layer, "
    "and --json gives every value.",
    {"runs/a", "model.safetensors --factorize 'layer*' --json"},
};
