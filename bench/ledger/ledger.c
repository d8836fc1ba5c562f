/* Preloaded into a process, this finds what its memory held at its peak.
 *
 * Refract takes every array from posix_memalign, so the ledger knows each large
 * one by the calls that led to it. The resident size falls only when something
 * is freed, so that is when it looks for a new high. At exit it writes the
 * blocks of the highest to the file $LEDGER. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LEAST_BYTES = 16384, MOST_BLOCKS = 512, DEPTH = 14, PAGE = 4096 };

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own allocator */
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *address);
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct {
    char *address;
    size_t bytes;
    void *calls[DEPTH];
} block;

typedef struct {
    size_t count, resident;
    block blocks[MOST_BLOCKS];
} ledger;

static ledger now, highest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t resident_bytes(void)
{
    char text[128] = "", *second = text;
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (read(fd, text, sizeof text - 1) > 0)
        second = strchr(text, ' ');
    close(fd);
    return strtoul(second, NULL, 10) * PAGE;
}

/* Pages that were never touched take no memory. */
static size_t touched_bytes(const block *b)
{
    size_t pages = 0;
    char *end = b->address + b->bytes;
    for (char *at = b->address - (uintptr_t)b->address % PAGE; at < end;) {
        unsigned char present[256] = {0};
        size_t step = (size_t)(end - at);
        step = step < sizeof present * PAGE ? step : sizeof present * PAGE;
        mincore(at, step, present);
        for (size_t i = 0; i < sizeof present; i++)
            pages += present[i] & 1;
        at += step;
    }
    return pages * PAGE < b->bytes ? pages * PAGE : b->bytes;
}

static void look_for_high(void)
{
    size_t resident = resident_bytes();
    if (resident <= highest.resident)
        return;
    highest.resident = resident;
    highest.count = now.count;
    for (size_t i = 0; i < now.count; i++) {
        highest.blocks[i] = now.blocks[i];
        highest.blocks[i].bytes = touched_bytes(&now.blocks[i]);
    }
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    block b = {__libc_memalign(alignment, size), size};
    if (!b.address)
        return ENOMEM;
    *memptr = b.address;
    if (size < LEAST_BYTES)
        return 0;
    backtrace(b.calls, DEPTH);
    pthread_mutex_lock(&lock);
    if (now.count < MOST_BLOCKS)
        now.blocks[now.count++] = b;
    pthread_mutex_unlock(&lock);
    return 0;
}

void free(void *ptr)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; ptr && i < now.count; i++)
        if (now.blocks[i].address == ptr) {
            look_for_high();
            now.blocks[i] = now.blocks[--now.count];
        }
    pthread_mutex_unlock(&lock);
    __libc_free(ptr);
}

static void append_file(FILE *out, const char *path)
{
    FILE *in = fopen(path, "re");
    for (int c; in && (c = getc(in)) != EOF;)
        putc(c, out);
    if (in)
        fclose(in);
}

/* The high, a line for each block, and then the kernel's own accounts. */
__attribute__((destructor)) static void write_ledger(void)
{
    const char *path = getenv("LEDGER");
    FILE *out = path ? fopen(path, "we") : NULL;
    if (!out)
        return;
    fprintf(out, "High: %zu\n", highest.resident);
    for (block *b = highest.blocks; b < highest.blocks + highest.count; b++) {
        fprintf(out, "Block: %zu", b->bytes);
        Dl_info in;
        for (size_t i = 1; i < DEPTH && dladdr(b->calls[i], &in); i++)
            fprintf(out, "\t%s\t%tx", in.dli_fname,
                    (char *)b->calls[i] - 1 - (char *)in.dli_fbase);
        putc('\n', out);
    }
    append_file(out, "/proc/self/status");
    append_file(out, "/proc/self/smaps");
    fclose(out);
}
