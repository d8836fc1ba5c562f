#include "formats/temp_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "core/memory.h"

/* Another thread may add a file between the emptying and the removal. */
#define REMOVAL_TRIES 100

static const int signals[] = {SIGHUP, SIGINT, SIGTERM};

/* A signal handler cannot take a mutex, so this flag guards the list. */
static atomic_flag locked = ATOMIC_FLAG_INIT;
static rf_temp_folder *folders;
static _Atomic pid_t owner; /* a forked child leaves its parent's alone */

/* ---- Removing, with only what a signal handler may call -------------------
 */

static void remove_contents(int folder, int depth)
{
    _Alignas(struct dirent64) char entries[1024];
    for (ssize_t size;
         (size = getdents64(folder, entries, sizeof entries)) > 0;)
        for (const char *at = entries; at < entries + size;) {
            const struct dirent64 *entry = (const void *)at;
            const char *name = entry->d_name;
            at += entry->d_reclen;
            if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
                unlinkat(folder, name, 0) == 0 ||
                depth == RF_TEMP_FOLDER_MAX_DEPTH)
                continue;
            int inner = openat(folder, name,
                               O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
            if (inner >= 0) {
                remove_contents(inner, depth + 1);
                close(inner);
            }
            unlinkat(folder, name, AT_REMOVEDIR);
        }
}

static void remove_folder(const rf_temp_folder *folder)
{
    for (int tries = 0; tries < REMOVAL_TRIES; tries++) {
        lseek(folder->fd, 0, SEEK_SET);
        remove_contents(folder->fd, 0);
        if (rmdir(folder->path.text) == 0 || errno != ENOTEMPTY)
            return;
    }
}

static void lock(void)
{
    while (atomic_flag_test_and_set(&locked))
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* The lock is kept, so a thread that misses its files waits for the end. */
static void remove_all_and_die(int number)
{
    if (owner == getpid()) {
        lock();
        for (const rf_temp_folder *f = folders; f; f = f->next)
            remove_folder(f);
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* ---- The list ------------------------------------------------------------ */

static sigset_t signal_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < RF_COUNT(signals); i++)
        sigaddset(&set, signals[i]);
    return set;
}

static void replace_handlers(void (*from)(int), void (*to)(int))
{
    struct sigaction old, new = {.sa_handler = to, .sa_mask = signal_set()};
    for (size_t i = 0; i < RF_COUNT(signals); i++)
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == from)
            sigaction(signals[i], &new, NULL);
}

/* Returns the thread's signal mask, for unlock_list. */
static sigset_t lock_list(void)
{
    sigset_t blocked = signal_set(), mask;
    pthread_sigmask(SIG_BLOCK, &blocked, &mask);
    lock();
    return mask;
}

static void unlock_list(const sigset_t *mask)
{
    if (!folders)
        replace_handlers(remove_all_and_die, SIG_DFL);
    atomic_flag_clear(&locked);
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

static const char *temporary_directory(void)
{
    const char *path = getenv("TMPDIR");
    return path && *path ? path : "/tmp";
}

/* A folder is called refract-PID-XXXXXX. */
static rf_status name_stem(rf_path *out, pid_t pid, rf_error *err)
{
    return rf_path_format(out, err, "%s/refract-%ld-", temporary_directory(),
                          (long)pid);
}

static rf_status make_and_list(rf_temp_folder *folder, rf_error *err)
{
    const char *parent = temporary_directory();
    if (owner != getpid())
        folders = NULL;
    owner = getpid();
    replace_handlers(SIG_DFL, remove_all_and_die);
    RF_TRY(name_stem(&folder->path, owner, err));
    RF_TRY(rf_path_format(&folder->path, err, "%sXXXXXX", folder->path.text));
    if (!mkdtemp(folder->path.text))
        return rf_fail_errno(err, "unpack into", parent);
    folder->fd = open(folder->path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0) {
        rf_status st = rf_fail_errno(err, "unpack into", parent);
        rmdir(folder->path.text);
        return st;
    }
    flock(folder->fd, LOCK_SH); /* tells a sweep that it is in use */
    folder->next = folders;
    folders = folder;
    return RF_OK;
}

rf_status rf_temp_folder_create(rf_temp_folder **out, rf_error *err)
{
    rf_temp_folder *folder = rf_malloc(1, sizeof *folder);
    if (!folder)
        return rf_fail_nomem(err);
    sigset_t mask = lock_list();
    rf_status st = make_and_list(folder, err);
    unlock_list(&mask);
    if (st != RF_OK) {
        free(folder);
        return st;
    }
    *out = folder;
    return RF_OK;
}

void rf_temp_folder_destroy(rf_temp_folder *folder)
{
    if (!folder)
        return;
    sigset_t mask = lock_list();
    for (rf_temp_folder **link = &folders; *link; link = &(*link)->next)
        if (*link == folder) {
            remove_folder(folder);
            *link = folder->next;
            break;
        }
    unlock_list(&mask);
    close(folder->fd);
    free(folder);
}

/* A process in another container may have the same id, hence the lock. */
static void remove_if_abandoned(const char *name)
{
    rf_temp_folder folder;
    if (rf_path_join(&folder.path, temporary_directory(), name,
                     &(rf_error){0}) != RF_OK)
        return;
    folder.fd =
        open(folder.path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder.fd < 0)
        return;
    if (flock(folder.fd, LOCK_EX | LOCK_NB) == 0)
        remove_folder(&folder);
    close(folder.fd);
}

void rf_temp_folder_sweep(pid_t child)
{
    rf_path stem;
    rf_strings names = {0};
    rf_error ignored;
    if (name_stem(&stem, child, &ignored) != RF_OK)
        return;
    const char *prefix = rf_path_name(stem.text);
    (void)rf_folder_list(&names, temporary_directory(), &ignored);
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0 &&
            strlen(names.items[i]) == strlen(prefix) + strlen("XXXXXX"))
            remove_if_abandoned(names.items[i]);
    rf_strings_clear(&names);
}
