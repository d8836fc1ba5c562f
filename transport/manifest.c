#include "transport/manifest.h"

#include "core/memory.h"

#define MAX_TENSORS 200000
#define MAX_NAMES 4096 /* of ties in all, and of metadata keys */

/* ---- Drawing one up ------------------------------------------------------ */

static void describe_terms(Rf__Pb__Manifest__Tensor *out, uint32_t *indices,
                           const rf_cargo *cargo, size_t layer)
{
    const rf_tensor *t = &cargo->model->tensors[layer];
    const rf_layer_plan *plan =
        cargo->plan ? &cargo->plan->layers[layer] : NULL;
    out->n_omega = out->n_index = out->terms;
    out->omega = plan ? plan->draws[cargo->seat].omega : t->omega;
    out->index = indices;
    for (size_t i = 0; i < out->terms; i++)
        indices[i] =
            (uint32_t)(plan
                           ? plan->terms.index[plan->draws[cargo->seat].slot[i]]
                           : t->index[i]);
}

static void describe_tensors(rf_manifest *m, const rf_cargo *cargo,
                             bool as_update)
{
    uint32_t *indices = m->indices;
    for (size_t layer = 0; layer < cargo->model->count; layer++) {
        const rf_tensor *t = &cargo->model->tensors[layer];
        if (as_update && t->role == RF_ROLE_FROZEN)
            continue;
        Rf__Pb__Manifest__Tensor *out = &m->entries[layer].message;
        rf__pb__manifest__tensor__init(out);
        out->name = t->name;
        out->n_shape = t->shape.rank;
        out->shape = m->entries[layer].shape;
        for (size_t i = 0; i < t->shape.rank; i++)
            out->shape[i] = t->shape.dims[i];
        out->terms = (uint32_t)rf_cargo_terms(cargo, layer);
        m->message.tensors[m->message.n_tensors++] = out;
        if (as_update)
            continue;
        out->dtype = (char *)rf_dtype_names[t->dtype];
        out->role = (char *)rf_role_names[t->role];
        out->n_ties = t->ties.count;
        out->ties = t->ties.items;
        out->with_whole = rf_cargo_residual_bytes(cargo, layer) > 0;
        describe_terms(out, indices, cargo, layer);
        indices += out->terms;
    }
}

static void describe_metadata(rf_manifest *m, const rf_model *model)
{
    for (size_t i = 0; i < model->keys.count; i++) {
        rf__pb__manifest__entry__init(&m->metadata[i]);
        m->metadata[i].key = model->keys.items[i];
        m->metadata[i].value = model->values.items[i];
        m->message.metadata[m->message.n_metadata++] = &m->metadata[i];
    }
}

rf_status rf_manifest_draw(rf_manifest *m, const rf_cargo *cargo,
                           const rf_report *report, rf_error *err)
{
    const rf_model *model = cargo->model;
    size_t terms = 0;
    for (size_t layer = 0; layer < model->count; layer++)
        terms += rf_cargo_terms(cargo, layer);
    *m = (rf_manifest){
        .message = RF__PB__MANIFEST__INIT,
        .entries = rf_malloc(model->count, sizeof *m->entries),
        .metadata = rf_malloc(model->keys.count, sizeof *m->metadata),
        .indices = rf_malloc(terms, sizeof *m->indices),
    };
    m->message.tensors = rf_malloc(model->count, sizeof(void *));
    m->message.metadata = rf_malloc(model->keys.count, sizeof(void *));
    if (!m->entries || !m->metadata || !m->indices || !m->message.tensors ||
        !m->message.metadata)
        return rf_fail_nomem(err);

    m->message.wire = (Rf__Pb__Manifest__Wire)cargo->wire;
    describe_tensors(m, cargo, report != NULL);
    if (report) {
        m->message.examples = report->examples;
        m->message.loss = report->loss;
    } else {
        m->message.frozen = cargo->frozen;
        describe_metadata(m, model);
    }
    return RF_OK;
}

void rf_manifest_clear(rf_manifest *m)
{
    free(m->entries);
    free(m->metadata);
    free(m->indices);
    free(m->message.tensors);
    free(m->message.metadata);
}

/* ---- Reading one --------------------------------------------------------- */

rf_status rf_manifest_check(const Rf__Pb__Manifest *m, rf_error *err)
{
    size_t ties = 0;
    for (size_t i = 0; i < m->n_tensors; i++)
        ties += m->tensors[i]->n_ties;
    if (m->n_tensors > MAX_TENSORS || ties > MAX_NAMES ||
        m->n_metadata > MAX_NAMES)
        return rf_fail(err, RF_EINVAL,
                       "the manifest is past the limit of %d tensors, or of %d "
                       "ties or metadata keys",
                       MAX_TENSORS, MAX_NAMES);
    if ((unsigned)m->wire > RF_WIRE_BFLOAT16)
        return rf_fail(
            err, RF_EINVAL,
            "the values are of wire type %d, which is unknown; upgrade Refract",
            (int)m->wire);
    return RF_OK;
}

bool rf_manifest_shape(rf_shape *out, const Rf__Pb__Manifest__Tensor *entry)
{
    if (entry->n_shape > RF_MAX_DIMS)
        return false;
    *out = (rf_shape){entry->n_shape};
    uint64_t count = 1; /* as if no dimension were 0 */
    for (size_t i = 0; i < out->rank; i++) {
        if (__builtin_mul_overflow(count, entry->shape[i] ? entry->shape[i] : 1,
                                   &count) ||
            count > SIZE_MAX / 16)
            return false;
        out->dims[i] = (size_t)entry->shape[i];
    }
    return true;
}

/* As in a checkpoint: only floats are trained, and only matrices factorised. */
static bool role_fits(const rf_tensor *t)
{
    if (t->role == RF_ROLE_FACTOR)
        return rf_tensor_is_matrix(t);
    return t->role != RF_ROLE_DENSE || rf_dtype_is_float(t->dtype);
}

static bool terms_fit(const Rf__Pb__Manifest__Tensor *entry, const rf_tensor *t)
{
    if (entry->n_omega != entry->terms || entry->n_index != entry->terms)
        return false;
    if (entry->terms ? t->role != RF_ROLE_FACTOR : entry->with_whole)
        return false;
    for (size_t i = 0; i < entry->terms; i++)
        if (entry->index[i] >= rf_min(rf_tensor_side(t), INT32_MAX) ||
            (i && entry->index[i] <= entry->index[i - 1]))
            return false;
    return true;
}

rf_status rf_manifest_tensor(rf_tensor *out,
                             const Rf__Pb__Manifest__Tensor *entry,
                             rf_error *err)
{
    int dtype = rf_word_index(rf_dtype_names, entry->dtype),
        role = rf_word_index(rf_role_names, entry->role);
    rf_tensor like = {entry->name,
                      {entry->ties, entry->n_ties},
                      (rf_role)role,
                      (rf_dtype)dtype};
    if (dtype < 0 || role < 0 || !rf_manifest_shape(&like.shape, entry) ||
        !role_fits(&like) || !terms_fit(entry, &like))
        return rf_fail(
            err, RF_EINVAL,
            "tensor '%s' has an impossible type, role, shape or set of terms",
            entry->name);
    *out = like;
    return RF_OK;
}

rf_status rf_manifest_metadata(rf_model *model, const Rf__Pb__Manifest *m,
                               rf_error *err)
{
    for (size_t i = 0; i < m->n_metadata; i++)
        RF_TRY(rf_model_set(model, m->metadata[i]->key, m->metadata[i]->value,
                            err));
    model->roles_chosen = true;
    return RF_OK;
}
