/* A simulated round's training. The members are dealt to the ranks and train in
 * waves. Before a wave, each owner sends the trainers its part of their shards;
 * after it, they send those parts back. What a trainer owns itself never waits
 * for a wave, so one rank alone needs only one. */

#include "core/memory.h"
#include "nn/residual.h"
#include "server/engine/rank.h"

typedef struct {
    rf_reply *answers;
    rf_train_fn *train;
    void *const *contexts;
    const rf_conduct *conducts;
} train_call;

typedef struct {
    rf_rank *r;
    train_call call; /* on every rank, but for the contexts */
    rf_network network;

    rf_ownership *turns;  /* a seat and its trainer each, costliest first */
    size_t *waves;        /* by turn */
    size_t *jobs;         /* seats of the wave in hand */
    rf_conduct *conducts; /* by seat */

    /* By seat, while it trains here. */
    rf_model **shards;
    rf_dataset **data; /* unless this is the leader */
} cohort;

static size_t seats_of(const cohort *c)
{
    return c->r->round.plan->client_count;
}

static void release_seat(const cohort *c, size_t seat)
{
    rf_model_destroy(c->shards[seat]);
    rf_dataset_destroy(c->data[seat]);
    c->shards[seat] = NULL;
    c->data[seat] = NULL;
}

/* ---- Who trains where, and when ------------------------------------------ */

static size_t shard_bytes(const cohort *c, size_t seat)
{
    return rf_plan_bytes_down(c->r->round.plan, c->r->engine.model, seat);
}

static rf_status deal_seats(cohort *c, bool portable, rf_error *err)
{
    for (size_t seat = 0; seat < seats_of(c); seat++) {
        const rf_local *local = c->call.contexts[seat];
        c->turns[seat] =
            (rf_ownership){seat, portable ? (double)local->examples.count *
                                                (double)shard_bytes(c, seat)
                                          : 0};
    }
    return rf_owners_deal(c->turns, seats_of(c),
                          portable ? c->r->engine.post.ranks->size : 1, err);
}

/* In a wave a rank takes a seat for each thread, or more if they are small. */
static rf_status plan_waves(size_t *count, cohort *c, rf_error *err)
{
    const rf_post *post = &c->r->engine.post;
    size_t largest = 1, *taken = rf_calloc(post->ranks->size, sizeof *taken);
    if (!taken)
        return rf_fail_nomem(err);
    for (size_t seat = 0; seat < seats_of(c); seat++)
        largest = rf_max(largest, shard_bytes(c, seat));
    size_t threads = rf_pool_threads(post->backend->pool);
    double quota = (double)(post->ranks->size == 1
                                ? seats_of(c)
                                : threads * rf_max(1, post->spill_bytes /
                                                          largest / threads));
    rf_status st = rf_ranks_maximum(post->ranks, &quota, 1, err);
    *count = 0;
    for (size_t turn = 0; turn < seats_of(c); turn++) {
        c->waves[turn] = taken[c->turns[turn].owner]++ / (size_t)quota;
        *count = rf_max(*count, c->waves[turn] + 1);
    }
    free(taken);
    return st;
}

/* ---- Before a wave ------------------------------------------------------- */

/* Every owner cuts its pieces for the other trainers before any is sent, so
 * that none waits while another cuts. Whole tensors need no cutting. */
static rf_status cut_pieces(void *context, size_t job, size_t worker,
                            rf_error *err)
{
    const cohort *c = context;
    const rf_engine *e = &c->r->engine;
    size_t seat = c->jobs[job];
    RF_TRY(rf_shard_outline(&c->shards[seat], c->r->round.plan, e->model, seat,
                            err));
    for (const size_t *layer = e->owned; layer < e->owned + e->owned_count;
         layer++) {
        const rf_tensor *piece = &c->shards[seat]->tensors[*layer];
        if (piece->terms)
            RF_TRY(rf_shard_cut(piece->data, c->r->round.plan, e->model, seat,
                                *layer, err));
    }
    return RF_OK;
}

static rf_status send_residual(const cohort *c, rf_route route,
                               const rf_tensor *piece, size_t layer,
                               rf_error *err)
{
    const rf_tensor *whole = &c->r->engine.model->tensors[layer];
    size_t total = rf_tensor_values(whole, 0);
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES) {
        size_t count = rf_block_at(at, total).count;
        if (rf_route_gives(route))
            rf_dtype_encode(c->r->block, (float *)whole->data + at, RF_BF16,
                            count);
        RF_TRY(rf_carry(
            route, rf_route_gives(route) ? c->r->block : piece->residual + at,
            count * sizeof *piece->residual, err));
    }
    return RF_OK;
}

