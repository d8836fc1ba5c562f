/* Lowers a graph to steps, and follows the data forward and back to learn how
 * long each buffer lives. */
#include "nn/program.h"

#include <assert.h>

#include "core/memory.h"
#include "nn/network.h"

#define MOST_BUFFERS_PER_STEP 12

/* What is known of each node's result. */
typedef struct {
    size_t value, gradient; /* buffers */
    bool absorbed;          /* by a later node's step */
    bool trains;            /* it depends on a parameter that does */
} result;

/* The nodes whose results a step reads and makes. */
typedef struct {
    size_t from, with, made;
    bool has_with;
} wiring;

typedef struct {
    rf_program *program;
    const rf_graph *graph;
    result *results;
    wiring *wirings; /* by step */
    size_t now;
    bool training;
} planner;

/* ---- Steps --------------------------------------------------------------- */

static bool feeds_one(const rf_graph *graph, size_t node, rf_op op)
{
    return graph->nodes[node].op == op && graph->nodes[node].uses == 1;
}

/* If `last` ends a chain of norm, [add,] [relu] whose inner results nothing
 * else reads, one step does it all. Returns the node that names the step. */
static size_t fuse(wiring *w, const planner *p, size_t last)
{
    const rf_node *nodes = p->graph->nodes;
    *w = (wiring){nodes[last].from, nodes[last].with, last,
                  nodes[last].op == RF_OP_ADD};

    size_t sum =
        nodes[last].op == RF_OP_RELU && feeds_one(p->graph, w->from, RF_OP_ADD)
            ? w->from
            : last;
    size_t norm = nodes[sum].from, with = nodes[sum].with;
    bool adds = nodes[sum].op == RF_OP_ADD;
    if (adds && !feeds_one(p->graph, norm, RF_OP_GROUPNORM)) {
        with = norm;
        norm = nodes[sum].with;
    }
    if (!(adds || nodes[last].op == RF_OP_RELU) ||
        !feeds_one(p->graph, norm, RF_OP_GROUPNORM))
        return last;
    p->results[norm].absorbed = true;
    p->results[sum].absorbed = sum != last;
    *w = (wiring){nodes[norm].from, with, last, adds};
    return norm;
}

/* Walks backwards, so that a chain is met at its end. */
static void list_steps(planner *p)
{
    const rf_node *nodes = p->graph->nodes;
    rf_step *steps = p->program->steps;
    size_t first = p->graph->count, count = 0;
    for (size_t last = p->graph->count - 1; last > 0; last--) {
        if (p->results[last].absorbed)
            continue;
        const rf_node *node = &nodes[fuse(&p->wirings[--first], p, last)];
        rf_extent in = nodes[node->from].extent, out = node->extent;
        steps[first] = (rf_step){
            .node = node,
            .in = in,
            .out = out,
            .window = {in.height, in.width, in.channels, node->size,
                       node->stride, node->padding, out.height, out.width,
                       rf_op_is_1d(node->op)},
            .relu = nodes[last].op == RF_OP_RELU,
        };
    }
    for (; first < p->graph->count; first++, count++) {
        steps[count] = steps[first];
        p->wirings[count] = p->wirings[first];
    }
    p->program->step_count = count;
}

/* Winograd's products repay the transform of the weights only over enough
 * tiles, and that of the images only over enough channels. */
static bool suits_winograd(const rf_step *s, size_t micro_batch)
{
    enum { LEAST_TILES = 16, LEAST_CHANNELS = 12, WEIGHTS_PER_TILE = 2048 };
    const rf_node *node = s->node;
    size_t tiles = rf_tiles_in_image(s->in.height, s->in.width);
    return node->op == RF_OP_CONV && node->size == 3 && node->stride == 1 &&
           node->padding == 1 && !s->matrix.has_residual &&
           3 * tiles <= rf_extent_pixels(s->in) &&
           micro_batch * tiles >=
               rf_max(LEAST_TILES,
                      s->in.channels * s->matrix.thin / WEIGHTS_PER_TILE) &&
           rf_min(s->in.channels, s->matrix.thin) >= LEAST_CHANNELS;
}

