/* Connections, and the course of a request on one. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/memory.h"
#include "transport/http_server_private.h"

/* What libmicrohttpd keeps for each connection, and so for each parked device.
 * It bounds a request's headers too, at about half of this. */
#define POOL_BYTES ((size_t)8192)

/* A refused body up to this size is read and dropped, so that the connection
 * lives on. A longer one is not waited for. */
#define DRAINED_BYTES 65536

/* What the kernel holds for a slow reader. */
#define UNSENT_BYTES (1024 * 1024)

#define ACCEPTS_PER_TURN 16
#define SWEEP_MS 250

/* To resume any connection the daemon walks every suspended one, which takes a
 * millisecond for 10,000. So answers to parked requests go out in batches, a
 * millisecond apart for each this many connections. */
#define CONNECTIONS_PER_RESUME_MS 1000

static void renew(rf_request *r)
{
    r->expires_ms = r->server->now_ms + r->server->options.idle_ms;
}

void rf_request_moved(rf_request *request, size_t bytes)
{
    uint64_t earned_ms = request->expires_ms + bytes;
    renew(request);
    if (earned_ms < request->expires_ms)
        request->expires_ms = earned_ms;
}

int rf_connection_socket(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection,
                                   MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

static void release_reader(rf_request *r)
{
    r->server->reserved_bytes -= r->reserved_bytes;
    r->reserved_bytes = 0;
    rf_body_reader reader = r->reader;
    r->reader = (rf_body_reader){0};
    if (reader.release)
        reader.release(reader.context);
}

static void on_connection(void *context, struct MHD_Connection *connection,
                          void **slot, enum MHD_ConnectionNotificationCode code)
{
    rf_http_server *server = context;
    rf_request *r = *slot;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED && r) {
        rf_peers_remove(r);
        LIST_REMOVE(r, link);
        server->connection_count--;
        free(r);
    } else if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = r = rf_malloc(1, sizeof *r);
        if (!r) { /* nothing would ever time it out */
            shutdown(rf_connection_socket(connection), SHUT_RDWR);
            return;
        }
        *r = (rf_request){.server = server, .connection = connection};
        renew(r);
        LIST_INSERT_HEAD(&server->connections, r, link);
        server->connection_count++;
        rf_peers_add(r);
    }
}

static void on_completed(void *context, struct MHD_Connection *connection,
                         void **slot, enum MHD_RequestTerminationCode code)
{
    rf_request *r = *slot;
    if (!r)
        return;
    release_reader(r);
    if (r->response)
        MHD_destroy_response(r->response);
    r->response = NULL;
    r->status = 0;
    r->begun = false;
    renew(r);
}

static enum MHD_Result send_answer(rf_request *r)
{
    release_reader(r);
    renew(r);
    return r->response
               ? MHD_queue_response(r->connection, r->status, r->response)
               : MHD_NO;
}

static void begin(rf_request *r, const char *path, const char *method)
{
    r->begun = true;
    r->path = path;
    r->method = method;
    r->server->options.handle(r, r->server->options.context);
}

/* A request without a body is begun only at its end, where it can be parked,
 * and where an answer does not close the connection. */
static enum MHD_Result on_headers(rf_request *r, const char *path,
                                  const char *method)
{
    const char *length = rf_request_header(r, MHD_HTTP_HEADER_CONTENT_LENGTH);
    r->length = 0;
    if (rf_request_header(r, MHD_HTTP_HEADER_TRANSFER_ENCODING) ||
        (length && !rf_parse_count(&r->length, length))) {
        rf_request_refuse(r, 411, "a body needs a Content-Length");
        return send_answer(r);
    }
    if (r->length > 0)
        begin(r, path, method);
    return r->status && r->length > DRAINED_BYTES ? send_answer(r) : MHD_YES;
}

static enum MHD_Result on_end(rf_request *r, const char *path,
                              const char *method)
{
    if (!r->begun)
        begin(r, path, method);
    if (!r->status && r->reader.end)
        r->reader.end(r, r->reader.context);
    if (r->status)
        return send_answer(r);
    release_reader(r);
    r->parked = r->suspended = true;
    MHD_suspend_connection(r->connection);
    return MHD_YES;
}

static enum MHD_Result on_progress(void *context,
                                   struct MHD_Connection *connection,
                                   const char *path, const char *method,
                                   const char *version, const char *bytes,
                                   size_t *count, void **slot)
{
    rf_request *r = *slot;
    if (!r) {
        *slot = r = MHD_get_connection_info(connection,
                                            MHD_CONNECTION_INFO_SOCKET_CONTEXT)
                        ->socket_context;
        return r ? on_headers(r, path, method) : MHD_NO;
    }
    if (*count == 0)
        return on_end(r, path, method);
    rf_request_moved(r, *count);
    if (!r->status && r->reader.take)
        r->reader.take(r, (const uint8_t *)bytes, *count, r->reader.context);
    *count = 0;
    return MHD_YES;
}

/* Each time that Linux doubles a threaded process's table of descriptors, it
 * stalls the caller for 10 to 20 ms. This has it done once, before any request.
 */
