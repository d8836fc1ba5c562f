/* Whose each connection is, and which is dropped to make room for another. */
#include <search.h>
#include <sys/socket.h>

#include "core/memory.h"
#include "transport/http_server_private.h"

struct rf_peer {
    size_t id;
    struct rf_connections connections; /* the least recently used first */
    size_t count;
};

static int compare_peers(const void *first, const void *second)
{
    const rf_peer *a = first, *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

/* NULL if memory ran out. */
static rf_peer *find_or_create_peer(rf_http_server *server, size_t id)
{
    rf_peer **found = tfind(&(rf_peer){id}, &server->peers, compare_peers);
    if (found)
        return *found;
    rf_peer *peer = rf_malloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    *peer = (rf_peer){id, TAILQ_HEAD_INITIALIZER(peer->connections)};
    if (tsearch(peer, &server->peers, compare_peers))
        return peer;
    free(peer);
    return NULL;
}

static rf_request *latest_of(const rf_peer *peer)
{
    return TAILQ_LAST(&peer->connections, rf_connections);
}

static void enqueue(rf_connection_queue *queue, rf_request *r)
{
    TAILQ_INSERT_TAIL(&queue->oldest_first, r, in_queue);
    queue->count++;
    r->queue = queue;
}

static void dequeue(rf_request *r)
{
    if (!r->queue)
        return;
    TAILQ_REMOVE(&r->queue->oldest_first, r, in_queue);
    r->queue->count--;
    r->queue = NULL;
}

void rf_peers_add(rf_request *request)
{
    enqueue(&request->server->anonymous, request);
}

void rf_peers_remove(rf_request *request)
{
    dequeue(request);
    rf_peer *peer = request->peer;
    if (!peer)
        return;
    request->peer = NULL;
    TAILQ_REMOVE(&peer->connections, request, in_peer);
    if (--peer->count > 0) {
        dequeue(latest_of(peer));
    } else {
        tdelete(peer, &request->server->peers, compare_peers);
        free(peer);
    }
}

/* The daemon notices that the socket is shut, and clears up as usual. */
static void drop(rf_request *r)
{
    shutdown(rf_connection_socket(r->connection), SHUT_RDWR);
    rf_peers_remove(r);
}

static void drop_oldest_of(const rf_peer *peer)
{
    rf_request *r = TAILQ_FIRST(&peer->connections);
    while (r->suspended)
        r = TAILQ_NEXT(r, in_peer);
    if (r != latest_of(peer))
        drop(r);
}

void rf_request_identify(rf_request *request, size_t id, size_t most)
{
    rf_http_server *server = request->server;
    /* An anonymous connection does not grow younger by being used. */
    if (request->peer
            ? request->peer->id == id && request == latest_of(request->peer)
            : id == RF_ANONYMOUS)
        return;
    rf_peers_remove(request);
    rf_peer *peer = id == RF_ANONYMOUS ? NULL : find_or_create_peer(server, id);
    if (!peer) {
        rf_peers_add(request);
        return;
    }
    if (peer->count > 0)
        enqueue(&server->surplus, latest_of(peer));
    TAILQ_INSERT_TAIL(&peer->connections, request, in_peer);
    request->peer = peer;
    if (++peer->count > most)
        drop_oldest_of(peer);
}

static bool drop_oldest_in(const rf_connection_queue *queue)
{
    rf_request *r = TAILQ_FIRST(&queue->oldest_first);
    while (r && r->suspended)
        r = TAILQ_NEXT(r, in_queue);
    if (r)
        drop(r);
    return r != NULL;
}

/* Every device is anonymous until its headers are in. If those always went
 * first, a peer that held all the other slots could keep newcomers out. */
bool rf_peers_evict(rf_http_server *server)
{
    return (server->surplus.count > server->anonymous.count &&
            drop_oldest_in(&server->surplus)) ||
           drop_oldest_in(&server->anonymous) ||
           drop_oldest_in(&server->surplus);
}
