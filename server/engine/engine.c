/* Orders, and who owns what. */
#include <assert.h>

#include "core/memory.h"
#include "server/engine/rank.h"

/* ---- Owners -------------------------------------------------------------- */

/* For a factor tensor, multiplications, roughly: the Gram matrix and its
 * eigenvectors. The others cost only memory, so they are dealt by themselves.
 */
static double cost_of(const rf_tensor *t)
{
    double values = (double)rf_tensor_values(t, 0);
    if (t->role != RF_ROLE_FACTOR)
        return values;
    double side = (double)rf_tensor_side(t);
    return side * (values + 4 * side * side);
}

static rf_status deal_owners(rf_engine *e, bool factors, rf_error *err)
{
    rf_ownership *layers = rf_malloc(e->model->count, sizeof *layers);
    if (!layers)
        return rf_fail_nomem(err);
    size_t count = 0;
    for (size_t i = 0; i < e->model->count; i++)
        if ((e->model->tensors[i].role == RF_ROLE_FACTOR) == factors)
            layers[count++] = (rf_ownership){i, cost_of(&e->model->tensors[i])};
    rf_status st = rf_owners_deal(layers, count, e->post.ranks->size, err);
    for (size_t i = 0; st == RF_OK && i < count; i++) {
        e->owners[layers[i].layer] = layers[i].owner;
        if (layers[i].owner == e->post.ranks->rank)
            e->owned[e->owned_count++] = layers[i].layer;
    }
    free(layers);
    return st;
}

/* ---- Tensors that other ranks own ---------------------------------------- */

/* Places count through the model's tensors, and then through the moments. */
static rf_tensor *tensor_at(size_t *owner, const rf_engine *e, size_t place)
{
    size_t count = e->model->count;
    if (place < count) {
        *owner = e->owners[place];
        return &e->model->tensors[place];
    }
    *owner = e->owners[(place - count) / (e->moments->count / count)];
    return &e->moments->tensors[place - count];
}

typedef struct {
    struct {
        size_t place;
        rf_span span;
    } wanted;
    void *out;
} read_call;

static rf_status obey_read(rf_rank *r, void *call, rf_error *err)
{
    read_call *c = call ? call : &(read_call){0};
    RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &c->wanted,
                    sizeof c->wanted, err));
    size_t owner;
    const rf_tensor *t = tensor_at(&owner, &r->engine, c->wanted.place);
    size_t size = rf_tensor_value_size(t);
    return rf_carry(rf_rank_route(r, owner, RF_LEADER),
                    t->data ? (char *)t->data + c->wanted.span.first * size
                            : c->out,
                    c->wanted.span.count * size, err);
}

static rf_status read_from_owner(void *out, const rf_tensor *t, rf_span span,
                                 rf_error *err)
{
    rf_rank *r = (rf_rank *)((char *)t->depot - offsetof(rf_rank, depot));
    return rf_engine_order(&r->engine, obey_read,
                           &(read_call){{t->place, span}, out}, err);
}

/* ---- Opening and closing ------------------------------------------------- */

static rf_status give_tensor(rf_rank *r, rf_route route, rf_tensor *t,
                             size_t place, rf_error *err)
{
    size_t total = rf_tensor_values(t, 0);
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        RF_TRY(rf_tensor_read(r->block, t, block, err));
        RF_TRY(rf_carry(route, r->block, block.count * rf_tensor_value_size(t),
                        err));
    }
    free(t->data);
    t->data = NULL;
    t->depot = &r->depot;
    t->place = place;
    return RF_OK;
}

static rf_status take_tensor(rf_route route, rf_tensor *t, rf_error *err)
{
    size_t total = rf_tensor_values(t, 0), size = rf_tensor_value_size(t);
    t->data = rf_malloc(total, size);
    if (!t->data)
        return rf_fail_nomem(err);
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES)
        RF_TRY(rf_carry(route, (char *)t->data + at * size,
                        rf_block_at(at, total).count * size, err));
    return RF_OK;
}

static rf_status hand_over(rf_rank *r, size_t place, rf_error *err)
{
    rf_engine *e = &r->engine;
    size_t owner;
    rf_tensor *t = tensor_at(&owner, e, place);
    rf_route route = rf_rank_route(r, RF_LEADER, owner);
    if (owner != e->post.ranks->rank)
        return rf_rank_leads(r) ? give_tensor(r, route, t, place, err) : RF_OK;

    RF_TRY(rf_rank_leads(r) ? rf_tensor_fetch(t, err)
                            : take_tensor(route, t, err));
    RF_TRY(rf_tensor_check_finite(t, err));
    if (place >= e->model->count || t->role != RF_ROLE_FACTOR)
        return RF_OK;
    const rf_backend *backend = e->post.backend;
    RF_TRY(rf_array_init(&e->weights[place], backend, t->data,
                         rf_tensor_values(t, 0), err));
    return backend->push(backend, e->weights[place].buffer,
                         rf_tensor_values(t, 0), err);
}

