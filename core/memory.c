#include "core/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* A fault for each small page costs a large array more than its first use does.
 * Only the huge pages that lie wholly inside it are asked for, so that no more
 * becomes resident than was allocated. */
static void prefer_huge_pages(char *block, size_t bytes)
{
    const size_t page = (size_t)2 << 20;
    size_t lead = -(uintptr_t)block % page;
    if (bytes >= lead + page)
        (void)madvise(block + lead, (bytes - lead) / page * page,
                      MADV_HUGEPAGE);
}

void *rf_malloc(size_t count, size_t size)
{
    size_t bytes = rf_max(rf_mul(count, size), 1);
    void *block = NULL;
    if (bytes > PTRDIFF_MAX || posix_memalign(&block, RF_ALIGN, bytes) != 0)
        return NULL;
    prefer_huge_pages(block, bytes);
    return block;
}

void *rf_calloc(size_t count, size_t size)
{
    void *block = rf_malloc(count, size);
    return block ? memset(block, 0, count * size) : NULL;
}

char *rf_strdup(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = rf_malloc(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void *rf_grow(void *items, size_t count, size_t size)
{
    /* Capacity is the next power of two, so it needs no field of its own. */
    if ((count & (count - 1)) == 0) {
        void *larger = rf_malloc(count ? rf_mul(count, 2) : 1, size);
        if (!larger)
            return NULL;
        if (count)
            memcpy(larger, items, count * size);
        free(items);
        items = larger;
    }
    memset((char *)items + count * size, 0, size);
    return items;
}

uint64_t rf_process_bytes(const char *field)
{
    FILE *status = fopen("/proc/self/status", "re");
    uint64_t kilobytes = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, field, strlen(field)) == 0)
            kilobytes = strtoull(line + strlen(field), NULL, 10);
    if (status)
        fclose(status);
    return kilobytes << 10;
}

/* Under another allocator the first call sets glibc's up, and two at once
 * crash. */
void rf_memory_give_back(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    malloc_trim(0);
    pthread_mutex_unlock(&lock);
}
