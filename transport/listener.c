#include "transport/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "core/text.h"

#define HOST_LETTERS \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* Returns what follows the host, or NULL if there is no proper one. */
static const char *take_host(rf_address *out, const char *text)
{
    bool bracketed = text[0] == '[';
    text += bracketed;
    size_t length = strspn(text, bracketed ? HOST_LETTERS ":%" : HOST_LETTERS);
    if (length >= sizeof out->host || (bracketed && text[length] != ']'))
        return NULL;
    *out = (rf_address){0};
    memcpy(out->host, text, length);
    return text + length + bracketed;
}

rf_status rf_address_parse(rf_address *out, const char *text, rf_error *err)
{
    rf_address address = {"localhost"};
    uint64_t port;
    const char *rest = strchr(text, ':') ? take_host(&address, text) : NULL;
    if (!rf_parse_count(&port, rest && rest[0] == ':' ? rest + 1 : text) ||
        port > UINT16_MAX)
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not an address such as 127.0.0.1:8470, "
                       "[::1]:8470 or :8470",
                       text);
    address.port = (unsigned)port;
    *out = address;
    return RF_OK;
}

rf_status rf_address_of_url(rf_address *out, const char *url, rf_error *err)
{
    size_t scheme = strncmp(url, "https://", 8) == 0  ? 8
                    : strncmp(url, "http://", 7) == 0 ? 7
                                                      : 0;
    const char *rest = scheme ? take_host(out, url + scheme) : NULL;
    if (!rest || !out->host[0] ||
        (rest[0] && rest[0] != ':' && rest[0] != '/') ||
        rest[strspn(rest, HOST_LETTERS ":/~%")])
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not a URL such as https://example.org:8470",
                       url);
    return RF_OK;
}

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

static void note_reach(rf_listener *l, const socket_address *a)
{
    bool v4 = a->any.sa_family == AF_INET;
    l->loopback &= v4 ? ntohl(a->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                      : IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr);
    l->wildcard |= v4 ? a->v4.sin_addr.s_addr == INADDR_ANY
                      : IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr);
}

/* Returns 0 or an errno. */
static int listen_on(rf_listener *l, const struct addrinfo *found)
{
    socket_address a = {0};
    socklen_t size = found->ai_addrlen;
    memcpy(&a, found->ai_addr, size);
    in_port_t *port =
        a.any.sa_family == AF_INET ? &a.v4.sin_port : &a.v6.sin6_port;
    *port = htons((uint16_t)l->port);

    int fd =
        socket(a.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (a.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, &a.any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &a.any, &size) != 0) {
        int code = errno;
        close(fd);
        return code;
    }
    l->sockets[l->count++] = fd;
    l->port = ntohs(*port);
    note_reach(l, &a);
    return 0;
}

/* A machine may lack IPv6, and that is no failure while it has the other. */
static int listen_on_all(rf_listener *l, const struct addrinfo *found)
{
    int code = 0;
    for (; found && l->count < RF_MAX_LISTENERS; found = found->ai_next) {
        code = listen_on(l, found);
        if (code != 0 && code != EAFNOSUPPORT && code != EADDRNOTAVAIL)
            return code;
    }
    return l->count ? 0 : code;
}

rf_status rf_listener_open(rf_listener *out, const rf_address *address,
                           rf_error *err)
{
    /* With no name at all, the resolver gives both loopback addresses. */
    const char *name = strcmp(address->host, "localhost") == 0 ? NULL
                       : address->host[0]                      ? address->host
                                                               : "::";
    struct addrinfo *found;
    int code = getaddrinfo(
        name, "0", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return rf_fail(err, RF_EINVAL, "cannot listen on '%s': %s",
                       address->host, gai_strerror(code));

    /* A port that was free for the first address may not be for the second. */
    rf_listener l = {0};
    for (int tries = address->port ? 1 : 10; tries > 0 && l.count == 0;
         tries--) {
        l = (rf_listener){.port = address->port, .loopback = true};
        code = listen_on_all(&l, found);
        if (code != 0)
            rf_listener_close(&l);
    }
    freeaddrinfo(found);
    if (code == EAFNOSUPPORT && !address->host[0])
        return rf_listener_open(out, &(rf_address){"0.0.0.0", address->port},
                                err);
    if (code != 0)
        return rf_fail(
            err, code == EADDRINUSE ? RF_EIO : RF_EINVAL,
            "cannot listen on port %u of '%s': %s; choose another --listen",
            address->port, address->host, strerror(code));
    *out = l;
    return RF_OK;
}

void rf_listener_close(rf_listener *listener)
{
    while (listener->count > 0)
        close(listener->sockets[--listener->count]);
}
