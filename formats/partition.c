#include "formats/partition.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "core/random.h"
#include "formats/sum_tree.h"

struct rf_partition {
    const rf_dataset *data;
    size_t clients, training;
    uint32_t *order; /* the clients' examples, part by part; then validation */
    uint32_t *part;  /* by client */
    size_t *starts;  /* by part, and one more: its place in `order` */
};

static bool parse_concentration(double *out, const char *text)
{
    return rf_parse_real(out, text) && *out >= 1e-6 && *out <= 1e6;
}

static bool parse_scheme(rf_partition_scheme *out, char **words, size_t count)
{
    static const char *const names[] = {"iid", "dirichlet", "natural",
                                        "pachinko", NULL};
    static const size_t lengths[] = {1, 2, 1, 3};
    int kind = count ? rf_word_index(names, words[0]) : -1;
    if (kind < 0 || count != lengths[kind])
        return false;
    out->kind = (unsigned)kind;
    return (count < 2 ||
            parse_concentration(&out->concentration, words[count - 1])) &&
           (count < 3 || parse_concentration(&out->of_families, words[1]));
}

rf_status rf_partition_scheme_parse(rf_partition_scheme *out, const char *text,
                                    rf_error *err)
{
    rf_partition_scheme scheme = {0};
    rf_strings words = {0};
    rf_status st = rf_strings_split(&words, text, ':', err);
    if (st == RF_OK && !parse_scheme(&scheme, words.items, words.count))
        st = rf_fail(err, RF_EINVAL,
                     "'%s' is neither iid, natural, dirichlet:A nor "
                     "pachinko:A:B, with A and B from 1e-6 to 1e6",
                     text);
    rf_strings_clear(&words);
    if (st == RF_OK)
        *out = scheme;
    return st;
}

/* ---- By class ------------------------------------------------------------ */

typedef struct {
    size_t next, end;  /* its unused examples, among those sorted by class */
    double log_weight; /* in the present client's mix */
    double cumulative; /* of the weights of the classes that have some left */

    /* Under RF_PACHINKO, the first of those is made of these. */
    uint8_t family;
    double log_within;
} class_pool;

#define FAMILIES (UINT8_MAX + 1)

/* A running sum of RF_MAX_CLASSES weights is off by at most 2^16 * 2^-53 of
 * their total, and the tree by far less. Nearer than this to the border between
 * two classes, the sums decide. */
#define ROUNDING_MARGIN 0x1p-33