static size_t tiles_at_once(const rf_step *s, size_t micro_batch)
{
    enum { LEAST = 64, CACHED_FLOATS = 64 * 1024 };
    const rf_matrix *m = &s->matrix;
    size_t total = micro_batch * rf_tiles_in_image(s->in.height, s->in.width),
           most = CACHED_FLOATS / RF_PLANES / (m->width + m->thin);
    return rf_ceil_div(total, rf_ceil_div(total, rf_max(most, LEAST)));
}

/* kn2row moves taps * thin values for each pixel where im2col moves
 * taps * channels, but it cannot skip the pixels that a stride does. A residual
 * needs the patches anyway. */
static void choose_method(rf_step *s, const rf_tensor *weight,
                          size_t micro_batch)
{
    const rf_node *node = s->node;
    rf_matrix *m = &s->matrix;
    m->terms = weight->terms;
    m->decays = weight->terms || weight->role == RF_ROLE_FACTOR;
    m->has_residual = weight->terms && weight->residual;
    m->outputs = rf_tensor_rows(weight);
    m->thin = m->terms ? m->terms : m->outputs;
    m->width = rf_tensor_cols(weight);
    m->taps = rf_op_has_table(node->op) ? 1 : m->width / s->in.channels;
    m->blocks = 1;
    if (!rf_op_is_conv(node->op) || (node->size == 1 && node->stride == 1)) {
        m->method = RF_DIRECT;
    } else if (suits_winograd(s, micro_batch)) {
        m->method = RF_WINOGRAD;
        m->blocks = m->taps;
        m->width = s->in.channels;
        m->run = tiles_at_once(s, micro_batch);
    } else if (node->stride > 1 || m->thin >= s->in.channels ||
               m->has_residual) {
        m->method = RF_IM2COL;
    } else {
        /* Folding with flipped taps is a transposed convolution, whose image
         * is our output and whose windows are our input's pixels. */
        m->method = RF_KN2ROW;
        m->blocks = m->taps;
        m->width = s->in.channels;
        s->window = (rf_window){s->out.height,
                                s->out.width,
                                m->thin,
                                node->size,
                                1,
                                node->size - 1 - node->padding,
                                s->in.height,
                                s->in.width,
                                s->window.flat};
    }
}

/* ---- Weights ------------------------------------------------------------- */

static size_t reserve(rf_program *program, size_t floats)
{
    size_t offset = program->weight_floats;
    program->weight_floats += rf_round_up(floats, RF_ALIGN / sizeof(float));
    return offset;
}

static rf_status bind_step(rf_step *s, const planner *p, const rf_model *shard,
                           rf_error *err)
{
    for (rf_parameter which = RF_WEIGHT; which <= RF_BIAS; which++) {
        rf_tensor *t;
        RF_TRY(rf_node_bind(&t, p->graph, s->node, which, shard, err));
        if (!t)
            continue;
        s->tensors[which] = (size_t)(t - shard->tensors);
        s->counts[which] = rf_tensor_values(t, 0);
        s->trains[which] = !p->training || t->role != RF_ROLE_FROZEN;
        if (which == RF_WEIGHT && !rf_op_is_norm(s->node->op))
            choose_method(s, t, p->program->micro_batch);
    }
    return RF_OK;
}

static void place_parameters(rf_program *program, rf_step *s, bool trained)
{
    rf_matrix *m = &s->matrix;
    for (rf_parameter which = RF_WEIGHT;
         which <= RF_BIAS && rf_step_has(s, which); which++) {
        if (s->trains[which] != trained)
            continue;
        if (which == RF_WEIGHT && m->outputs) {
            s->weights[which] =
                reserve(program, m->blocks * m->thin * m->width);
            m->u = reserve(program, m->terms * m->outputs);
        } else {
            s->weights[which] = reserve(program, s->out.channels);
        }
    }
}

static rf_status place_weights(const planner *p, const rf_model *shard,
                               rf_error *err)
{
    rf_program *program = p->program;
    rf_step *end = program->steps + program->step_count;
    for (rf_step *s = program->steps; s < end; s++) {
        RF_TRY(bind_step(s, p, shard, err));
        place_parameters(program, s, true);
    }
    if (program->weight_floats == 0)
        return rf_fail(err, RF_EINVAL,
                       "every tensor is frozen, so there is nothing to train");
    program->trained_floats = program->weight_floats;
    for (rf_step *s = program->steps; s < end; s++) {
        rf_matrix *m = &s->matrix;
        place_parameters(program, s, false);
        m->omega = reserve(program, m->terms);
        m->residual =
            reserve(program, m->has_residual ? m->outputs * m->width : 0);
    }
    return RF_OK;
}

