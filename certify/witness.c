#include "certify/witness.h"

#include <pthread.h>

#include "core/memory.h"
#include "nn/batch.h"
#include "nn/weights.h"

struct rf_witness {
    const rf_network *network;
    const rf_model *model;
    bool frugal;
    pthread_mutex_t lock;
    rf_program *program;
    rf_pass pass;
};

rf_status rf_witness_create(rf_witness **out, const rf_network *network,
                            const rf_model *model, bool frugal, rf_error *err)
{
    rf_witness *w = rf_malloc(1, sizeof *w);
    if (!w)
        return rf_fail_nomem(err);
    *w = (rf_witness){network, model, frugal, PTHREAD_MUTEX_INITIALIZER};
    rf_status st =
        rf_program_create(&w->program, &network->graph, model, 1, false, err);
    if (st == RF_OK)
        *out = w;
    else
        free(w);
    return st;
}

static void unload(rf_witness *w)
{
    free(w->pass.weights);
    free(w->pass.arena);
    w->pass = (rf_pass){0};
}

void rf_witness_destroy(rf_witness *witness)
{
    if (!witness)
        return;
    unload(witness);
    rf_program_destroy(witness->program);
    free(witness);
}

static rf_status load(rf_witness *w, rf_error *err)
{
    const rf_program *p = w->program;
    w->pass = (rf_pass){p, rf_kernels_available(0),
                        .arena = rf_calloc(p->arena_floats, sizeof(float)),
                        .samples = 1};
    return w->pass.arena ? rf_weights_fetch(&w->pass.weights, p, w->model, NULL,
                                            NULL, err)
                         : rf_fail_nomem(err);
}

rf_status rf_witness_run(double *outputs, rf_witness *witness,
                         const float *input, rf_error *err)
{
    const rf_program *p = witness->program;
    const rf_network *network = witness->network;
    rf_pass *pass = &witness->pass;
    pthread_mutex_lock(&witness->lock);
    rf_status st = pass->weights ? RF_OK : load(witness, err);
    if (st == RF_OK) {
        rf_dataset example = {1, rf_network_input(network),
                              .reals = (float *)input};
        rf_example_load(rf_pass_buffer(pass, p->input), &example, 0,
                        &network->scaling, NULL);
        rf_pass_forward(pass);
        for (size_t i = 0;
             i < rf_extent_values(rf_graph_output(&network->graph)->extent);
             i++)
            outputs[i] = rf_pass_buffer(pass, p->logits)[i];
    }
    if (st != RF_OK || witness->frugal)
        unload(witness);
    pthread_mutex_unlock(&witness->lock);
    return st;
}
