/* Each rank scores a run of the examples' chunks, and the owners lend everyone
 * a stage of the weights at a time. */
#include <math.h>

#include "core/memory.h"
#include "server/engine/rank.h"

typedef struct {
    rf_evaluation *out;
    rf_predictions *predictions;
    const rf_network *network;
    rf_examples examples;
} evaluate_call;

typedef struct {
    size_t examples, per_rank;  /* the second is a whole number of chunks */
    rf_score *scores;           /* of every chunk */
    rf_predictions predictions; /* the leader's are all, another's its own */
    rf_network network;         /* these two unless this is the leader */
    rf_dataset *data;
} shares;

static rf_span share_of(const shares *s, size_t rank)
{
    size_t first = rf_min(rank * s->per_rank, s->examples);
    return (rf_span){first, rf_min(s->per_rank, s->examples - first)};
}

static rf_status send_share(shares *s, const rf_rank *r, const rf_examples *all,
                            size_t rank, rf_error *err)
{
    rf_route route = rf_rank_route(r, RF_LEADER, rank);
    rf_span share = share_of(s, rank);
    uint32_t *indices =
        rf_malloc(rf_route_gives(route) ? share.count : 0, sizeof *indices);
    if (!indices)
        return rf_fail_nomem(err);
    for (size_t i = 0; rf_route_gives(route) && i < share.count; i++)
        indices[i] = (uint32_t)rf_examples_at(all, share.first + i);
    rf_status st = rf_carry_examples(
        route, &s->data, &(rf_examples){all->data, indices, share.count}, err);
    free(indices);
    return st;
}

static rf_status lend(void *values, size_t layer, void *context, rf_error *err)
{
    const rf_rank *r = context;
    return rf_carry(rf_rank_route(r, r->engine.owners[layer], RF_EVERYONE),
                    values,
                    rf_tensor_bytes(&r->engine.model->tensors[layer], 0), err);
}

/* A share may be small enough for probabilities that the whole cannot keep. */
static rf_status prepare_predictions(shares *s, const rf_rank *r,
                                     const rf_network *network, rf_error *err)
{
    size_t rank = r->engine.post.ranks->rank;
    rf_predictions *p = &s->predictions;
    RF_TRY(rf_predictions_prepare(
        p, network, rank == RF_LEADER ? s->examples : share_of(s, rank).count,
        err));
    bool ranked = p->probabilities;
    RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &ranked,
                    sizeof ranked, err));
    if (!ranked) {
        free(p->probabilities);
        p->probabilities = NULL;
    }
    return RF_OK;
}

static rf_status gather_share(shares *s, const rf_rank *r, size_t rank,
                              rf_error *err)
{
    rf_route route = rf_rank_route(r, rank, RF_LEADER);
    rf_span share = share_of(s, rank);
    RF_TRY(rf_carry(route, s->scores + share.first / RF_CHUNK,
                    rf_ceil_div(share.count, RF_CHUNK) * sizeof *s->scores,
                    err));
    rf_predictions p = rf_predictions_from(
        &s->predictions, rf_route_takes(route) ? share.first : 0);
    size_t count = share.count * p.length;
    RF_TRY(rf_carry(route, p.labels, count * sizeof *p.labels, err));
    RF_TRY(rf_carry(route, p.guesses, count * sizeof *p.guesses, err));
    RF_TRY(rf_carry(route, p.losses, share.count * sizeof *p.losses, err));
    return p.probabilities
               ? rf_carry(route, p.probabilities,
                          count * p.classes * sizeof *p.probabilities, err)
               : RF_OK;
}

static rf_status score(shares *s, rf_rank *r, const evaluate_call *c,
                       rf_error *err)
{
    const rf_post *post = &r->engine.post;
    rf_route to_all = rf_rank_route(r, RF_LEADER, RF_EVERYONE);
    RF_TRY(rf_carry(to_all, &s->examples, sizeof s->examples, err));
    RF_TRY(rf_carry_network(to_all, &s->network, c->network, err));
    size_t chunks = rf_ceil_div(s->examples, RF_CHUNK);
    s->per_rank = rf_ceil_div(chunks, post->ranks->size) * RF_CHUNK;
    s->scores = rf_calloc(chunks, sizeof *s->scores);
    if (!s->scores)
        return rf_fail_nomem(err);
    for (size_t rank = 1; rank < post->ranks->size && share_of(s, rank).count;
         rank++)
        RF_TRY(send_share(s, r, &c->examples, rank, err));

    double threads = (double)rf_pool_threads(post->backend->pool);
    RF_TRY(rf_ranks_maximum(post->ranks, &threads, 1, err));
    rf_span own = share_of(s, post->ranks->rank);
    rf_scoring scoring = {
        .network = c->network ? c->network : &s->network,
        .model = r->engine.model,
        .examples = {s->data ? s->data : c->examples.data, c->examples.indices,
                     own.count},
        .pool = post->backend->pool,
        .cancel = post->cancel,
        .supply = lend,
        .context = r,
        .most_chunks = s->per_rank / RF_CHUNK,
        .most_threads = (size_t)threads,
        .predictions = &s->predictions,
    };
    RF_TRY(prepare_predictions(s, r, scoring.network, err));
    RF_TRY(rf_score_chunks(s->scores + own.first / RF_CHUNK, &scoring, err));
    for (size_t rank = 1; rank < post->ranks->size; rank++)
        RF_TRY(gather_share(s, r, rank, err));
    if (!c->out)
        return RF_OK;
    *c->out = rf_scores_sum(s->scores, s->examples);
    if (c->predictions && isfinite(c->out->loss)) {
        *c->predictions = s->predictions;
        s->predictions = (rf_predictions){0};
    }
    return RF_OK;
}

rf_status rf_obey_evaluate(rf_rank *r, void *call, rf_error *err)
{
    const evaluate_call *c = call ? call : &(evaluate_call){0};
    shares s = {c->examples.count};
    rf_status st = score(&s, r, c, err);
    free(s.scores);
    rf_predictions_clear(&s.predictions);
    rf_network_clear(&s.network);
    rf_dataset_destroy(s.data);
    return st;
}

rf_status rf_engine_evaluate(rf_evaluation *out, rf_predictions *predictions,
                             rf_engine *engine, const rf_network *network,
                             const rf_examples *examples, rf_error *err)
{
    RF_TRY(rf_network_accepts(network, examples->data, err));
    return rf_engine_order(
        engine, rf_obey_evaluate,
        &(evaluate_call){out, predictions, network, *examples}, err);
}
