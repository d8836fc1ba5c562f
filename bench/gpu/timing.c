/* Times SVD and aggregation on sets of layers the size of real models, and has
 * peer.py time PyTorch on the same shapes and card. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/gpu/check.h"
#include "core/clock.h"
#include "core/memory.h"
#include "spectral/spectrum.h"

#define KEEP 100
#define SVD_AIM 5
#define FOLD_AIM 2

/* A time is the best of so many runs, or of those begun in so many seconds. */
#define RUNS 5
#define PATIENCE_SECONDS 2

/* The host holds the layers, their bases, all their terms, and ten shards. */
#define HOST_COPIES 7

#define PYTHON "\"${PYTHON:-python3}\""

typedef struct {
    const char *name;
    layers list[11];
} layer_set;

/* What each model factorises by default. The last has Llama 3.2 1B's shapes. */
static const layer_set sets[] = {
    {"ResNet-18",
     {{512, 4608, 3},
      {512, 2304, 1},
      {256, 2304, 3},
      {256, 1152, 1},
      {512, 256, 1},
      {128, 1152, 3},
      {128, 576, 1},
      {256, 128, 1},
      {64, 576, 4},
      {128, 64, 1}}},
    {"GPT-2",
     {{768, 3072, 12}, {3072, 768, 12}, {768, 2304, 12}, {768, 768, 12}}},
    {"1B",
     {{8192, 2048, 32}, {2048, 8192, 16}, {2048, 2048, 32}, {512, 2048, 32}}},
};

/* ---- PyTorch's side ------------------------------------------------------ */

enum { SVD_CARD, SVD_HOST, FOLD_CARD, FOLD_HOST, STACKED_CARD, PEER_TIMES };

static bool find_peer(void)
{
    char version[128] = "";
    FILE *probe = popen(PYTHON " -c 'import torch; torch.ones(1).cuda(); "
                               "print(torch.__version__)' 2>/dev/null",
                        "r");
    bool found = probe && fgets(version, sizeof version, probe);
    if (probe && pclose(probe) == 0 && found) {
        printf("PyTorch %s", version);
        return true;
    }
    puts("skipped  PyTorch's times: $PYTHON, or else python3, has no torch "
         "that can use a GPU");
    return false;
}

/* Leaves 0 for a time that the peer did not give. Its remarks pass through. */
static rf_status ask_peer(double seconds[PEER_TIMES], const layers *list,
                          rf_error *err)
{
    static const char *const keys[] = {"svd-card",  "svd-host",     "fold-card",
                                       "fold-host", "stacked-card", NULL};
    rf_text text = {0};
    rf_text_append(&text, PYTHON " bench/gpu/peer.py --clients %d --keep %d",
                   CLIENTS, KEEP);
    for (const layers *kind = list; kind->repeats; kind++)
        rf_text_append(&text, " %zux%zux%zu", kind->rows, kind->cols,
                       kind->repeats);
    char *command = rf_text_finish(&text), line[256];
    FILE *peer = command ? popen(command, "r") : NULL;
    free(command);
    if (!peer)
        return rf_fail(err, RF_ENOMEM, "cannot start PyTorch's side");
    while (fgets(line, sizeof line, peer)) {
        char *rest = line;
        int key = rf_word_index(keys, strsep(&rest, "="));
        if (key >= 0 && rest)
            seconds[key] = strtod(rest, NULL);
        else
            printf("  %s", line);
    }
    if (pclose(peer) != 0)
        puts("skipped  some of PyTorch's times: bench/gpu/peer.py failed");
    return RF_OK;
}

/* ---- Ours ---------------------------------------------------------------- */

typedef struct {
    network net;
    cohort cohort;
    route by;

    /* For work that stays on the card, by layer. */
    rf_gram_svd *svds;
    rf_product *products;
    rf_array *u, *v;
} fixture;

typedef rf_status work_fn(fixture *f, rf_error *err);

/* Prints one line of the table. The checks have warmed the libraries up. */
static rf_status race(const char *name, work_fn *work, fixture *f, double peer,
                      int aim, rf_error *err)
{
    double best = INFINITY, begun = rf_clock_seconds(), now = begun;
    for (int run = 0; run < RUNS && now - begun < PATIENCE_SECONDS; run++) {
        double start = now;
        RF_TRY(work(f, err));
        now = rf_clock_seconds();
        best = fmin(best, now - start);
    }
    printf("  %-44s %10.2f", name, best * 1e3);
    if (peer > 0)
        printf(" %10.2f %7.2fx", peer * 1e3, peer / best);
    if (peer > 0 && aim)
        printf("  %dx: %s", aim, peer / best >= aim ? "met" : "MISSED");
    putchar('\n');
    return RF_OK;
}

/* Products are done in order, so a value of the last means that all are. */
static rf_status multiply_on_card(fixture *f, rf_error *err)
{
    const rf_backend *gpu = f->net.backend;
    RF_TRY(gpu->multiply(gpu, f->products, f->net.count, err));
    return gpu->pull(gpu, f->products[f->net.count - 1].c, 1, err);
}

