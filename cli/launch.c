/* This process is the server, and its children are the clients. They write
 * their logs to the same standard error, a whole line at a time. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/training.h"
#include "core/clock.h"
#include "core/memory.h"
#include "formats/temp_folder.h"

#define LINGER_MS 5000 /* for clients that have said goodbye to exit */

typedef struct {
    pid_t *pids; /* 0 once reaped */
    size_t count, alive;
} children;

/* Between fork and exec, in a process with threads: system calls only. */
static _Noreturn void become_client(char **argv, pid_t parent)
{
    process_become_child(parent);
    signal(SIGTTOU, SIG_IGN);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (dup2(nowhere, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", argv);
    _exit(127);
}

static rf_status start_client(const training *t, size_t index, rf_error *err)
{
    const options *o = &t->w->options;
    const rf_contact *contact = &t->run.access.contact;
    const char *folder = t->run.folder.text;
    rf_path run_file, server, token, state, part, name, pin;
    RF_TRY(rf_path_format(&run_file, err, "%s%s/" RF_RUN_FILE,
                          folder[0] == '-' ? "./" : "", folder));
    RF_TRY(rf_path_format(&server, err, "--server=%s", contact->local_url));
    RF_TRY(rf_path_format(&token, err, "--token-file=%s/" RF_JOIN_TOKEN_FILE,
                          folder));
    RF_TRY(rf_path_format(&state, err, "--state=%s/clients/client-%zu", folder,
                          index));
    RF_TRY(rf_path_format(&part, err, "--part=%zu/%zu", index,
                          o->settings.clients));
    RF_TRY(rf_path_format(&name, err, "--name=%s",
                          run_client_name(&t->run, index).text));
    RF_TRY(rf_path_format(&pin, err, "--pin=%s", contact->pin));
    char *argv[] = {"refract",
                    "client",
                    server.text,
                    token.text,
                    state.text,
                    part.text,
                    name.text,
                    o->quiet ? "--quiet" : "--quiet=false",
                    "--threads=1",
                    run_file.text,
                    contact->pin[0] ? pin.text : NULL,
                    NULL};

    children *c = t->context;
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return rf_fail_errno(err, "start", "a client");
    if (pid == 0)
        become_client(argv, parent);
    c->pids[c->count++] = pid;
    c->alive++;
    return RF_OK;
}

static rf_status start_clients(training *t, rf_error *err)
{
    for (size_t i = 0; i < t->w->options.settings.clients; i++)
        RF_TRY(start_client(t, i, err));
    return RF_OK;
}

static bool reap(children *c, size_t index, int *status, int flags)
{
    if (!c->pids[index] || waitpid(c->pids[index], status, flags) <= 0)
        return false;
    rf_temp_folder_sweep(c->pids[index]);
    c->pids[index] = 0;
    c->alive--;
    return true;
}

/* A client that is killed or stopped is like any device that goes, and the
 * rounds deal with it. One that gives up has said why, and the others would
 * too. */
static rf_status supervise(void *context, size_t needed, rf_error *err)
{
    const training *t = context;
    children *c = t->context;
    for (size_t i = 0; i < c->count; i++) {
        int status;
        if (!reap(c, i, &status, WNOHANG))
            continue;
        if (WIFEXITED(status) && WEXITSTATUS(status) == 0) /* it has said so */
            continue;
        if (WIFEXITED(status))
            return rf_fail(err, RF_EIO, "%s exited with status %d",
                           run_client_name(&t->run, i).text,
                           WEXITSTATUS(status));
        console_warn("%s was killed by signal %d",
                     run_client_name(&t->run, i).text, WTERMSIG(status));
    }
    if (c->alive < needed)
        return rf_fail(
            err, RF_EIO,
            "only %zu of the %zu clients that a round needs are left", c->alive,
            needed);
    return RF_OK;
}

/* A client's state is safe at any moment, so they need no warning. */
static void end_clients(children *c, uint64_t linger_ms)
{
    for (uint64_t until_ms = rf_clock_ms() + linger_ms;
         c->alive && rf_clock_ms() < until_ms; usleep(5000))
        for (size_t i = 0; i < c->count; i++)
            reap(c, i, NULL, WNOHANG);
    for (size_t i = 0; i < c->count; i++)
        if (c->pids[i] && kill(c->pids[i], SIGKILL) == 0)
            reap(c, i, NULL, 0);
}

static rf_status drive(training *t, rf_error *err)
{
    if (training_is_over(t) &&
        !rf_highlights_await_scores(&t->archive.highlights,
                                    t->archive.criterion))
        return RF_OK;
    children c = {rf_calloc(t->w->options.settings.clients, sizeof *c.pids)};
    if (!c.pids)
        return rf_fail_nomem(err);
    t->context = &c;
    rf_status st = training_serve(t, start_clients, supervise, err);
    end_clients(&c, st == RF_OK ? LINGER_MS : 0);
    t->context = NULL;
    free(c.pids);
    return st;
}

static rf_status run_launch(workbench *w, rf_error *err)
{
    return training_conduct(w, drive, err);
}

const command launch_command = {
    "launch",
    LAUNCH,
    run_launch,
    "[RUN.yaml]",
    "run a server and several client processes on this machine",
    "It is a real federation over HTTP, with the data split as `simulate` "
    "splits it, and it gives the same tensors. The clients' logs are merged "
    "with the server's, and none of them outlives it.",
    {"--data " FASHION_MNIST " --clients 4 --rounds 5"},
};
