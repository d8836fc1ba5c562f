#include "server/worker.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "core/memory.h"

typedef STAILQ_HEAD(, rf_chore) queue;

struct rf_worker {
    pthread_t thread;
    int wake_fd;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    queue waiting, finished;
    bool stopping;
};

static rf_chore *pop(queue *q)
{
    rf_chore *chore = STAILQ_FIRST(q);
    if (chore)
        STAILQ_REMOVE_HEAD(q, link);
    return chore;
}

static void *work(void *context)
{
    rf_worker *w = context;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        rf_chore *chore = pop(&w->waiting);
        if (!chore) {
            pthread_cond_wait(&w->posted, &w->lock);
            continue;
        }
        pthread_mutex_unlock(&w->lock);
        chore->status = chore->work(chore->context, &chore->err);
        pthread_mutex_lock(&w->lock);
        STAILQ_INSERT_TAIL(&w->finished, chore, link);
        eventfd_write(w->wake_fd, 1);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

rf_status rf_worker_create(rf_worker **out, int wake_fd, rf_error *err)
{
    rf_worker *w = rf_malloc(1, sizeof *w);
    if (!w)
        return rf_fail_nomem(err);
    *w = (rf_worker){
        .wake_fd = wake_fd,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .posted = PTHREAD_COND_INITIALIZER,
        .waiting = STAILQ_HEAD_INITIALIZER(w->waiting),
        .finished = STAILQ_HEAD_INITIALIZER(w->finished),
    };
    if (pthread_create(&w->thread, NULL, work, w) != 0) {
        free(w);
        return rf_fail(err, RF_ENOMEM, "cannot start a thread");
    }
    *out = w;
    return RF_OK;
}

void rf_worker_destroy(rf_worker *worker)
{
    if (!worker)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_signal(&worker->posted);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);

    rf_worker_collect(worker);
    for (rf_chore *chore; (chore = pop(&worker->waiting));)
        chore->done(
            chore->context,
            rf_fail(&chore->err, RF_ECANCELLED, "the server is stopping"),
            &chore->err);
    free(worker);
}

void rf_worker_post(rf_worker *worker, rf_chore *chore)
{
    pthread_mutex_lock(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->waiting, chore, link);
    pthread_cond_signal(&worker->posted);
    pthread_mutex_unlock(&worker->lock);
}

void rf_worker_collect(rf_worker *worker)
{
    for (;;) {
        pthread_mutex_lock(&worker->lock);
        rf_chore *chore = pop(&worker->finished);
        pthread_mutex_unlock(&worker->lock);
        if (!chore)
            return;
        chore->done(chore->context, chore->status, &chore->err);
    }
}