/* ---- Buffers ------------------------------------------------------------- */

static size_t make(planner *p, size_t floats)
{
    if (floats == 0)
        return RF_NO_BUFFER;
    p->program->buffers[p->program->buffer_count] = (rf_lifetime){
        .floats = floats + RF_SLACK, .first = p->now, .last = p->now};
    return p->program->buffer_count++;
}

static size_t make_each(planner *p, size_t floats_per_sample)
{
    return make(p, p->program->micro_batch * floats_per_sample);
}

static size_t make_scratch(planner *p, size_t floats)
{
    size_t buffer = make(p, floats);
    p->program->buffers[buffer].is_scratch = true;
    return buffer;
}

static size_t use(planner *p, size_t buffer)
{
    p->program->buffers[buffer].last = p->now;
    return buffer;
}

static rf_workspace make_workspace(planner *p, const rf_step *s)
{
    const rf_window *w = &s->window;
    if (s->node->op == RF_OP_GROUPNORM)
        return (rf_workspace){
            .scratch = make_scratch(p, RF_NORM_SCRATCH * s->in.channels)};
    if (s->node->op == RF_OP_ATTENTION) {
        size_t depth = s->out.channels / s->node->heads;
        return (rf_workspace){
            .scratch =
                make_scratch(p, s->in.width * (RF_ATTENTION_ARRAYS * depth +
                                               RF_ATTENTION_BAND))};
    }
    const rf_matrix *m = &s->matrix;
    if (m->method == RF_DIRECT)
        return (rf_workspace){0};
    if (m->method == RF_WINOGRAD)
        return (rf_workspace){
            .scratch = make_scratch(p, RF_PLANES *
                                           (rf_plane_pitch(m->thin * m->width) +
                                            rf_plane_pitch(m->run * m->width) +
                                            rf_plane_pitch(m->run * m->thin)))};
    size_t patches =
        make_scratch(p, p->program->micro_batch * rf_window_patches(w));
    return (rf_workspace){patches, make_scratch(p, rf_window_padded(w))};
}

static size_t memo_floats(const rf_step *s)
{
    size_t pixels = rf_extent_pixels(s->in);
    switch (s->node->op) {
    case RF_OP_GROUPNORM:
        return 2 * s->node->groups;
    case RF_OP_LAYERNORM:
        return 2 * pixels;
    case RF_OP_ATTENTION:
        return s->node->heads * pixels * pixels;
    default:
        return 0;
    }
}

/* Whether the way back reads x. */
static bool recalls_input(const rf_step *s)
{
    rf_op op = s->node->op;
    if (rf_op_has_matrix(op))
        return s->trains[RF_WEIGHT];
    return rf_op_is_norm(op) || rf_op_is_maxpool(op) || op == RF_OP_EMBEDDING ||
           op == RF_OP_GELU || op == RF_OP_ATTENTION;
}

static void plan_forward(planner *p, rf_step *s, const wiring *w)
{
    result *results = p->results;
    s->x = use(p, results[w->from].value);
    if (w->has_with)
        s->with = use(p, results[w->with].value);
    s->forward = make_workspace(p, s);
    s->matrix.hidden = make_each(p, rf_extent_pixels(s->out) * s->matrix.terms);
    s->memo = make_each(p, memo_floats(s));
    s->y = make_each(p, rf_extent_values(s->out));
    results[w->made].value = s->y;
    results[w->made].trains = s->trains[RF_WEIGHT] || s->trains[RF_BIAS] ||
                              results[w->from].trains ||
                              (w->has_with && results[w->with].trains);
}

/* The first writer of a gradient may be given `spare` to leave it in. */
static rf_sink sink_for(planner *p, size_t node, size_t spare)
{
    result *r = &p->results[node];
    if (!r->trains)
        return (rf_sink){RF_NO_BUFFER, false};
    if (r->gradient)
        return (rf_sink){use(p, r->gradient), true};
    r->gradient =
        spare ? spare
              : make_each(p, rf_extent_values(p->graph->nodes[node].extent));
    return (rf_sink){r->gradient, false};
}

