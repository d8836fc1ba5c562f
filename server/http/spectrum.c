/* GET /v1/spectrum: what the latest round's shards were drawn from. */
#include "core/memory.h"
#include "server/http/hub.h"

typedef struct {
    rf_keep keep;
    size_t members;
    size_t *terms; /* by tensor */
} drawn_class;

/* Enough to work a layer's probabilities out again, once someone asks. */
struct rf_last_draw {
    uint64_t round;
    double *values;
    rf_keep known;
    size_t class_count;
    drawn_class classes[RF_MAX_FLEET_CLASSES];
};

void rf_last_draw_destroy(rf_last_draw *draw)
{
    if (!draw)
        return;
    for (size_t i = 0; i < draw->class_count; i++)
        free(draw->classes[i].terms);
    free(draw->values);
    free(draw);
}

static rf_status note_class(rf_last_draw *draw, const rf_plan *plan,
                            rf_keep keep, rf_error *err)
{
    drawn_class c = {keep};
    size_t seat = 0;
    for (size_t i = 0; i < plan->client_count; i++)
        if (plan->keeps[i] == keep && c.members++ == 0)
            seat = i;
    if (c.members == 0 || keep == RF_KEEP_ALL)
        return RF_OK;
    if (!(c.terms = rf_malloc(plan->layer_count, sizeof *c.terms)))
        return rf_fail_nomem(err);
    for (size_t layer = 0; layer < plan->layer_count; layer++)
        c.terms[layer] = plan->layers[layer].draws[seat].count;
    draw->classes[draw->class_count++] = c;
    return RF_OK;
}

rf_status rf_last_draw_take(rf_hub *hub, rf_error *err)
{
    rf_plan *plan = hub->spool.plan;
    const rf_fleet *fleet = hub->service->fleet;
    if (!plan->values)
        return RF_OK;
    rf_last_draw_destroy(hub->last_draw);
    rf_last_draw *draw = hub->last_draw = rf_malloc(1, sizeof *draw);
    if (!draw)
        return rf_fail_nomem(err);
    *draw = (rf_last_draw){hub->round->number, plan->values, plan->known};
    plan->values = NULL;
    for (size_t i = 0; i < fleet->count; i++)
        RF_TRY(note_class(draw, plan, fleet->keeps[i], err));
    return RF_OK;
}

static json_t *list_reals(const double *values, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = rf_json_append(list, rf_json_of_real(values[i]));
    return list;
}

/* As rf_deal_layer has them. A custom strategy is not asked a second time. */
static json_t *list_probabilities(rf_strategy strategy,
                                  const rf_cluster *cluster, size_t count)
{
    bool has_choice = cluster->n < cluster->count;
    if (has_choice && strategy == RF_CUSTOM)
        return json_null();
    double *pi = rf_calloc(2 * count, sizeof *pi);
    if (pi && has_choice)
        rf_strategy_design(pi, pi + count, strategy, cluster);
    for (size_t i = 0; pi && !has_choice && i < rf_min(cluster->n, count); i++)
        pi[i] = 1;
    json_t *list = pi ? list_reals(pi, count) : NULL;
    free(pi);
    return list;
}

static json_t *describe_layer(const rf_hub *hub, size_t layer,
                              const double *values)
{
    const rf_last_draw *draw = hub->last_draw;
    const rf_settings *settings = hub->service->settings;
    const rf_tensor *t = &hub->service->engine->model->tensors[layer];
    size_t count = rf_keep_terms(draw->known, rf_tensor_side(t));
    json_t *classes = json_array();
    for (const drawn_class *c = draw->classes;
         c < draw->classes + draw->class_count; c++) {
        rf_cluster cluster = {
            values, rf_spectrum_live(values, count), c->terms[layer],
            rf_settings_private(settings) ? settings->per_round : c->members,
            c->keep};
        classes = rf_json_append(
            classes,
            json_pack("{sf sI so}", "keep", rf_keep_ratio(c->keep), "terms",
                      (json_int_t)cluster.n, "probabilities",
                      list_probabilities(settings->strategy, &cluster, count)));
    }
    return json_pack("{so sI sI so so}", "name", rf_json_of_text(t->name),
                     "rows", (json_int_t)rf_tensor_rows(t), "cols",
                     (json_int_t)rf_tensor_cols(t), "singular_values",
                     list_reals(values, count), "classes", classes);
}

/* The tensors' names, shapes and roles never change, so the loop may read them.
 */
void rf_route_spectrum(const rf_call *call)
{
    const rf_hub *hub = call->hub;
    const rf_last_draw *draw = hub->last_draw;
    const rf_model *model = hub->service->engine->model;
    const char *text = rf_request_query(call->request, "layer");
    uint64_t wanted = 0, place = 0;
    if (text && !rf_parse_count(&wanted, text)) {
        rf_request_refuse(call->request, 400,
                          "layer=N gives a place in the list of layers");
        return;
    }
    json_t *names = json_array(), *layer = json_null();
    const double *values = draw ? draw->values : NULL;
    for (size_t i = 0; draw && i < model->count; i++) {
        const rf_tensor *t = &model->tensors[i];
        if (t->role != RF_ROLE_FACTOR)
            continue;
        names = rf_json_append(names, rf_json_of_text(t->name));
        if (place++ == wanted)
            layer = describe_layer(hub, i, values);
        values += rf_tensor_side(t);
    }
    rf_answer_json(
        call->request,
        json_pack("{sI ss so so}", "round",
                  (json_int_t)(draw ? draw->round : 0), "strategy",
                  rf_strategy_names[hub->service->settings->strategy], "layers",
                  names, "layer", layer));
}
