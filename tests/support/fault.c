#include "tests/support/fault.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool armed;
static atomic_long countdown;
static fault_kind armed_kind;
static atomic_size_t allocated;

void fault_arm(fault_kind kind, long nth)
{
    armed_kind = kind;
    countdown = nth;
    armed = true;
}

bool fault_disarm(void)
{
    armed = false;
    return countdown <= 0;
}

size_t bytes_allocated(void)
{
    return allocated;
}

static bool strikes(fault_kind kind)
{
    return armed && armed_kind == kind && --countdown == 0;
}

static int disk_full(void)
{
    errno = ENOSPC;
    return -1;
}

/* The linker chooses these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size);
ssize_t __real_write(int fd, const void *bytes, size_t count);
ssize_t __wrap_write(int fd, const void *bytes, size_t count);
ssize_t __real_pwrite64(int fd, const void *bytes, size_t count, off_t offset);
ssize_t __wrap_pwrite64(int fd, const void *bytes, size_t count, off_t offset);
int __real_fsync(int fd);
int __wrap_fsync(int fd);
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);

int __wrap_posix_memalign(void **out, size_t alignment, size_t size)
{
    allocated += size;
    return strikes(FAULT_MEMORY) ? ENOMEM
                                 : __real_posix_memalign(out, alignment, size);
}

ssize_t __wrap_write(int fd, const void *bytes, size_t count)
{
    if (!strikes(FAULT_DISK))
        return __real_write(fd, bytes, count);
    __real_write(fd, bytes, count / 2);
    return disk_full();
}

ssize_t __wrap_pwrite64(int fd, const void *bytes, size_t count, off_t offset)
{
    if (!strikes(FAULT_DISK))
        return __real_pwrite64(fd, bytes, count, offset);
    __real_pwrite64(fd, bytes, count / 2, offset);
    return disk_full();
}

int __wrap_fsync(int fd)
{
    return strikes(FAULT_DISK) ? disk_full() : __real_fsync(fd);
}

int __wrap_rename(const char *from, const char *to)
{
    return strikes(FAULT_DISK) ? disk_full() : __real_rename(from, to);
}
/* NOLINTEND(bugprone-reserved-identifier) */
