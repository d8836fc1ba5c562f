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
    for (size_t c = 0; members && c < count; c++)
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
    free(plan->values);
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

/* Once `fd` is open. */
static rf_status name_file(rf_plan *plan, const char *path, rf_error *err)
{
    plan->path = rf_strdup(path);
    if (plan->path)
        return RF_OK;
    close(plan->fd);
    return rf_fail_nomem(err);
}

rf_status rf_plan_attach(rf_plan *plan, const char *path, rf_error *err)
{
    plan->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (plan->fd < 0) {
        (void)rf_fail_errno(err, "read", path);
        return RF_EIO;
    }
    return name_file(plan, path, err);
}

rf_status rf_plan_put_away(rf_plan *plan, rf_terms *terms, size_t count,
                           const char *folder, rf_error *err)
{
    if (!plan->path) {
        RF_TRY(rf_file_nameless(&plan->fd, folder, err));
        RF_TRY(name_file(plan, folder, err));
    }
    terms->v_at = (uint64_t)lseek(plan->fd, 0, SEEK_END);
    RF_TRY(rf_write_at(plan->fd, terms->v, count * sizeof *terms->v,
                       terms->v_at, folder, err));
    free(terms->v);
    terms->v = NULL;
    return RF_OK;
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

rf_status rf_shard_cut(void *out, const rf_plan *plan, const rf_model *model,
                       size_t client, size_t layer, rf_error *err)
{
    const rf_tensor *whole = &model->tensors[layer];
    const rf_terms *terms = &plan->layers[layer].terms;
    const rf_draw *draw = &plan->layers[layer].draws[client];
    if (draw->count == 0)
        return rf_tensor_read(out, whole,
                              (rf_span){0, rf_tensor_values(whole, 0)}, err);

    size_t rows = rf_tensor_rows(whole), cols = rf_tensor_cols(whole);
    float *u = out, *v = u + rows * draw->count;
    for (size_t i = 0; i < draw->count; i++) {
        size_t slot = draw->slot[i];
        for (size_t r = 0; r < rows; r++)
            u[r * draw->count + i] = terms->u[slot * rows + r];
        RF_TRY(
            rf_plan_read_v(v + i * cols, plan, layer, slot * cols, cols, err));
    }
    return RF_OK;
}

static rf_status narrow_whole(uint16_t *out, const rf_tensor *t, rf_error *err)
{
    float *scratch =
        t->data ? NULL : rf_malloc(RF_BLOCK_VALUES, sizeof *scratch);
    rf_status st = t->data || scratch ? RF_OK : rf_fail_nomem(err);
    size_t total = rf_tensor_values(t, 0);
    for (size_t at = 0; st == RF_OK && at < total; at += RF_BLOCK_VALUES) {
        const void *values;
        st = rf_tensor_peek(&values, scratch, t, rf_block_at(at, total), err);
        if (st == RF_OK)
            rf_dtype_encode(out + at, values, RF_BF16,
                            rf_block_at(at, total).count);
    }
    free(scratch);
    return st;
}

static rf_status add_piece(rf_model *shard, const rf_tensor *whole,
                           const rf_layer_plan *layer, size_t client,
                           bool residual, rf_error *err)
{
    const rf_draw *draw = &layer->draws[client];
    rf_tensor *piece;
    RF_TRY(rf_model_add(&piece, shard, whole, draw->count, err));
    for (size_t i = 0; i < draw->count; i++) {
        piece->index[i] = layer->terms.index[draw->slot[i]];
        piece->omega[i] = draw->omega[i];
    }
    return residual && draw->count ? rf_tensor_reserve_residual(piece, err)
                                   : RF_OK;
}

rf_status rf_shard_outline(rf_model **out, const rf_plan *plan,
                           const rf_model *model, size_t client, rf_error *err)
{
    rf_model *shard;
    RF_TRY(rf_model_create(&shard, err));
    rf_status st = rf_model_inherit(shard, model, err);
    for (size_t l = 0; st == RF_OK && l < model->count; l++)
        st = add_piece(shard, &model->tensors[l], &plan->layers[l], client,
                       plan->residual, err);
    return rf_model_deliver(out, shard, st);
}

rf_status rf_shard_fill(const rf_tensor *piece, const rf_plan *plan,
                        const rf_model *model, size_t client, size_t layer,
                        rf_error *err)
{
    RF_TRY(rf_shard_cut(piece->data, plan, model, client, layer, err));
    return piece->residual
               ? narrow_whole(piece->residual, &model->tensors[layer], err)
               : RF_OK;
}

rf_status rf_shard_create(rf_model **out, const rf_plan *plan,
                          const rf_model *model, size_t client, rf_error *err)
{
    rf_model *shard = NULL;
    rf_status st = rf_shard_outline(&shard, plan, model, client, err);
    for (size_t l = 0; st == RF_OK && l < model->count; l++)
        st = rf_shard_fill(&shard->tensors[l], plan, model, client, l, err);
    return rf_model_deliver(out, shard, st);
}

size_t rf_plan_bytes_down(const rf_plan *plan, const rf_model *model,
                          size_t client)
{
    size_t bytes = 0;
    for (size_t l = 0; l < model->count; l++) {
        size_t terms = plan->layers[l].draws[client].count;
        bytes += rf_tensor_bytes(&model->tensors[l], terms) +
                 terms * sizeof(float); /* the multipliers */
        if (plan->residual && terms)
            bytes += rf_tensor_values(&model->tensors[l], 0) * sizeof(uint16_t);
    }
    return bytes;
}