static rf_status equip(const cohort *c, size_t seat, size_t trainer,
                       rf_error *err)
{
    const rf_engine *e = &c->r->engine;
    if (trainer != RF_LEADER) {
        const rf_local *local =
            c->call.contexts ? c->call.contexts[seat] : NULL;
        RF_TRY(rf_carry_examples(rf_rank_route(c->r, RF_LEADER, trainer),
                                 &c->data[seat],
                                 local ? &local->examples : NULL, err));
    }
    for (size_t layer = 0; layer < e->model->count; layer++) {
        rf_route route = rf_rank_route(c->r, e->owners[layer], trainer);
        if (!rf_route_gives(route) && !rf_route_takes(route))
            continue;
        if (!c->shards[seat])
            RF_TRY(rf_shard_outline(&c->shards[seat], c->r->round.plan,
                                    e->model, seat, err));
        const rf_tensor *piece = &c->shards[seat]->tensors[layer];
        bool as_held = rf_route_gives(route) && piece->terms == 0;
        RF_TRY(rf_carry(route,
                        as_held ? e->model->tensors[layer].data : piece->data,
                        rf_tensor_bytes(piece, piece->terms), err));
        if (piece->residual)
            RF_TRY(send_residual(c, route, piece, layer, err));
    }
    if (trainer != e->post.ranks->rank)
        release_seat(c, seat);
    return RF_OK;
}

/* ---- The wave ------------------------------------------------------------ */

static rf_status ask(const cohort *c, size_t seat, rf_error *err)
{
    const rf_engine_round *round = &c->r->round;
    const rf_settings *settings = &round->settings;
    rf_task task = rf_task_make(
        round->members[seat].name, settings->seed, round->number,
        rf_settings_recipe(settings, round->number), settings->holdout);
    task.shard = c->shards[seat];
    task.cancel = c->r->engine.post.cancel;
    const rf_dataset *data = c->data[seat];
    rf_local local = {&c->network, {data, NULL, data ? data->count : 0}};

    rf_reply *a = &c->call.answers[seat];
    rf_error why = {"it gave no reason"};
    void *context = data ? &local : c->call.contexts[seat];
    if (c->conducts[seat] == RF_HONEST)
        a->status = c->call.train(&a->report, &task, context, &why);
    else if (c->conducts[seat] == RF_HOSTILE)
        a->status = rf_mischief_train(&a->report, &settings->mischief,
                                      c->call.train, &task, context, &why);
    else
        a->status = RF_ENETWORK;
    if (a->status == RF_OK || c->conducts[seat] == RF_UNHEARD)
        return RF_OK;
    if (a->status == RF_EDECLINED || a->status == RF_ENUMERIC) {
        a->why = rf_strdup(why.message);
        return a->why ? RF_OK : rf_fail_nomem(err);
    }
    *err = why;
    return a->status == RF_ECANCELLED
               ? a->status
               : rf_fail_in(err, a->status, "%s", task.info.client);
}

static rf_status train_seat(void *context, size_t job, size_t worker,
                            rf_error *err)
{
    const cohort *c = context;
    const rf_engine *e = &c->r->engine;
    const rf_engine_round *round = &c->r->round;
    size_t seat = c->jobs[job];
    if (!c->shards[seat])
        RF_TRY(rf_shard_outline(&c->shards[seat], round->plan, e->model, seat,
                                err));
    rf_tensor *tensors = c->shards[seat]->tensors;
    for (size_t i = 0; i < e->owned_count; i++)
        RF_TRY(rf_shard_fill(&tensors[e->owned[i]], round->plan, e->model, seat,
                             e->owned[i], err));

    RF_TRY(rf_residuals_subtract(c->shards[seat], err));
    RF_TRY(ask(c, seat, err));
    for (size_t i = 0;
         c->call.answers[seat].status == RF_OK && i < e->owned_count; i++) {
        const rf_tensor *t = &tensors[e->owned[i]];
        if (t->role != RF_ROLE_FROZEN)
            RF_TRY(rf_shelf_put(round->shelf, seat, e->owned[i],
                                (rf_span){0, rf_tensor_values(t, t->terms)},
                                t->data, err));
    }
    if (e->owned_count == e->model->count)
        release_seat(c, seat);
    return RF_OK;
}

/* ---- After it ------------------------------------------------------------ */

static rf_status collect(const cohort *c, size_t seat, size_t trainer,
                         rf_error *err)
{
    rf_reply *a = &c->call.answers[seat];
    rf_route to_all = rf_rank_route(c->r, trainer, RF_EVERYONE);
    RF_TRY(rf_carry(to_all, &a->status, sizeof a->status, err));
    RF_TRY(rf_carry(to_all, &a->report, sizeof a->report, err));
    rf_updates trained = rf_updates_in_memory(c->shards);
    if (a->status == RF_OK)
        RF_TRY(rf_rank_route_update(c->r, seat, trainer, &trained, err));
    else if (c->conducts[seat] != RF_UNHEARD)
        RF_TRY(rf_carry_text(to_all, &a->why, err));
    release_seat(c, seat);
    return RF_OK;
}

