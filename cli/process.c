#include "cli/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/console.h"
#include "core/file.h"

static atomic_bool interrupted;
static atomic_int stop_signal; /* 0 until one comes */
static rf_client *_Atomic interrupted_client;

static void interrupt(int number)
{
    stop_signal = number;
    interrupted = true;
    rf_client *client = interrupted_client;
    if (client)
        rf_client_cancel(client);
}

const atomic_bool *catch_interruptions(rf_client *client)
{
    interrupted_client = client;
    if (client && interrupted)
        rf_client_cancel(client);
    struct sigaction action = {.sa_handler = interrupt,
                               .sa_flags = (int)(SA_RESETHAND | SA_RESTART)},
                     hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    /* A terminal that closes may send two, and nohup has it ignored. */
    action.sa_flags = SA_RESTART;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    return &interrupted;
}

rf_status process_accept_stop(rf_status st, const rf_error *err)
{
    if (!stop_signal || (st != RF_OK && st != RF_ECANCELLED))
        return st;
    const char *name = stop_signal == SIGINT    ? "SIGINT"
                       : stop_signal == SIGTERM ? "SIGTERM"
                                                : "SIGHUP";
    if (st == RF_OK)
        console_note("stopped by %s", name);
    else
        console_note("stopped by %s: %s", name, err->message);
    return RF_OK;
}

atomic_bool *process_alarm(void)
{
    return &interrupted;
}

void process_begin(void)
{
    signal(SIGXFSZ, SIG_IGN); /* a size limit then fails like a full disk */
    console_open();
}

void process_become_child(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    if (getppid() != parent)
        _exit(1);
}

rf_status process_flush(rf_status st, rf_error *err)
{
    if (st == RF_OK && (fflush(stdout) != 0 || ferror(stdout)))
        return rf_fail_errno(err, "write", "the standard output");
    return st;
}
