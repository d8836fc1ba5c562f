#include "server/crew.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backends/module.h"
#include "backends/sentry.h"
#include "core/memory.h"
#include "core/random.h"

#define SPILL_BYTES ((size_t)64 << 20)

/* One rank of this process. */
typedef struct {
    rf_crew *crew;
    size_t gpu;
    rf_pool *pool; /* unless it is borrowed */
    rf_backend backend;
    rf_sentry sentry;
    rf_collectives base, nccl;
    rf_post post;
    pthread_t thread;
    bool running;
} hand;

struct rf_crew {
    atomic_bool *alarm;
    const rf_mpi_module *mpi;   /* or NULL */
    const rf_cuda_module *cuda; /* or NULL */
    rf_neighbours neighbours;
    rf_crew_options options;
    bool started;
    char description[400];
    size_t count;
    hand hands[RF_MAX_GPUS];
};

/* ---- Joining an MPI job -------------------------------------------------- */

/* How many processes a launcher says that it has started. */
static size_t launched(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                        "SLURM_STEP_NUM_TASKS"};
    const char *alone = getenv("REFRACT_NO_MPI");
    for (size_t i = 0; !(alone && alone[0]) && i < RF_COUNT(names); i++) {
        const char *text = getenv(names[i]);
        uint64_t count;
        if (text && rf_parse_count(&count, text))
            return (size_t)count;
    }
    return 1;
}

/* Plain structs travel as bytes, and only the leader's arguments count. */
static rf_status agree_on_purpose(const rf_collectives *ranks,
                                  const char *purpose, rf_error *err)
{
    uint64_t hash =
        rf_hash_text(rf_hash_text(RF_HASH_START, RF_VERSION), purpose) +
        sizeof(rf_settings);
    double bounds[] = {(double)(hash >> 12), -(double)(hash >> 12)};
    RF_TRY(rf_ranks_maximum(ranks, bounds, RF_COUNT(bounds), err));
    if (bounds[0] != -bounds[1])
        return rf_fail(err, RF_EINVAL,
                       "the job's processes differ in their arguments or their "
                       "version; for separate runs, set REFRACT_NO_MPI=1");
    return RF_OK;
}

static rf_status join(rf_crew *crew, size_t expected, const char *purpose,
                      rf_error *err)
{
    const void *table;
    rf_status st = rf_module_load(&table, "mpi", err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "this is one of %zu processes of a job",
                          expected);
    const rf_mpi_module *mpi = table;
    rf_collectives *ranks = &crew->hands[0].base;
    RF_TRY(mpi->join(ranks, &crew->neighbours, crew->alarm, err));
    crew->mpi = mpi;
    if (ranks->size != expected)
        return rf_fail(err, RF_EINVAL,
                       "%zu processes were started, but %s sees %zu; use its "
                       "own mpirun, or srun --mpi=pmix",
                       expected, mpi->version(), ranks->size);
    return agree_on_purpose(ranks, purpose, err);
}

rf_status rf_crew_create(rf_crew **out, atomic_bool *alarm, const char *purpose,
                         rf_error *err)
{
    rf_crew *crew = rf_calloc(1, sizeof *crew);
    if (!crew)
        return rf_fail_nomem(err);
    crew->alarm = alarm;
    crew->neighbours.count = crew->count = 1;
    crew->hands[0] = (hand){crew, .base = rf_collectives_single};
    rf_status st = purpose && launched() > 1
                       ? join(crew, launched(), purpose, err)
                       : RF_OK;
    if (st != RF_OK) {
        crew->hands[0].base.close(&crew->hands[0].base);
        free(crew);
        return st;
    }
    *out = crew;
    return RF_OK;
}

bool rf_crew_leads(const rf_crew *crew)
{
    return crew->hands[0].base.rank == RF_LEADER;
}

const rf_collectives *rf_crew_ranks(const rf_crew *crew)
{
    return &crew->hands[0].base;
}

/* A launcher that has bound the process has given it its share already. */
size_t rf_crew_threads(const rf_crew *crew, size_t wanted)
{
    size_t usable = rf_usable_processors();
    if (usable == (size_t)sysconf(_SC_NPROCESSORS_ONLN))
        usable = rf_max(usable / crew->neighbours.count, 1);
    return wanted ? wanted : rf_min(usable, RF_MAX_THREADS);
}

/* ---- Equipping a rank ---------------------------------------------------- */

/* Among several processes of a machine, each has a GPU to itself. */
static rf_status choose_gpu(hand *h, size_t present, rf_error *err)
{
    const rf_processors *named = &h->crew->options.processors;
    rf_neighbours here = h->crew->mpi
                             ? h->crew->neighbours
                             : (rf_neighbours){h->base.rank, h->base.size};
    if (named->count && named->count != here.count)
        return rf_fail(err, RF_EINVAL,
                       "--device names %zu GPUs, but this machine runs %zu of "
                       "the job's processes; start one for each GPU",
                       named->count, here.count);
    /* A launcher may show each process only its own. */
    h->gpu = named->count ? named->numbers[here.index] : here.index % present;
    return RF_OK;
}

static rf_status open_gpu(hand *h, rf_pool *pool, rf_error *err)
{
    const rf_cuda_module *cuda = h->crew->cuda;
    size_t present;
    RF_TRY(cuda->count(&present, err));
    RF_TRY(choose_gpu(h, present, err));
    RF_TRY(cuda->open(&h->backend, pool, h->gpu, h->crew->options.tf32, err));
    if (h->base.size == 1)
        return RF_OK;
    RF_TRY(cuda->connect(&h->nccl, &h->base, h->gpu, err));
    h->post.ranks = &h->nccl;
    return RF_OK;
}

