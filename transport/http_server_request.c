/* Reading a request, and answering it. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "transport/frames.h"
#include "transport/http_server_private.h"

/* What a download holds in memory, and sends in one turn of the loop. A few
 * have large blocks, as they have no others to share a turn's cost with. */
#define BLOCK_BYTES (2 * RF_FRAME_SIZE)
#define LARGE_BLOCK_BYTES (4 * RF_FRAME_SIZE)
#define LARGE_BLOCKS 8

/* Any connection may hold a small body in memory. Larger ones share this. */
#define SMALL_BODY_BYTES 16384
#define LARGE_BODIES_BYTES ((uint64_t)64 << 20)

const char *rf_request_method(const rf_request *request)
{
    return request->method;
}

const char *rf_request_path(const rf_request *request)
{
    return request->path;
}

const char *rf_request_header(const rf_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND,
                                       name);
}

const char *rf_request_query(const rf_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection,
                                       MHD_GET_ARGUMENT_KIND, name);
}

uint64_t rf_request_length(const rf_request *request)
{
    return request->length;
}

bool rf_request_reserve(rf_request *request)
{
    rf_http_server *server = request->server;
    if (request->length <= SMALL_BODY_BYTES)
        return true;
    if (request->length > LARGE_BODIES_BYTES - server->reserved_bytes)
        return false;
    request->reserved_bytes = request->length;
    server->reserved_bytes += request->length;
    return true;
}

void rf_request_receive(rf_request *request, rf_body_reader reader)
{
    request->reader = reader;
}

static void give(rf_request *request, rf_answer answer,
                 struct MHD_Response *response)
{
    for (size_t i = 0; response && i < RF_COUNT(answer.headers); i++)
        if (answer.headers[i].name)
            MHD_add_response_header(response, answer.headers[i].name,
                                    answer.headers[i].value);
    if (response) {
        MHD_add_response_header(response, "Content-Type",
                                answer.type ? answer.type
                                            : "text/plain; charset=utf-8");
        MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
        MHD_add_response_header(response, "Cache-Control", "no-store");
    }
    request->status = answer.status;
    request->response = response;
    if (request->parked) {
        request->parked = false;
        request->expires_ms =
            request->server->now_ms + request->server->options.idle_ms;
        SLIST_INSERT_HEAD(&request->server->answered, request, next_answered);
    }
}

void rf_request_answer(rf_request *request, rf_answer answer, const void *bytes,
                       size_t count)
{
    give(request, answer,
         MHD_create_response_from_buffer(count, (void *)bytes,
                                         MHD_RESPMEM_MUST_COPY));
}

void rf_request_answer_constant(rf_request *request, rf_answer answer,
                                const char *text)
{
    give(request, answer,
         MHD_create_response_from_buffer(strlen(text), (void *)text,
                                         MHD_RESPMEM_PERSISTENT));
}

void rf_request_refuse(rf_request *request, unsigned status, const char *format,
                       ...)
{
    va_list args;
    va_start(args, format);
    rf_line line = rf_line_of(format, args);
    va_end(args);
    size_t length = strlen(line.text);
    line.text[length++] = '\n';
    rf_answer answer = {status};
    if (status == 401)
        answer.headers[0] = (rf_header){"WWW-Authenticate", "Bearer"};
    rf_request_answer(request, answer, line.text, length);
}

/* ---- Long bodies --------------------------------------------------------- */

typedef struct {
    rf_request *request;
    rf_body_writer writer;
    uint64_t first, count;
    rf_http_server *lender; /* of a large block, or NULL */
} stream;

static ssize_t read_stream(void *context, uint64_t position, char *out,
                           size_t room)
{
    const stream *s = context;
    if (room > s->count - position)
        room = (size_t)(s->count - position);
    size_t given = s->writer.read((uint8_t *)out, s->first + position, room,
                                  s->writer.context);
    rf_request_moved(s->request, given);
    return given ? (ssize_t)given : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void release_stream(void *context)
{
    stream *s = context;
    if (s->lender)
        s->lender->large_blocks--;
    s->writer.release(s->writer.context);
    free(s);
}

/* Reads bytes=FIRST-, bytes=FIRST-LAST or bytes=-COUNT. Any other Range is
 * ignored, as HTTP allows; one that misses the body leaves `count` 0. */
static bool read_range(stream *s, const char *range)
{
    char text[48];
    if (!range || strncmp(range, "bytes=", 6) != 0 ||
        (size_t)snprintf(text, sizeof text, "%s", range + 6) >= sizeof text)
        return false;
    char *after = strchr(text, '-');
    if (!after)
        return false;
    *after++ = 0;
    uint64_t size = s->writer.size, first, last = UINT64_MAX;
    if (!text[0] && rf_parse_count(&first, after))
        first = first < size ? size - first : 0;
    else if (!rf_parse_count(&first, text) ||
             (after[0] && !rf_parse_count(&last, after)) || last < first)
        return false;
    s->first = first;
    s->count = first >= size ? 0 : (last < size ? last + 1 : size) - first;
    return true;
}

static bool names_another(const rf_request *request, const char *header,
                          const char *etag)
{
    const char *wanted = rf_request_header(request, header);
    return etag && wanted && strcmp(wanted, "*") != 0 &&
           strcmp(wanted, etag) != 0;
}

void rf_request_stream(rf_request *request, rf_body_writer writer,
                       const char *type, const char *etag)
{
    stream whole = {request, writer, 0, writer.size}, *s = NULL;
    bool partial = !names_another(request, "If-Range", etag) &&
                   read_range(&whole, rf_request_header(request, "Range"));
    if (names_another(request, "If-Match", etag))
        rf_request_refuse(request, 412, "the body has changed; start it again");
    else if (whole.count == 0)
        rf_request_refuse(request, 416, "the body has only %" PRIu64 " bytes",
                          writer.size);
    else if (!(s = rf_malloc(1, sizeof *s)))
        rf_request_refuse(request, 503, "the server is out of memory");
    if (!s) {
        writer.release(writer.context);
        return;
    }

    *s = whole;
    if (request->server->large_blocks < LARGE_BLOCKS) {
        s->lender = request->server;
        s->lender->large_blocks++;
    }
    char span[80];
    snprintf(span, sizeof span, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
             s->first, s->first + s->count - 1, writer.size);
    struct MHD_Response *response = MHD_create_response_from_callback(
        s->count, s->lender ? LARGE_BLOCK_BYTES : BLOCK_BYTES, read_stream, s,
        release_stream);
    if (!response)
        release_stream(s);
    give(request,
         (rf_answer){partial ? 206 : 200,
                     type,
                     {{"Accept-Ranges", "bytes"},
                      {etag ? "ETag" : NULL, etag},
                      {partial ? "Content-Range" : NULL, span}}},
         response);
}
