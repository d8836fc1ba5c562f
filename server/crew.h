/* The ranks of a job, and what each computes on. Under mpirun or srun every
 * process is a rank, with at most one GPU. Otherwise this process has a rank
 * for each GPU, on a thread of its own, or else is the only one. */
#ifndef RF_SERVER_CREW_H
#define RF_SERVER_CREW_H

#include "core/checksum.h"
#include "server/engine.h"
#include "server/processors.h"

typedef struct {
    rf_processors processors;
    bool tf32;
    rf_fault_policy faults;
    size_t threads;       /* of each process; 0 for its share of the machine */
    uint64_t patience_ms; /* with a process that has fallen silent */
} rf_crew_options;

typedef struct rf_crew rf_crew;

/* Setting `alarm` cancels training and evaluation on every rank, and a job that
 * breaks sets it. Unless `purpose` is NULL, a process that mpirun or srun has
 * started joins its job, all of whose processes must give the same one. */
rf_status rf_crew_create(rf_crew **out, atomic_bool *alarm, const char *purpose,
                         rf_error *err);

/* On the leader, once its engines are gone, it dismisses the other ranks. */
void rf_crew_destroy(rf_crew *crew);

/* A process that does not lead calls only rf_crew_follow. That fails with
 * RF_ENETWORK if the leader is out of reach; any other failure the leader has
 * heard of. */
bool rf_crew_leads(const rf_crew *crew);
rf_status rf_crew_follow(rf_crew *crew, rf_error *err);

/* For work that every process does alike, with the crew never started. */
const rf_collectives *rf_crew_ranks(const rf_crew *crew);

/* How many threads this process should have, given --threads. */
size_t rf_crew_threads(const rf_crew *crew, size_t wanted);

/* Opens every rank's back end, once, and gives the leader's post. If that is
 * the only rank here, it works on `pool`. It never falls back to the CPU. */
rf_status rf_crew_start(rf_post *out, rf_crew *crew,
                        const rf_crew_options *options, rf_pool *pool,
                        rf_error *err);

/* Such as "2 ranks over MPI, each on a GPU (NVIDIA H100)"; "" for a lone CPU.
 */
const char *rf_crew_describe(const rf_crew *crew);

#endif