static rf_status svd_on_card(fixture *f, rf_error *err)
{
    const rf_backend *gpu = f->net.backend;
    RF_TRY((f->by == POLAR ? gpu->polar_svd
                           : gpu->gram_svd)(gpu, f->svds, f->net.count, err));
    return multiply_on_card(f, err);
}

static rf_status svd_to_host(fixture *f, rf_error *err)
{
    rf_keep keep = f->by == RANDOMIZED ? KEEP : RF_KEEP_ALL;
    RF_TRY(network_decompose(&f->net, f->by, keep, err));
    return network_expand(&f->net, err);
}

static rf_status fold_from_host(fixture *f, rf_error *err)
{
    return network_fold(&f->net, &f->cohort, RF_FEDHM, err);
}

/* So that an earlier result cannot pass for the next. */
static rf_status wipe(const rf_backend *gpu, const rf_array *array,
                      size_t count, rf_error *err)
{
    memset(array->host, 0, count * sizeof *array->host);
    return gpu->push(gpu, array->buffer, count, err);
}

static void clear_factors(fixture *f)
{
    for (size_t i = 0; f->u && f->v && i < f->net.count; i++) {
        rf_array_clear(&f->u[i], f->net.backend);
        rf_array_clear(&f->v[i], f->net.backend);
    }
}

/* Into the spectra that are there, with the longer side's factor in v. That
 * carries the singular values, as U S does. */
static rf_status queue_svds(fixture *f, rf_error *err)
{
    for (size_t i = 0; i < f->net.count; i++) {
        const rf_spectrum *s = &f->net.spectra[i];
        const rf_tensor *t = s->tensor;
        RF_TRY(rf_array_init(&f->v[i], f->net.backend, NULL,
                             rf_tensor_values(t, 0), err));
        f->svds[i] = (rf_gram_svd){
            t->name,  s->weights, rf_tensor_rows(t), rf_tensor_cols(t),
            s->count, s->values,  s->basis.buffer};
        f->products[i] =
            rf_spectrum_to_long(f->v[i].buffer, s, s->basis.buffer, s->count);
    }
    return RF_OK;
}

/* Puts all the clients' terms of a layer on the card, weighted and stacked. */
static rf_status queue_stack(fixture *f, size_t layer, rf_error *err)
{
    const rf_backend *gpu = f->net.backend;
    const rf_tensor *first = &f->cohort.shards[0]->tensors[layer];
    size_t rows = rf_tensor_rows(first), cols = rf_tensor_cols(first);
    size_t n = first->terms, depth = CLIENTS * n;
    rf_array *u = &f->u[layer], *v = &f->v[layer];
    RF_TRY(rf_array_init(u, gpu, NULL, rows * depth, err));
    RF_TRY(rf_array_init(v, gpu, NULL, depth * cols, err));
    for (size_t c = 0; c < CLIENTS; c++) {
        const rf_tensor *t = &f->cohort.shards[c]->tensors[layer];
        for (size_t r = 0; r < rows; r++)
            for (size_t i = 0; i < n; i++)
                u->host[r * depth + c * n + i] =
                    rf_tensor_u(t)[r * n + i] * t->omega[i] / CLIENTS;
        memcpy(v->host + c * n * cols, rf_tensor_v(t),
               n * cols * sizeof(float));
    }
    f->products[layer] = (rf_product){.c = f->net.weights[layer].buffer,
                                      .a = u->buffer,
                                      .b = v->buffer,
                                      .m = rows,
                                      .n = cols,
                                      .k = depth,
                                      .lda = depth,
                                      .ldb = cols,
                                      .alpha = 1};
    RF_TRY(wipe(gpu, &f->net.weights[layer], rows * cols, err));
    RF_TRY(gpu->push(gpu, u->buffer, rows * depth, err));
    return gpu->push(gpu, v->buffer, depth * cols, err);
}

static rf_status probe_layer(void *context, size_t layer, size_t worker,
                             rf_error *err)
{
    const fixture *f = context;
    const rf_terms *terms = &f->net.terms[layer];
    return probe_svd(&f->net.spectra[layer], terms->count ? terms : NULL, f->by,
                     err);
}

/* A time counts only if what was computed in it is right. */
static rf_status race_svd(const char *name, work_fn *work, route by, fixture *f,
                          double peer, rf_error *err)
{
    network *net = &f->net;
    for (size_t i = 0; i < net->count; i++) {
        const rf_spectrum *s = &net->spectra[i];
        rf_terms_clear(&net->terms[i]);
        if (s->count)
            RF_TRY(wipe(net->backend, &s->basis,
                        s->count * rf_tensor_side(s->tensor), err));
    }
    f->by = by;
    RF_TRY(race(name, work, f, peer, by == GRAM ? SVD_AIM : 0, err));
    RF_TRY(rf_spectra_finish(net->spectra, net->count, net->backend, err));
    return rf_pool_run(net->backend->pool, net->count, probe_layer, f, err);
}

