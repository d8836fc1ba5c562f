#include "formats/partition.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "core/random.h"

struct rf_partition {
    const rf_dataset *data;
    size_t clients, training;
    uint32_t *order; /* the clients' examples, part by part; then validation */
    uint32_t *part;  /* by client */
};

rf_status rf_partition_scheme_parse(rf_partition_scheme *out, const char *text,
                                    rf_error *err)
{
    static const char prefix[] = "dirichlet:";
    double concentration;
    if (strcmp(text, "iid") == 0)
        *out = (rf_partition_scheme){RF_IID, 0};
    else if (strncmp(text, prefix, strlen(prefix)) == 0 &&
             rf_parse_real(&concentration, text + strlen(prefix)) &&
             concentration >= 1e-6 && concentration <= 1e6)
        *out = (rf_partition_scheme){RF_DIRICHLET, concentration};
    else
        return rf_fail(
            err, RF_EINVAL,
            "'%s' is neither iid nor dirichlet:A with A from 1e-6 to 1e6",
            text);
    return RF_OK;
}

static size_t part_start(const rf_partition *p, size_t part)
{
    return (size_t)((uint64_t)part * p->training / p->clients);
}

typedef struct {
    size_t next, end;  /* its unused examples, among those sorted by class */
    double log_weight; /* in the present client's mix */
    double cumulative; /* of the weights of the classes that have some left */
} class_pool;

/* Scales by the largest live weight, or tiny concentrations give 0 / 0. */
static void accumulate(class_pool *pools, size_t classes)
{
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

static class_pool *pick(class_pool *pools, size_t classes, rf_random *random)
{
    double point = rf_random_uniform(random) * pools[classes - 1].cumulative;
    size_t low = 0, high = classes - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (pools[middle].cumulative >= point)
            high = middle;
        else
            low = middle + 1;
    }
    return &pools[low];
}

static void sort_by_class(uint32_t *sorted, class_pool *pools,
                          const rf_partition *p)
{
    const uint32_t *labels = p->data->labels;
    for (size_t i = 0; i < p->training; i++)
        pools[labels[p->order[i]]].end++;
    for (size_t k = 0, total = 0; k < p->data->classes.count; k++) {
        total += pools[k].end;
        pools[k].next = pools[k].end = total;
    }
    for (size_t i = 0; i < p->training; i++)
        sorted[--pools[labels[p->order[i]]].next] = p->order[i];
}

static rf_status skew(rf_partition *p, double concentration, rf_random *random,
                      rf_error *err)
{
    size_t classes = p->data->classes.count;
    class_pool *pools = rf_calloc(classes, sizeof *pools);
    uint32_t *sorted = rf_calloc(p->training, sizeof *sorted);
    if (!pools || !sorted) {
        free(pools);
        free(sorted);
        return rf_fail_nomem(err);
    }
    sort_by_class(sorted, pools, p);
    for (size_t part = 0; part < p->clients; part++) {
        for (size_t k = 0; k < classes; k++)
            pools[k].log_weight = rf_random_log_gamma(random, concentration);
        accumulate(pools, classes);
        for (size_t i = part_start(p, part); i < part_start(p, part + 1); i++) {
            class_pool *pool = pick(pools, classes, random);
            p->order[i] = sorted[pool->next++];
            if (pool->next == pool->end)
                accumulate(pools, classes);
        }
    }
    free(pools);
    free(sorted);
    return RF_OK;
}

rf_status rf_partition_create(rf_partition **out, const rf_dataset *data,
                              rf_partition_scheme scheme, size_t clients,
                              double validation, uint64_t seed, rf_error *err)
{
    if (!(validation >= 0 && validation < 1))
        return rf_fail(err, RF_EINVAL,
                       "a validation share of %g is not from 0 to below 1",
                       validation);
    if (clients == 0)
        return rf_fail(err, RF_EINVAL, "there must be at least one client");
    size_t training =
        data->count - (size_t)ceil(validation * (double)data->count - 1e-9);
    if (clients > training)
        return rf_fail(err, RF_EINVAL,
                       "%zu training examples are too few for %zu clients; "
                       "lower --clients",
                       training, clients);
    rf_partition *p = rf_malloc(1, sizeof *p);
    if (!p)
        return rf_fail_nomem(err);
    *p = (rf_partition){data, clients, training,
                        rf_malloc(data->count, sizeof *p->order),
                        rf_malloc(clients, sizeof *p->part)};

    rf_status st = p->order && p->part ? RF_OK : rf_fail_nomem(err);
    rf_random random = rf_random_stream(seed, "partition", 0, "");
    if (st == RF_OK) {
        rf_random_permutation(p->order, &random, data->count);
        /* The last parts get what is left over, so they must not all fall to
         * the last capacity class. */
        rf_random_permutation(p->part, &random, clients);
    }
    if (st == RF_OK && scheme.kind == RF_DIRICHLET)
        st = skew(p, scheme.concentration, &random, err);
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
    free(partition);
}

static rf_examples span(const rf_partition *p, size_t begin, size_t end)
{
    return (rf_examples){p->data, p->order + begin, end - begin};
}

rf_examples rf_partition_client(const rf_partition *partition, size_t client)
{
    size_t part = partition->part[client];
    return span(partition, part_start(partition, part),
                part_start(partition, part + 1));
}

rf_examples rf_partition_training(const rf_partition *partition)
{
    return span(partition, 0, partition->training);
}

rf_examples rf_partition_validation(const rf_partition *partition)
{
    return span(partition, partition->training, partition->data->count);
}
