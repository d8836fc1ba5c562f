#include "core/plan.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"

rf_status rf_plan_create(rf_plan **out, const rf_model *model,
                         const rf_member *members, size_t count, rf_error *err)
{
    rf_plan *plan = rf_malloc(1, sizeof *plan);
    if (!plan)
        return rf_fail_nomem(err);
    *plan = (rf_plan){
        .client_count = count,
        .keeps = rf_malloc(count, sizeof *plan->keeps),
        .layers = rf_calloc(model->count, sizeof *plan->layers),
    };
    bool whole = plan->keeps && plan->layers;
    while (whole && plan->layer_count < model->count) {
        rf_draw *draws = rf_calloc(count, sizeof *draws);
        whole = draws != NULL;
        if (whole)
            plan->layers[plan->layer_count++].draws = draws;
    }
    if (!whole) {
        rf_plan_destroy(plan);
        return rf_fail_nomem(err);
    }
    for (size_t c = 0; c < count; c++)
        plan->keeps[c] = members[c].keep;
    *out = plan;
    return RF_OK;
}

void rf_plan_destroy(rf_plan *plan)
{
    if (!plan)
        return;
    for (size_t l = 0; l < plan->layer_count; l++) {
        rf_layer_plan *layer = &plan->layers[l];
        for (size_t c = 0; c < plan->client_count; c++) {
            free(layer->draws[c].slot);
            free(layer->draws[c].omega);
        }
        free(layer->draws);
        rf_terms_clear(&layer->terms);
    }
    if (plan->path)
        close(plan->fd);
    free(plan->path);
    free(plan->layers);
    free(plan->keeps);
    free(plan);
}

rf_status rf_draw_reserve(rf_draw *draw, size_t count, rf_error *err)
{
    draw->count = count;
    draw->slot = rf_malloc(count, sizeof *draw->slot);
    draw->omega = rf_malloc(count, sizeof *draw->omega);
    return draw->slot && draw->omega ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_terms_reserve(rf_terms *terms, const rf_tensor *t, size_t count,
                           rf_error *err)
{
    terms->count = count;
    terms->index = rf_malloc(count, sizeof *terms->index);
    terms->u = rf_malloc(rf_mul(count, rf_tensor_rows(t)), sizeof *terms->u);
    terms->v = rf_malloc(rf_mul(count, rf_tensor_cols(t)), sizeof *terms->v);
    return terms->index && terms->u && terms->v ? RF_OK : rf_fail_nomem(err);
}

void rf_terms_clear(rf_terms *terms)
{
    free(terms->index);
    free(terms->u);
    free(terms->v);
    *terms = (rf_terms){0};
}

rf_status rf_plan_attach(rf_plan *plan, const char *path, rf_error *err)
{
    plan->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (plan->fd < 0) {
        (void)rf_fail_errno(err, "read", path);
        return RF_EIO;
    }
    plan->path = rf_strdup(path);
    if (plan->path)
        return RF_OK;
    close(plan->fd);
    return rf_fail_nomem(err);
}

rf_status rf_plan_read_v(void *out, const rf_plan *plan, size_t layer,
                         size_t first, size_t count, rf_error *err)
{
    const rf_terms *terms = &plan->layers[layer].terms;
    if (!terms->v)
        return rf_read_at(out, plan->fd, count * sizeof(float),
                          terms->v_at + first * sizeof(float), plan->path, err);
    memcpy(out, terms->v + first, count * sizeof(float));
    return RF_OK;
}

static rf_status add_piece(rf_model *shard, const rf_tensor *whole,
                           const rf_plan *plan, size_t layer, size_t client,
                           rf_error *err)
{
    const rf_terms *terms = &plan->layers[layer].terms;
    const rf_draw *draw = &plan->layers[layer].draws[client];
    if (draw->count == 0)
        return rf_model_add_copy(shard, whole, err);

    rf_tensor *piece;
    RF_TRY(rf_model_add(&piece, shard, whole, draw->count, err));
    size_t rows = rf_tensor_rows(whole), cols = rf_tensor_cols(whole);
    float *u = rf_tensor_u(piece), *v = rf_tensor_v(piece);
    for (size_t i = 0; i < draw->count; i++) {
        size_t slot = draw->slot[i];
        piece->index[i] = terms->index[slot];
        piece->omega[i] = draw->omega[i];
        for (size_t r = 0; r < rows; r++)
            u[r * draw->count + i] = terms->u[slot * rows + r];
        RF_TRY(
            rf_plan_read_v(v + i * cols, plan, layer, slot * cols, cols, err));
    }
    return RF_OK;
}

rf_status rf_shard_create(rf_model **out, const rf_plan *plan,
                          const rf_model *model, size_t client, rf_error *err)
{
    rf_model *shard;
    RF_TRY(rf_model_create(&shard, err));
    rf_status st = rf_model_inherit(shard, model, err);
    for (size_t l = 0; st == RF_OK && l < model->count; l++)
        st = add_piece(shard, &model->tensors[l], plan, l, client, err);
    if (st != RF_OK) {
        rf_model_destroy(shard);
        return st;
    }
    *out = shard;
    return RF_OK;
}

size_t rf_plan_bytes_down(const rf_plan *plan, const rf_model *model,
                          size_t client)
{
    size_t bytes = 0;
    for (size_t l = 0; l < model->count; l++) {
        size_t terms = plan->layers[l].draws[client].count;
        bytes += rf_tensor_bytes(&model->tensors[l], terms) +
                 terms * sizeof(float); /* the multipliers */
    }
    return bytes;
}

size_t rf_plan_bytes_up(const rf_plan *plan, const rf_model *model,
                        size_t client)
{
    size_t bytes = 0;
    for (size_t l = 0; l < model->count; l++)
        if (model->tensors[l].role != RF_ROLE_FROZEN)
            bytes += rf_tensor_bytes(&model->tensors[l],
                                     plan->layers[l].draws[client].count);
    return bytes;
}
