#include "python/native/call.h"

#include <locale.h>

#include "cli/console.h"
#include "cli/host.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "formats/run_folder.h"

static rf_status take_option(options *o, const char *key, const char *text,
                             rf_error *err)
{
    const option *row = option_find(key, o->command);
    if (!row && option_find(key, ~0U))
        return rf_fail(err, RF_EINVAL,
                       "the option '%s' belongs to another command", key);
    if (!row)
        return rf_fail(err, RF_EINVAL,
                       "unknown option '%s'; did you mean '%s'?", key,
                       option_nearest(key, o->command));
    rf_status st = options_offer(o, row, text, FROM_FLAG, err);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", key);
}

static rf_status set_up(workbench *w, unsigned command,
                        const rf_python_request *request, rf_error *err)
{
    /* The request has the model, whatever the operand that a command needs. */
    static char operand[] = "MODEL";
    options *o = &w->options;
    RF_TRY(options_read(o, command, command != SIMULATE, (char *[]){operand},
                        err));
    for (const char *const *pair = request->options; *pair; pair += 2)
        RF_TRY(take_option(o, pair[0], pair[1], err));
    o->settings.designer = request->designer;
    RF_TRY(rf_crew_create(&w->crew, request->alarm, NULL, err));
    return workbench_start(w, err);
}

rf_status call_conduct(unsigned command, call_fn *work,
                       const rf_python_request *request, rf_error *err)
{
    /* The process may have a locale in which a half is "0,5". */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return rf_fail_nomem(err);
    locale_t before = uselocale(plain);
    console_divert(request->log);

    workbench w = {0};
    rf_status st = set_up(&w, command, request, err);
    if (st == RF_OK)
        st = work(&w, request, err);
    workbench_clear(&w);

    console_divert(NULL);
    uselocale(before);
    freelocale(plain);
    return st;
}

rf_status call_load_model(workbench *w, const rf_python_request *request,
                          rf_error *err)
{
    RF_TRY(workbench_load(w, request->model, err));
    if (!request->alias)
        return RF_OK;
    rf_model_close_depot(w->model);
    /* A dict may or may not be in the layers' order; counting them says so. */
    w->model->ordered |= w->options.command != MERGE &&
                         options_origin(&w->options, "dense-layers") != UNSET;
    return rf_path_format(&w->model_path, err, "%s", request->alias);
}

/* ---- Results ------------------------------------------------------------- */

static rf_status give_part(const rf_python_request *request,
                           rf_python_array array, const char *part,
                           rf_dtype dtype, rf_shape shape, const void *values,
                           rf_error *err)
{
    array.part = part;
    array.dtype = rf_dtype_names[dtype];
    array.rank = shape.rank;
    array.shape = shape.dims;
    array.values = values;
    return call_heed(request->give(&array), err);
}

static rf_status give_whole(const rf_python_request *request,
                            rf_python_array array, const rf_tensor *t,
                            rf_error *err)
{
    if (t->dtype == RF_F32 || !rf_dtype_is_float(t->dtype))
        return give_part(request, array, "", t->dtype, t->shape, t->data, err);
    size_t count = rf_tensor_values(t, 0);
    void *stored = rf_malloc(count, rf_dtype_size(t->dtype));
    if (!stored)
        return rf_fail_nomem(err);
    rf_dtype_encode(stored, t->data, t->dtype, count);
    rf_status st =
        give_part(request, array, "", t->dtype, t->shape, stored, err);
    free(stored);
    return st;
}

static rf_status give_terms(const rf_python_request *request,
                            rf_python_array array, const rf_tensor *t,
                            rf_error *err)
{
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t), n = t->terms;
    const struct {
        const char *part;
        rf_dtype dtype;
        rf_shape shape;
        const void *values;
    } parts[] = {
        {".u", RF_F32, {2, {rows, n}}, rf_tensor_u(t)},
        {".v", RF_F32, {2, {n, cols}}, rf_tensor_v(t)},
        {".omega", RF_F32, {1, {n}}, t->omega},
        {".index", RF_I32, {1, {n}}, t->index},
        {".residual", RF_U16, {2, {rows, cols}}, t->residual},
    };
    for (size_t i = 0; i < RF_COUNT(parts) && parts[i].values; i++)
        RF_TRY(give_part(request, array, parts[i].part, parts[i].dtype,
                         parts[i].shape, parts[i].values, err));
    return RF_OK;
}

/* As much of a checkpoint's record as a dict cannot show. It has no types, so
 * that an array is always taken as what it is. */
static rf_status give_record(const rf_python_request *request,
                             const rf_model *model, size_t number,
                             rf_error *err)
{
    json_t *list = json_array();
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++)
        list = rf_json_append(list,
                              json_pack("{ss ss so}", "name", t->name, "role",
                                        rf_role_names[t->role], "ties",
                                        rf_json_of_strings(&t->ties)));
    char *text = rf_json_finish(
        json_pack("{sb sb so}", "ordered", model->ordered, "roles_chosen",
                  model->roles_chosen, "tensors", list));
    rf_status st =
        text ? call_heed(request->label(number, RF_KEY_TENSORS, text), err)
             : rf_fail_nomem(err);
    free(text);
    return st;
}

rf_status call_give_model(const rf_python_request *request,
                          const rf_model *model, size_t number, rf_error *err)
{
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        rf_python_array array = {number, t->name};
        RF_TRY((t->terms ? give_terms : give_whole)(request, array, t, err));
        for (size_t i = 0; i < t->ties.count; i++)
            RF_TRY(call_heed(request->label(number, t->ties.items[i], t->name),
                             err));
    }
    for (size_t i = 0; i < model->keys.count; i++)
        RF_TRY(call_heed(request->label(number, model->keys.items[i],
                                        model->values.items[i]),
                         err));
    return give_record(request, model, number, err);
}

/* ---- Simulating ---------------------------------------------------------- */

static rf_status simulate(workbench *w, const rf_python_request *request,
                          rf_error *err)
{
    if (request->model)
        RF_TRY(call_load_model(w, request, err));
    host h = {request->alarm, request->train, request->evaluate, w->model};
    w->model = NULL;
    rf_status st = simulate_for(&h, w, err);
    rf_model_destroy(h.start);
    return st;
}

rf_status rf_python_simulate(const rf_python_request *request, rf_error *err)
{
    return call_conduct(SIMULATE, simulate, request, err);
}

rf_status rf_python_check_output(const char *path, rf_error *err)
{
    return rf_run_folder_check_output(path, err);
}

const char *rf_python_better_kernel(void)
{
    return rf_openblas_better_kernel();
}