static void plan_backward(planner *p, rf_step *s, const wiring *w)
{
    if (!p->results[w->made].trains)
        return;
    bool is_norm = rf_op_is_norm(s->node->op);
    s->dy = use(p, p->results[w->made].gradient);
    s->backward = make_workspace(p, s);
    s->matrix.dhidden =
        make_each(p, rf_extent_pixels(s->out) * s->matrix.terms);
    use(p, s->matrix.hidden);
    use(p, s->memo);
    if (s->relu)
        use(p, s->y);
    if (recalls_input(s))
        use(p, s->x);

    /* A norm leaves its residual's gradient in dy, and can work in place. Its
     * kernel writes dx even if nothing wants that. */
    s->dx =
        sink_for(p, w->from, is_norm && !w->has_with ? s->dy : RF_NO_BUFFER);
    if (is_norm && !s->dx.buffer)
        s->dx.buffer = make_each(p, rf_extent_values(s->in));
    if (w->has_with)
        s->dwith = sink_for(p, w->with, s->dy);
}

static void plan_buffers(planner *p)
{
    rf_program *program = p->program;
    result *output = &p->results[p->graph->count - 1];
    program->buffer_count = RF_NO_BUFFER + 1;
    program->gemm = make_scratch(p, RF_GEMM_WORKSPACE);
    program->input = p->results[0].value =
        make_each(p, rf_extent_values(p->graph->nodes[0].extent));

    size_t terms = 0;
    for (size_t i = 0; i < program->step_count; i++, p->now++) {
        plan_forward(p, &program->steps[i], &p->wirings[i]);
        terms = rf_max(terms, program->steps[i].matrix.terms);
    }
    program->logits = use(p, output->value);
    if (p->training) {
        program->dlogits = output->gradient =
            make_each(p, rf_extent_values(rf_graph_output(p->graph)->extent));
        for (size_t i = program->step_count; p->now++, i-- > 0;)
            plan_backward(p, &program->steps[i], &p->wirings[i]);
        program->gram = make_scratch(p, terms * terms);
    }
    use(p, program->gemm);
}

static rf_status plan(planner *p, const rf_model *shard, rf_error *err)
{
    rf_program *program = p->program;
    size_t most = MOST_BUFFERS_PER_STEP * p->graph->count;
    program->steps = rf_calloc(p->graph->count, sizeof *program->steps);
    program->buffers = rf_calloc(most, sizeof *program->buffers);
    if (!program->steps || !program->buffers || !p->results || !p->wirings)
        return rf_fail_nomem(err);
    list_steps(p);
    RF_TRY(place_weights(p, shard, err));
    plan_buffers(p);
    assert(program->buffer_count <= most);
    return rf_arena_lay_out(&program->arena_floats, program->buffers,
                            program->buffer_count, err);
}

rf_status rf_program_create(rf_program **out, const rf_graph *graph,
                            const rf_model *shard, size_t micro_batch,
                            bool training, rf_error *err)
{
    assert(micro_batch >= 1 && micro_batch <= RF_MAX_MICRO_BATCH);
    rf_program *program = rf_calloc(1, sizeof *program);
    if (!program)
        return rf_fail_nomem(err);
    program->micro_batch = micro_batch;
    planner p = {
        .program = program,
        .graph = graph,
        .results = rf_calloc(graph->count, sizeof *p.results),
        .wirings = rf_calloc(graph->count, sizeof *p.wirings),
        .training = training,
    };
    rf_status st = plan(&p, shard, err);
    free(p.results);
    free(p.wirings);
    if (st != RF_OK) {
        rf_program_destroy(program);
        return st;
    }
    *out = program;
    return RF_OK;
}

void rf_program_destroy(rf_program *program)
{
    if (!program)
        return;
    free(program->steps);
    free(program->buffers);
    free(program);
}

size_t rf_program_micro_batch(const rf_graph *graph)
{
    enum { LEAST = 4, CACHED_FLOATS = 256 * 1024 };
    size_t floats = 0, samples = LEAST;
    for (size_t i = 0; i < graph->count; i++)
        floats += rf_extent_values(graph->nodes[i].extent);
    while (samples < RF_MAX_AUTO_MICRO_BATCH &&
           floats <= CACHED_FLOATS / (2 * samples))
        samples *= 2;
    return samples;
}