static rf_status time_svd(fixture *f, const double *peer, rf_error *err)
{
    RF_TRY(race_svd("SVD, randomized, a tenth only, to the host", svd_to_host,
                    RANDOMIZED, f, peer[SVD_HOST], err));
    RF_TRY(race_svd("SVD, Gram, to the host", svd_to_host, GRAM, f,
                    peer[SVD_HOST], err));
    RF_TRY(queue_svds(f, err));
    RF_TRY(race_svd("SVD, Gram, on the card", svd_on_card, GRAM, f,
                    peer[SVD_CARD], err));
    RF_TRY(race_svd("SVD, polar, on the card", svd_on_card, POLAR, f,
                    peer[SVD_CARD], err));
    clear_factors(f);
    return RF_OK;
}

static rf_status time_fold(fixture *f, const double *peer, rf_error *err)
{
    rf_keep keeps[CLIENTS];
    for (size_t c = 0; c < CLIENTS; c++)
        keeps[c] = KEEP;
    RF_TRY(cohort_init(&f->cohort, &f->net, keeps, RF_COLLECTIVE, err));
    RF_TRY(race("aggregation, from and to the host", fold_from_host, f,
                peer[FOLD_HOST], FOLD_AIM, err));
    RF_TRY(probe_mean(&f->net, &f->cohort, err));

    for (size_t i = 0; i < f->net.count; i++)
        RF_TRY(queue_stack(f, i, err));
    RF_TRY(race("aggregation, on the card", multiply_on_card, f,
                peer[FOLD_CARD], FOLD_AIM, err));
    RF_TRY(race("  the same, with PyTorch stacking too", multiply_on_card, f,
                peer[STACKED_CARD], 0, err));
    const rf_backend *gpu = f->net.backend;
    for (const rf_product *p = f->products; p < f->products + f->net.count; p++)
        RF_TRY(gpu->pull(gpu, p->c, p->m * p->n, err));
    return probe_mean(&f->net, &f->cohort, err);
}

static rf_status time_both(fixture *f, const double *peer, rf_error *err)
{
    f->svds = rf_calloc(f->net.count, sizeof *f->svds);
    f->products = rf_calloc(f->net.count, sizeof *f->products);
    f->u = rf_calloc(f->net.count, sizeof *f->u);
    f->v = rf_calloc(f->net.count, sizeof *f->v);
    if (!f->svds || !f->products || !f->u || !f->v)
        return rf_fail_nomem(err);
    printf("  %-44s %10s %10s %8s  %s\n", "", "Refract ms", "PyTorch ms",
           "ratio", "aim");
    RF_TRY(time_svd(f, peer, err));
    return time_fold(f, peer, err);
}

static rf_status time_set(const subject *s, layer_set set, bool with_peer,
                          rf_error *err)
{
    size_t count = 0, values = 0;
    for (layers *kind = set.list; kind->repeats; kind++) {
        *kind = (layers){kind->rows / s->shrink, kind->cols / s->shrink,
                         rf_ceil_div(kind->repeats, s->shrink)};
        count += kind->repeats;
        values += kind->rows * kind->cols * kind->repeats;
    }
    printf("\n%s%s: %zu layers, %.2f million values\n", set.name,
           s->shrink > 1 ? ", shrunk" : "", count, (double)values / 1e6);
    size_t needed = HOST_COPIES * values * sizeof(float);
    if (needed / (size_t)sysconf(_SC_PAGESIZE) >
        (size_t)sysconf(_SC_PHYS_PAGES))
        return rf_fail(err, RF_ENOMEM, "the host needs %zu GiB", needed >> 30);

    double peer[PEER_TIMES] = {0};
    if (with_peer)
        RF_TRY(ask_peer(peer, set.list, err));
    fixture f = {0};
    rf_status st = network_init(&f.net, &s->gpu, set.list, err);
    if (st == RF_OK)
        st = time_both(&f, peer, err);
    clear_factors(&f);
    free(f.svds);
    free(f.products);
    free(f.u);
    free(f.v);
    cohort_clear(&f.cohort);
    network_clear(&f.net);
    return st;
}

rf_status report_times(const subject *s, rf_error *err)
{
    printf("\nTimes on GPU %zu, with %zu threads and without TF32.\n"
           "SVD starts with the layers on the card, and makes both factors of "
           "every term.\nAggregation is of %d clients at keep %g, beside "
           "PyTorch's matmul and add.\nOn the card, its factors are weighted "
           "already. The host's memory is pageable.\n",
           s->device, rf_pool_threads(s->gpu.pool), CLIENTS,
           rf_keep_ratio(KEEP));
    bool with_peer = find_peer();
    for (size_t i = 0; i < RF_COUNT(sets); i++) {
        rf_status st = time_set(s, sets[i], with_peer, err);
        if (st == RF_ENOMEM)
            printf("skipped  the rest of %s: %s\n", sets[i].name, err->message);
        else if (st != RF_OK)
            return rf_fail_in(err, st, "%s", sets[i].name);
    }
    return RF_OK;
}