static double log_sum(double a, double b)
{
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* A family keeps its weight for as long as any of its classes has examples. */
static void weigh_by_family(class_pool *pools, size_t classes,
                            const double *log_of_family)
{
    double totals[FAMILIES];
    for (size_t f = 0; f < FAMILIES; f++)
        totals[f] = -INFINITY;
    for (const class_pool *k = pools; k < pools + classes; k++)
        if (k->next < k->end)
            totals[k->family] = log_sum(totals[k->family], k->log_within);
    for (class_pool *k = pools; k < pools + classes; k++)
        k->log_weight =
            log_of_family[k->family] + k->log_within - totals[k->family];
}

/* Scales by the largest live weight, or tiny concentrations give 0 / 0. */
static void accumulate(class_pool *pools, size_t classes,
                       const double *log_of_family)
{
    if (log_of_family)
        weigh_by_family(pools, classes, log_of_family);
    double largest = -INFINITY, sum = 0;
    for (size_t k = 0; k < classes; k++)
        if (pools[k].next < pools[k].end)
            largest = fmax(largest, pools[k].log_weight);
    for (size_t k = 0; k < classes; k++) {
        if (pools[k].next < pools[k].end)
            sum += exp(pools[k].log_weight - largest);
        pools[k].cumulative = sum;
    }
}

/* The class at `quantile` of the accumulated weights. This defines the split
 * that a seed gives, which stored runs resume on. */
static size_t search_sums(const class_pool *pools, size_t classes,
                          double quantile)
{
    double point = quantile * pools[classes - 1].cumulative;
    size_t low = 0, high = classes - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (pools[middle].cumulative >= point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* One client's mix of the classes that have examples left. */
typedef struct {
    class_pool *pools;
    size_t classes;
    double *log_of_family; /* NULL unless under RF_PACHINKO */
    bool accumulated;      /* the pools' sums are up to date */

    /* It finds the same class as the sums do, and needs no pass over them all
     * when one runs out. Under RF_PACHINKO it is not used: that changes the
     * weights of other classes too, and CIFAR-100 has few. */
    rf_sum_tree *tree;
} class_mix;

static void draw_mix(class_mix *mix, rf_partition_scheme scheme,
                     rf_random *random)
{
    for (size_t f = 0; mix->log_of_family && f < FAMILIES; f++)
        mix->log_of_family[f] = rf_random_log_gamma(random, scheme.of_families);
    for (size_t k = 0; k < mix->classes; k++) {
        class_pool *pool = &mix->pools[k];
        pool->log_weight = pool->log_within =
            rf_random_log_gamma(random, scheme.concentration);
        rf_sum_tree_set(mix->tree, k,
                        pool->next < pool->end ? pool->log_weight : -INFINITY);
    }
    rf_sum_tree_build(mix->tree);
    mix->accumulated = false;
}

/* Returns an unused place among the examples that are sorted by class. */
static size_t draw_example(class_mix *mix, rf_random *random)
{
    double quantile = rf_random_uniform(random);
    size_t k;
    if (mix->log_of_family ||
        !rf_sum_tree_find(&k, mix->tree, quantile, ROUNDING_MARGIN)) {
        if (!mix->accumulated)
            accumulate(mix->pools, mix->classes, mix->log_of_family);
        mix->accumulated = true;
        k = search_sums(mix->pools, mix->classes, quantile);
    }
    class_pool *pool = &mix->pools[k];
    if (pool->next + 1 == pool->end) {
        rf_sum_tree_remove(mix->tree, k);
        mix->accumulated = false;
    }
    return pool->next++;
}

static void sort_by_class(uint32_t *sorted, class_pool *pools,
                          const rf_partition *p)
{
    const uint32_t *labels = p->data->labels;
    for (size_t i = 0; i < p->training; i++) {
        class_pool *pool = &pools[labels[p->order[i]]];
        pool->end++;
        pool->family = p->data->families ? p->data->families[p->order[i]] : 0;
    }
    for (size_t k = 0, total = 0; k < p->data->classes.count; k++) {
        total += pools[k].end;
        pools[k].next = pools[k].end = total;
    }
    for (size_t i = 0; i < p->training; i++)
        sorted[--pools[labels[p->order[i]]].next] = p->order[i];
}

static rf_status skew(rf_partition *p, rf_partition_scheme scheme,
                      rf_random *random, rf_error *err)
{
    size_t classes = p->data->classes.count;
    double families[FAMILIES];
    class_mix mix = {.pools = rf_calloc(classes, sizeof *mix.pools),
                     .classes = classes,
                     .log_of_family =
                         scheme.kind == RF_PACHINKO ? families : NULL};
    uint32_t *sorted = rf_calloc(p->training, sizeof *sorted);
    rf_status st = mix.pools && sorted
                       ? rf_sum_tree_create(&mix.tree, classes, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        sort_by_class(sorted, mix.pools, p);
    for (size_t part = 0; st == RF_OK && part < p->clients; part++) {
        draw_mix(&mix, scheme, random);
        for (size_t i = p->starts[part]; i < p->starts[part + 1]; i++)
            p->order[i] = sorted[draw_example(&mix, random)];
    }
    rf_sum_tree_destroy(mix.tree);
    free(mix.pools);
    free(sorted);
    return st;
}

static rf_status split_evenly(rf_partition *p, rf_partition_scheme scheme,
                              rf_random *random, rf_error *err)
{
    for (size_t part = 0; part <= p->clients; part++)
        p->starts[part] = (size_t)((uint64_t)part * p->training / p->clients);
    /* The last parts get what is left over, so they must not all fall to the
     * last capacity class. */
    rf_random_permutation(p->part, random, p->clients);
    return scheme.kind == RF_IID ? RF_OK : skew(p, scheme, random, err);
}

/* ---- By owner ------------------------------------------------------------ */

/* Of an owner or of a client. */
typedef struct {
    uint32_t examples, index;
} load;

static bool is_lighter(load a, load b)
{
    return a.examples != b.examples ? a.examples < b.examples
                                    : a.index < b.index;
}

static int heaviest_first(const void *a, const void *b)
{
    const load *x = a, *y = b;
    return is_lighter(*x, *y) - is_lighter(*y, *x);
}

/* Restores a heap, lightest first, whose top has grown. */
static void sink(load *heap, size_t count)
{
    load top = heap[0];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_lighter(heap[child + 1], heap[child]);
        if (!is_lighter(heap[child], top))
            break;
        heap[at] = heap[child];
    }
    heap[at] = top;
}

/* The largest owner that is left goes to the client that has least. */
static rf_status merge_owners(uint32_t *client_of, load *owners, size_t count,
                              size_t clients, rf_error *err)
{
    load *heap = rf_calloc(clients, sizeof *heap);
    if (!heap)
        return rf_fail_nomem(err);
    for (size_t c = 0; c < clients; c++)
        heap[c].index = (uint32_t)c;
    qsort(owners, count, sizeof *owners, heaviest_first);
    for (size_t i = 0; i < count; i++) {
        client_of[owners[i].index] = heap[0].index;
        heap[0].examples += owners[i].examples;
        sink(heap, clients);
    }
    free(heap);
    return RF_OK;
}

/* Takes back from validation one example of each owner that has no other. */
static void weigh_owners(load *owners, rf_partition *p)
{
    for (size_t i = 0; i < p->data->count; i++) {
        uint32_t example = p->order[i];
        load *owner = &owners[p->data->owners[example]];
        if (i >= p->training && owner->examples > 0)
            continue;
        owner->examples++;
        if (i >= p->training) {
            p->order[i] = p->order[p->training];
            p->order[p->training++] = example;
        }
    }
}

static void sort_by_client(rf_partition *p, uint32_t *scratch,
                           const uint32_t *client_of)
{
    const uint32_t *owners = p->data->owners;
    memcpy(scratch, p->order, p->training * sizeof *scratch);
    for (size_t i = 0; i < p->training; i++)
        p->starts[client_of[owners[scratch[i]]]]++;
    for (size_t c = 0; c < p->clients; c++) {
        p->starts[c + 1] += p->starts[c];
        p->part[c] = (uint32_t)c;
    }
    for (size_t i = 0; i < p->training; i++)
        p->order[--p->starts[client_of[owners[scratch[i]]]]] = scratch[i];
}

static rf_status split_by_owner(rf_partition *p, rf_error *err)
{
    size_t count = p->data->clients.count;
    load *owners = rf_calloc(count, sizeof *owners);
    uint32_t *client_of = rf_calloc(count, sizeof *client_of),
             *scratch = rf_malloc(p->data->count, sizeof *scratch);
    rf_status st = owners && client_of && scratch ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < count; i++)
        owners[i].index = client_of[i] = (uint32_t)i;
    if (st == RF_OK)
        weigh_owners(owners, p);
    if (st == RF_OK && p->clients < count)
        st = merge_owners(client_of, owners, count, p->clients, err);
    if (st == RF_OK)
        sort_by_client(p, scratch, client_of);
    free(owners);
    free(client_of);
    free(scratch);
    return st;
}

/* ---- The whole ----------------------------------------------------------- */

static size_t training_size(const rf_dataset *data, double validation)
{
    return data->count - (size_t)ceil(validation * (double)data->count - 1e-9);
}

size_t rf_partition_most_clients(const rf_dataset *data,
                                 rf_partition_scheme scheme, double validation)
{
    return scheme.kind == RF_NATURAL ? data->clients.count
                                     : training_size(data, validation);
}

rf_status rf_partition_create(rf_partition **out, const rf_dataset *data,
                              rf_partition_scheme scheme, size_t clients,
                              double validation, uint64_t seed, rf_error *err)
{
    if (!(validation >= 0 && validation < 1))
        return rf_fail(err, RF_EINVAL,
                       "a validation share of %g is not from 0 to below 1",
                       validation);
    bool natural = scheme.kind == RF_NATURAL;
    if (natural && !data->owners)
        return rf_fail(err, RF_EINVAL, "--partition natural: " RF_NO_OWNERS);
    if (scheme.kind == RF_PACHINKO && !data->families)
        return rf_fail(err, RF_EINVAL,
                       "--partition pachinko needs classes in families, as "
                       "CIFAR-100's own files have them");
    if (clients == 0)
        return rf_fail(err, RF_EINVAL, "there must be at least one client");
    size_t most = rf_partition_most_clients(data, scheme, validation);
    if (clients > most)
        return rf_fail(
            err, RF_EINVAL,
            "%zu %s are too few for %zu clients; split them among fewer", most,
            natural ? "owners" : "training examples", clients);
    rf_partition *p = rf_malloc(1, sizeof *p);
    if (!p)
        return rf_fail_nomem(err);
    *p = (rf_partition){data,
                        clients,
                        training_size(data, validation),
                        rf_malloc(data->count, sizeof *p->order),
                        rf_malloc(clients, sizeof *p->part),
                        rf_calloc(clients + 1, sizeof *p->starts)};

    rf_status st =
        p->order && p->part && p->starts ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK) {
        rf_random random = rf_random_stream(seed, "partition", 0, "");
        rf_random_permutation(p->order, &random, data->count);
        st = natural ? split_by_owner(p, err)
                     : split_evenly(p, scheme, &random, err);
    }
    if (st != RF_OK) {
        rf_partition_destroy(p);
        return st;
    }
    *out = p;
    return RF_OK;
}

void rf_partition_destroy(rf_partition *partition)
{
    if (!partition)
        return;
    free(partition->order);
    free(partition->part);
    free(partition->starts);
    free(partition);
}

static rf_examples span(const rf_partition *p, size_t begin, size_t end)
{
    return (rf_examples){p->data, p->order + begin, end - begin};
}

rf_examples rf_partition_client(const rf_partition *partition, size_t client)
{
    size_t part = partition->part[client];
    return span(partition, partition->starts[part],
                partition->starts[part + 1]);
}

rf_examples rf_partition_training(const rf_partition *partition)
{
    return span(partition, 0, partition->training);
}

rf_examples rf_partition_validation(const rf_partition *partition)
{
    return span(partition, partition->training, partition->data->count);
}