static void widen_descriptor_table(const rf_http_options *options)
{
    size_t highest = rf_min(options->max_connections, 1 << 20);
    int fd =
        fcntl(options->listener->sockets[0], F_DUPFD_CLOEXEC, (int)highest);
    if (fd >= 0)
        close(fd);
}

rf_status rf_http_server_create(rf_http_server **out,
                                const rf_http_options *options, rf_error *err)
{
    rf_http_server *server = rf_calloc(1, sizeof *server);
    if (!server)
        return rf_fail_nomem(err);
    server->options = *options;
    TAILQ_INIT(&server->anonymous.oldest_first);
    TAILQ_INIT(&server->surplus.oldest_first);
    const rf_certificate *certificate = options->certificate;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, certificate ? certificate->chain : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, certificate ? certificate->key : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0,
         "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END},
    };
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
            (certificate ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_progress, server, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)options->max_connections, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        POOL_BYTES, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_ARRAY,
        certificate ? tls : &tls[RF_COUNT(tls) - 1], MHD_OPTION_END);
    if (!server->daemon) {
        free(server);
        return rf_fail(err, RF_EIO, "libmicrohttpd would not start");
    }
    widen_descriptor_table(options);
    *out = server;
    return RF_OK;
}

static void resume_answered(rf_http_server *server)
{
    for (rf_request *r; (r = SLIST_FIRST(&server->answered));) {
        SLIST_REMOVE_HEAD(&server->answered, next_answered);
        MHD_resume_connection(r->connection);
        r->suspended = false;
        server->resume_ms = server->now_ms + server->connection_count /
                                                 CONNECTIONS_PER_RESUME_MS;
    }
}

void rf_http_server_destroy(rf_http_server *server)
{
    if (!server)
        return;
    for (rf_request *r = LIST_FIRST(&server->connections); r;
         r = LIST_NEXT(r, link))
        if (r->parked)
            rf_request_refuse(r, 503, "the server is stopping");
    resume_answered(server);
    MHD_stop_daemon(server->daemon);
    free(server);
}

size_t rf_http_server_connections(const rf_http_server *server)
{
    return server->connection_count;
}

static bool is_full(const rf_http_server *server)
{
    return server->connection_count >= server->options.max_connections;
}

/* The daemon frees a slot only as it runs. The first run also takes in the
 * tokens and the closes that have come since the last. */
static void make_room(rf_http_server *server)
{
    if (is_full(server))
        MHD_run(server->daemon);
    if (is_full(server) && rf_peers_evict(server))
        MHD_run(server->daemon);
}

/* Past its limit of connections, the daemon closes each new one at once. */
static void accept_some(rf_http_server *server, int listening)
{
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        int fd = accept4(listening, (struct sockaddr *)&peer, &size,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE))
            server->accept_ms = server->now_ms + SWEEP_MS;
        if (fd < 0)
            return;
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES},
                   sizeof(int));
        make_room(server);
        MHD_add_connection(server->daemon, fd, (struct sockaddr *)&peer, size);
    }
}

/* The daemon notices that the socket is shut, and clears up as usual. */
static void cut_idle_connections(rf_http_server *server)
{
    server->swept_ms = server->now_ms;
    for (rf_request *r = LIST_FIRST(&server->connections); r;
         r = LIST_NEXT(r, link)) {
        if (r->parked)
            continue;
        int fd = rf_connection_socket(r->connection);
        /* The daemon misses a close that comes with the last bytes it read. */
        if (server->now_ms >= r->expires_ms ||
            (!r->status &&
             recv(fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 0))
            shutdown(fd, SHUT_RDWR);
    }
}

bool rf_http_server_turn(rf_http_server *server, int wake_fd, int wait_ms)
{
    const rf_listener *listener = server->options.listener;
    struct pollfd fds[2 + RF_MAX_LISTENERS] = {
        {wake_fd, POLLIN},
        {MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)
             ->epoll_fd,
         POLLIN},
    };
    size_t listening =
        server->now_ms >= server->accept_ms ? listener->count : 0;
    for (size_t i = 0; i < listening; i++)
        fds[2 + i] = (struct pollfd){listener->sockets[i], POLLIN};
    MHD_UNSIGNED_LONG_LONG due_ms;
    if (MHD_get_timeout(server->daemon, &due_ms) == MHD_YES && due_ms == 0)
        wait_ms = 0;
    if (!SLIST_EMPTY(&server->answered))
        wait_ms =
            server->resume_ms > server->now_ms
                ? (int)rf_min((size_t)wait_ms,
                              (size_t)(server->resume_ms - server->now_ms))
                : 0;
    poll(fds, 2 + listening, wait_ms);

    server->now_ms = rf_clock_ms();
    if (server->now_ms >= server->resume_ms)
        resume_answered(server);
    for (size_t i = 0; i < listening; i++)
        if (fds[2 + i].revents)
            accept_some(server, fds[2 + i].fd);
    MHD_run(server->daemon);
    if (server->now_ms - server->swept_ms >= SWEEP_MS)
        cut_idle_connections(server);
    return fds[0].revents != 0;
}