/* Lists the wave's seats that train on this rank, or else on the others. */
static size_t list_jobs(const cohort *c, size_t wave, bool own)
{
    size_t count = 0;
    for (size_t turn = 0; turn < seats_of(c); turn++)
        if (c->waves[turn] == wave &&
            (c->turns[turn].owner == c->r->engine.post.ranks->rank) == own)
            c->jobs[count++] = c->turns[turn].layer;
    return count;
}

static rf_status run_wave(cohort *c, size_t wave, rf_error *err)
{
    rf_pool *pool = c->r->engine.post.backend->pool;
    RF_TRY(rf_pool_run(pool, list_jobs(c, wave, false), cut_pieces, c, err));
    for (size_t turn = 0; turn < seats_of(c); turn++)
        if (c->waves[turn] == wave)
            RF_TRY(equip(c, c->turns[turn].layer, c->turns[turn].owner, err));
    if (c->r->engine.post.ranks->size > 1)
        rf_memory_give_back(); /* the pieces that were sent have left holes */
    size_t own = list_jobs(c, wave, true);
    if (c->call.train == rf_train_locally)
        RF_TRY(rf_pool_run(pool, own, train_seat, c, err));
    else
        for (size_t job = 0; job < own; job++)
            RF_TRY(train_seat(c, job, 0, err));
    for (size_t turn = 0; turn < seats_of(c); turn++)
        if (c->waves[turn] == wave)
            RF_TRY(collect(c, c->turns[turn].layer, c->turns[turn].owner, err));
    return RF_OK;
}

static rf_status run_cohort(cohort *c, rf_error *err)
{
    if (!c->call.answers || !c->turns || !c->waves || !c->jobs || !c->shards ||
        !c->data || !c->conducts)
        return rf_fail_nomem(err);
    rf_route to_all = rf_rank_route(c->r, RF_LEADER, RF_EVERYONE);
    bool portable = c->call.train == rf_train_locally && seats_of(c) > 0;
    const rf_local *first =
        c->call.contexts && portable ? c->call.contexts[0] : NULL;
    if (c->call.contexts)
        RF_TRY(deal_seats(c, portable, err));
    RF_TRY(rf_carry(to_all, &portable, sizeof portable, err));
    RF_TRY(rf_carry(to_all, c->turns, seats_of(c) * sizeof *c->turns, err));
    for (size_t seat = 0; c->call.conducts && seat < seats_of(c); seat++)
        c->conducts[seat] = c->call.conducts[seat];
    RF_TRY(
        rf_carry(to_all, c->conducts, seats_of(c) * sizeof *c->conducts, err));
    if (portable)
        RF_TRY(rf_carry_network(to_all, &c->network,
                                first ? first->network : NULL, err));

    size_t waves;
    RF_TRY(plan_waves(&waves, c, err));
    RF_TRY(rf_rank_make_factors(c->r, err));
    RF_TRY(rf_rank_open_shelf(c->r, err));
    for (size_t wave = 0; wave < waves; wave++)
        RF_TRY(run_wave(c, wave, err));
    return RF_OK;
}

rf_status rf_obey_train(rf_rank *r, void *call, rf_error *err)
{
    size_t seats = r->round.plan->client_count;
    rf_reply *own = rf_rank_leads(r) ? NULL : rf_calloc(seats, sizeof *own);
    cohort c = {
        .r = r,
        .call = rf_rank_leads(r) ? *(train_call *)call
                                 : (train_call){own, rf_train_locally},
        .turns = rf_calloc(seats, sizeof *c.turns),
        .waves = rf_calloc(seats, sizeof *c.waves),
        .jobs = rf_calloc(seats, sizeof *c.jobs),
        .conducts = rf_calloc(seats, sizeof *c.conducts),
        .shards = rf_calloc(seats, sizeof(rf_model *)),
        .data = rf_calloc(seats, sizeof(rf_dataset *)),
    };
    rf_status st = run_cohort(&c, err);
    for (size_t seat = 0; c.shards && c.data && seat < seats; seat++)
        release_seat(&c, seat);
    for (size_t seat = 0; own && seat < seats; seat++)
        free(own[seat].why);
    free(own);
    free(c.turns);
    free(c.waves);
    free(c.jobs);
    free(c.conducts);
    free(c.shards);
    free(c.data);
    rf_network_clear(&c.network);
    return st;
}

rf_status rf_engine_train(rf_reply *answers, rf_engine *engine,
                          rf_train_fn *train, void *const *contexts,
                          const rf_conduct *conducts, rf_error *err)
{
    return rf_engine_order(engine, rf_obey_train,
                           &(train_call){answers, train, contexts, conducts},
                           err);
}