static rf_status equip(hand *h, rf_pool *pool, rf_error *err)
{
    const rf_crew *crew = h->crew;
    const char *scratch = getenv("TMPDIR");
    h->post = (rf_post){&h->backend, &h->base, crew->alarm, SPILL_BYTES,
                        scratch && scratch[0] ? scratch : "/var/tmp"};
    if (!pool) {
        size_t threads = rf_crew_threads(crew, crew->options.threads);
        RF_TRY(rf_pool_create(&h->pool, rf_max(threads / crew->count, 1), err));
        pool = h->pool;
    }
    h->backend =
        rf_backend_openblas(pool); /* a GPU's host has work for it too */
    if (crew->cuda)
        RF_TRY(open_gpu(h, pool, err));
    h->sentry.policy = crew->options.faults;
    h->sentry.input_error =
        crew->cuda && crew->options.tf32 ? RF_TF32_ERROR : 0;
    if (h->sentry.policy.scheme != RF_CHECK_OFF)
        h->backend.sentry = &h->sentry;
    return rf_ranks_meet(h->post.ranks, err);
}

/* Each rank does this on its own thread, as NCCL's ranks may wait for each
 * other. */
static void unequip(hand *h)
{
    if (h->nccl.close)
        h->nccl.close(&h->nccl);
    if (h->backend.close)
        h->backend.close(&h->backend);
    rf_sentry_rest(&h->sentry);
    rf_pool_destroy(h->pool);
}

static rf_status follow(hand *h, rf_error *err)
{
    rf_status st = h->base.settle(&h->base, equip(h, NULL, err), err);
    if (st == RF_OK)
        st = rf_engine_follow(&h->post, err);
    unequip(h);
    return st;
}

static void *follow_on_thread(void *context)
{
    rf_error heard_by_leader;
    (void)follow(context, &heard_by_leader);
    return NULL;
}

/* ---- Starting and ending ------------------------------------------------- */

/* The leader says whether there is work, and on what. */
static rf_status brief(rf_crew *crew, rf_error *err)
{
    const rf_collectives *ranks = &crew->hands[0].base;
    RF_TRY(ranks->broadcast(ranks, &crew->started, sizeof crew->started,
                            RF_LEADER, err));
    if (!crew->started)
        return RF_OK;
    RF_TRY(ranks->broadcast(ranks, &crew->options, sizeof crew->options,
                            RF_LEADER, err));
    if (crew->mpi)
        crew->mpi->set_patience(ranks, crew->options.patience_ms);
    const void *table = NULL;
    rf_status st = crew->options.processors.cuda
                       ? rf_module_load(&table, "cuda", err)
                       : RF_OK;
    crew->cuda = table;
    return ranks->settle(ranks, st, err);
}

rf_status rf_crew_follow(rf_crew *crew, rf_error *err)
{
    RF_TRY(brief(crew, err));
    return crew->started ? follow(&crew->hands[0], err) : RF_OK;
}

static rf_status start_threads(rf_crew *crew, rf_error *err)
{
    rf_collectives ranks[RF_MAX_GPUS];
    RF_TRY(rf_collectives_threads(ranks, crew->options.processors.count,
                                  crew->alarm, err));
    crew->count = crew->options.processors.count;
    for (size_t i = 0; i < crew->count; i++)
        crew->hands[i] = (hand){crew, .base = ranks[i]};
    for (hand *h = crew->hands + 1; h < crew->hands + crew->count; h++) {
        h->running = pthread_create(&h->thread, NULL, follow_on_thread, h) == 0;
        if (!h->running)
            return rf_fail(err, RF_ENOMEM,
                           "cannot start a thread for each GPU");
    }
    return RF_OK;
}

static rf_status start(rf_crew *crew, rf_pool *pool, rf_error *err)
{
    RF_TRY(brief(crew, err));
    if (!crew->mpi && crew->options.processors.count > 1)
        RF_TRY(start_threads(crew, err));
    hand *h = &crew->hands[0];
    RF_TRY(equip(h, crew->count == 1 ? pool : NULL, err));

    rf_gpu gpu = {"the CPU"};
    if (crew->cuda)
        RF_TRY(crew->cuda->describe(&gpu, h->gpu, err));
    if (h->base.size > 1)
        snprintf(crew->description, sizeof crew->description,
                 "%zu ranks over %s, the first on %s", h->base.size,
                 !crew->cuda ? "MPI"
                 : crew->mpi ? "MPI and NCCL"
                             : "NCCL",
                 gpu.name);
    else if (crew->cuda)
        snprintf(crew->description, sizeof crew->description, "%s", gpu.name);
    return RF_OK;
}

rf_status rf_crew_start(rf_post *out, rf_crew *crew,
                        const rf_crew_options *options, rf_pool *pool,
                        rf_error *err)
{
    crew->options = *options;
    crew->started = true;
    rf_status st = start(crew, pool, err);
    const hand *leader = &crew->hands[0];
    RF_TRY(leader->base.settle(&leader->base, st, err));
    *out = leader->post;
    return RF_OK;
}

const char *rf_crew_describe(const rf_crew *crew)
{
    return crew->description;
}

void rf_crew_destroy(rf_crew *crew)
{
    if (!crew)
        return;
    rf_error ignored;
    if (rf_crew_leads(crew) && !crew->started)
        (void)brief(crew, &ignored);
    if (rf_crew_leads(crew) && crew->started) {
        rf_engine_dismiss(&crew->hands[0].base);
        unequip(&crew->hands[0]);
    }
    for (hand *h = crew->hands; h < crew->hands + crew->count; h++)
        if (h->running)
            pthread_join(h->thread, NULL);
    for (hand *h = crew->hands; h < crew->hands + crew->count; h++)
        h->base.close(&h->base);
    free(crew);
}