static rf_status open_rank(rf_rank *r, rf_error *err)
{
    rf_engine *e = &r->engine;
    RF_TRY(rf_carry_outline(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &e->model,
                            err));
    size_t count = e->model->count;
    e->owners = rf_calloc(count, sizeof *e->owners);
    e->owned = rf_calloc(count, sizeof *e->owned);
    e->weights = rf_calloc(count, sizeof *e->weights);
    r->block = rf_malloc(e->post.ranks->size > 1 ? RF_BLOCK_BYTES : 0, 1);
    if (!e->owners || !e->owned || !e->weights || !r->block)
        return rf_fail_nomem(err);
    RF_TRY(deal_owners(e, true, err));
    RF_TRY(deal_owners(e, false, err));
    for (size_t layer = 0; layer < count; layer++)
        RF_TRY(hand_over(r, layer, err));
    rf_model_close_depot(e->model);
    return rf_ranks_meet(e->post.ranks, err);
}

static rf_status obey_moments(rf_rank *r, void *call, rf_error *err)
{
    rf_engine *e = &r->engine;
    e->moments = call;
    RF_TRY(rf_carry_outline(rf_rank_route(r, RF_LEADER, RF_EVERYONE),
                            &e->moments, err));
    for (size_t i = 0; i < e->moments->count; i++)
        RF_TRY(hand_over(r, e->model->count + i, err));
    rf_model_close_depot(e->moments);
    return rf_ranks_meet(e->post.ranks, err);
}

rf_status rf_engine_adopt_moments(rf_engine *engine, rf_model *moments,
                                  rf_error *err)
{
    return rf_engine_order(engine, obey_moments, moments, err);
}

void rf_rank_end_round(rf_rank *r)
{
    rf_engine_round *round = &r->round;
    rf_shelf_destroy(round->shelf);
    rf_dealing_destroy(round->dealing, r->engine.post.backend);
    if (!rf_rank_leads(r))
        rf_plan_destroy(round->plan);
    free(round->members);
    rf_strings_clear(&round->names);
    *round = (rf_engine_round){0};
}

static void close_rank(rf_rank *r)
{
    rf_engine *e = &r->engine;
    rf_rank_end_round(r);
    for (size_t i = 0; i < e->owned_count; i++)
        rf_array_clear(&e->weights[e->owned[i]], e->post.backend);
    free(e->owners);
    free(e->owned);
    free(e->weights);
    free(r->block);
}

/* ---- Orders -------------------------------------------------------------- */

static rf_order_fn obey_open;

/* NULL closes the innermost engine, or with none open dismisses the rank. */
static rf_order_fn *const orders[] = {
    NULL,           obey_open,       obey_moments,
    obey_read,      rf_obey_spectra, rf_obey_draw,
    rf_obey_reach,  rf_obey_deliver, rf_obey_train,
    rf_obey_judge,  rf_obey_fold,    rf_obey_evaluate,
    rf_obey_faults,
};

static rf_status announce(const rf_collectives *ranks, rf_order_fn *obey,
                          rf_error *err)
{
    size_t number = 0;
    while (orders[number] != obey)
        number++;
    return ranks->broadcast(ranks, &number, sizeof number, RF_LEADER, err);
}

rf_status rf_engine_order(rf_engine *engine, rf_order_fn *obey, void *call,
                          rf_error *err)
{
    const rf_collectives *ranks = engine->post.ranks;
    rf_status st = announce(ranks, obey, err);
    return ranks->settle(
        ranks, st == RF_OK ? obey((rf_rank *)engine, call, err) : st, err);
}

static rf_status take_orders(rf_rank *r, rf_error *err)
{
    for (;;) {
        size_t number;
        RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &number,
                        sizeof number, err));
        assert(number < RF_COUNT(orders));
        if (!orders[number])
            return RF_OK;
        RF_TRY(orders[number](r, NULL, err));
    }
}

/* The leader opens its engine and returns; the others live in theirs. */
static rf_status obey_open(rf_rank *r, void *call, rf_error *err)
{
    if (rf_rank_leads(r))
        return open_rank(r, err);
    rf_rank inner = {.engine.post = r->engine.post};
    rf_status st = open_rank(&inner, err);
    if (st == RF_OK)
        st = take_orders(&inner, err);
    /* First, as releasing a GPU's memory may wait for a transfer. */
    st = inner.engine.post.ranks->settle(inner.engine.post.ranks, st, err);
    close_rank(&inner);
    rf_model_destroy(inner.engine.model);
    rf_model_destroy(inner.engine.moments);
    return st;
}

rf_status rf_engine_follow(const rf_post *post, rf_error *err)
{
    return post->ranks->settle(
        post->ranks, take_orders(&(rf_rank){.engine.post = *post}, err), err);
}

void rf_engine_dismiss(const rf_collectives *ranks)
{
    rf_error ignored; /* ranks of a broken job have left already */
    (void)announce(ranks, NULL, &ignored);
}

rf_status rf_engine_create(rf_engine **out, rf_model *model,
                           const rf_post *post, rf_error *err)
{
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++)
        if (t->terms)
            return rf_fail(err, RF_EINVAL,
                           "tensor '%s' is held as terms, as in a shard or an "
                           "export; this needs the whole model",
                           t->name);
    rf_rank *r = rf_malloc(1, sizeof *r);
    if (!r)
        return rf_fail_nomem(err);
    *r = (rf_rank){{model, *post}, {read_from_owner}};
    rf_status st = rf_engine_order(&r->engine, obey_open, NULL, err);
    if (st != RF_OK) {
        rf_engine_destroy(&r->engine);
        return st;
    }
    *out = &r->engine;
    return RF_OK;
}

void rf_engine_destroy(rf_engine *engine)
{
    if (!engine)
        return;
    rf_engine_dismiss(engine->post.ranks);
    close_rank((rf_rank *)engine);
    free(engine);
}
