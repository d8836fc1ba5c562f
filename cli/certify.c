/* Under MPI every rank runs this, and reads the files for itself. */
#include "cli/certify.h"

#include "certify/onnx/import.h"
#include "cli/commands.h"
#include "core/clock.h"
#include "core/memory.h"

static rf_status check_question(options *o, rf_error *err)
{
    bool has_radius = options_origin(o, "eps") != UNSET;
    if (!o->checkpoint == !o->onnx)
        return rf_fail(err, RF_EINVAL,
                       "give one network: a MODEL, or --onnx FILE");
    if (o->vnnlib && (has_radius || options_origin(o, "data") == FROM_FLAG))
        return rf_fail(err, RF_EINVAL,
                       "--vnnlib has its own box; it takes no --data or --eps");
    if (!o->vnnlib && (!has_radius || (!o->data && !o->test)))
        return rf_fail(
            err, RF_EINVAL,
            "give --data PATH and --eps RADIUS, or else --vnnlib FILE");
    if (o->show_bounds && !o->vnnlib)
        return rf_fail(err, RF_EINVAL, "--bounds needs the box of a --vnnlib");
    if (o->checkpoint && rf_text_ends_with(o->checkpoint, ".onnx"))
        o->onnx = o->checkpoint;
    if (o->onnx && rf_fleet_least(&o->fleet) < RF_KEEP_ALL)
        return rf_fail(err, RF_EINVAL,
                       "--keep cuts a checkpoint; for ONNX, certify the export "
                       "that is deployed");
    rf_proof usual = o->vnnlib && o->split != RF_SPLIT_TP ? RF_BAB : RF_ALPHA;
    return options_is_auto(o, "method")
               ? options_resolve(o, "method", rf_proof_names[usual], err)
               : RF_OK;
}

/* A checkpoint's tensors stay in its file, unless it must be cut. */
static rf_status open_network(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (o->onnx) {
        RF_TRY(rf_path_format(&w->model_path, err, "%s", o->onnx));
        return rf_onnx_import(&w->model, &w->network, o->onnx, err);
    }
    RF_TRY(workbench_open(w, o->checkpoint, err));
    rf_status st = rf_model_get(w->model, RF_KEY_ARCHITECTURE)
                       ? rf_network_recall(&w->network, w->model, err)
                       : rf_fail(err, RF_EINVAL,
                                 "it records no architecture; load it in "
                                 "PyTorch, and give what torch.onnx.export "
                                 "writes as --onnx");
    if (st == RF_OK)
        st = rf_network_adopt(w->model, &w->network.graph, err);
    if (st == RF_OK)
        st = rf_model_check_finite(w->model, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);
    if (rf_fleet_least(&o->fleet) < RF_KEEP_ALL)
        RF_TRY(rf_model_fetch(w->model, err));
    return workbench_truncate(w, err);
}

rf_status certify_keep(certifying *c, const float *input, rf_error *err)
{
    rf_extent e = rf_network_input(&c->w->network);
    float **found = rf_grow(c->found, c->found_count, sizeof *found);
    c->found = found ? found : c->found;
    float *copy = found ? rf_malloc(rf_extent_values(e), sizeof *copy) : NULL;
    if (!copy)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < rf_extent_values(e); i++)
        copy[i] = input[rf_place_of(i, e)];
    found[c->found_count++] = copy;
    return RF_OK;
}

/* What an interrupted run has settled is still recorded. */
static rf_status conduct(certifying *c, rf_error *err)
{
    workbench *w = c->w;
    options *o = &w->options;
    o->verify.seed = o->settings.seed;
    RF_TRY(check_question(o, err));
    RF_TRY(open_network(w, err));
    RF_TRY(certificate_begin(c, err));
    rf_team team = {c->ranks, w->pool, o->split, catch_interruptions(NULL)};
    rf_status st =
        rf_circuit_create(&c->circuit, &w->network, w->model, team, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);
    RF_TRY(rf_witness_create(&c->witness, &w->network, w->model,
                             o->split != RF_SPLIT_ROWS, err));
    st = o->vnnlib ? certify_property(c, err) : certify_examples(c, err);
    if (st != RF_OK && st != RF_ECANCELLED)
        return st;
    rf_error cause = *err;
    RF_TRY(certificate_finish(c, err));
    *err = cause;
    return st;
}

static rf_status run_certify(workbench *w, rf_error *err)
{
    certifying c = {w, rf_crew_ranks(w->peers),
                    .started_s = rf_clock_seconds()};
    *err = (rf_error){0};
    rf_status st = conduct(&c, err);
    for (size_t i = 0; i < c.found_count; i++)
        free(c.found[i]);
    free(c.found);
    json_decref(c.record);
    rf_witness_destroy(c.witness);
    rf_circuit_destroy(c.circuit);
    return st;
}

const command certify_command = {
    "certify",
    CERTIFY,
    run_certify,
    "MODEL [RUN.yaml]",
    "prove that small changes to an input cannot change the answer",
    "Each example comes back proved (unsat), broken by an input that the real "
    "forward pass confirms (sat), or unknown. With --vnnlib it settles that "
    "property instead. Under mpirun the ranks share the work, and each reads "
    "the files.",
    {"runs/a --data " FASHION_MNIST " --eps 2/255 --examples 100",
     "runs/a --data " FASHION_MNIST
     " --eps 0.01 --keep 0.1 --method bab --out proofs",
     "--onnx net.onnx --vnnlib property.vnnlib --timeout 60s --json"},
};
