/* The spool's uploads. spool_round.c has the file of the round itself. */
#include "server/spool.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/memory.h"
#include "transport/protocol.h"

rf_status rf_spool_open(rf_spool *spool, const char *run_folder,
                        const rf_model *model, rf_wire wire, rf_error *err)
{
    *spool = (rf_spool){.model = model, .wire = wire};
    RF_TRY(rf_path_join(&spool->folder, run_folder, RF_SPOOL_FOLDER, err));
    RF_TRY(rf_folder_create(spool->folder.text, err));
    /* An update can give its device's data away. Some file systems have no
     * modes, and a run may still use them. */
    (void)chmod(spool->folder.text, 0700);
    /* A server that was killed may have renamed an update and not synced that.
     */
    return rf_folder_sync(spool->folder.text, err);
}

/* Nothing here is synced: whatever outlives a crash is for a round that is
 * over, or has an id that no task will have again. */
void rf_spool_empty(rf_spool *spool)
{
    rf_plan_destroy(spool->plan);
    spool->plan = NULL;
    rf_folder_empty(spool->folder.text);
}

static rf_status path_of(rf_path *out, const rf_spool *spool, size_t seat,
                         rf_spool_kind kind, rf_error *err)
{
    return rf_path_format(out, err, "%s/%s%s", spool->folder.text,
                          rf_task_label_of(spool->first_id + seat).text,
                          kind == RF_SPOOL_UPDATE ? "" : ".part");
}

rf_status rf_spool_file_open(rf_spool_file *out, const rf_spool *spool,
                             size_t seat, rf_spool_kind kind, rf_error *err)
{
    rf_path path;
    RF_TRY(path_of(&path, spool, seat, kind, err));
    if (kind == RF_SPOOL_NEW_PART)
        unlink(path.text);
    int fd = open(
        path.text,
        O_RDWR | O_CLOEXEC | (kind == RF_SPOOL_NEW_PART ? O_CREAT : 0), 0600);
    if (fd < 0) {
        (void)rf_fail_errno(err, "open", path.text);
        return RF_EIO; /* RF_EINVAL would blame the device */
    }
    char *name = rf_strdup(path.text);
    if (!name) {
        close(fd);
        return rf_fail_nomem(err);
    }
    *out = (rf_spool_file){
        {fd, (uint64_t)lseek(fd, 0, SEEK_END), spool->first_id + seat, name},
        name};
    return RF_OK;
}

void rf_spool_file_close(rf_spool_file *file)
{
    close(file->framed.fd);
    free(file->path);
}

void rf_spool_discard(const rf_spool *spool, size_t seat)
{
    rf_path path;
    rf_error ignored;
    if (path_of(&path, spool, seat, RF_SPOOL_PART, &ignored) == RF_OK)
        unlink(path.text);
    if (path_of(&path, spool, seat, RF_SPOOL_UPDATE, &ignored) == RF_OK)
        unlink(path.text);
}

static rf_status promote(const rf_spool_file *part, const rf_spool *spool,
                         size_t seat, rf_error *err)
{
    rf_path path;
    RF_TRY(path_of(&path, spool, seat, RF_SPOOL_UPDATE, err));
    int fd = part->framed.fd;
    if (ftruncate(fd, (off_t)part->framed.size) != 0 || fsync(fd) != 0 ||
        rename(part->path, path.text) != 0)
        return rf_fail_errno(err, "write", path.text);
    return rf_folder_sync(spool->folder.text, err);
}

rf_status rf_spool_accept(rf_report *out, const rf_spool *spool, size_t seat,
                          uint64_t size, rf_error *err)
{
    rf_spool_file part;
    RF_TRY(rf_spool_file_open(&part, spool, seat, RF_SPOOL_PART, err));
    part.framed.size = size;
    rf_cargo sent = rf_spool_cargo(spool, seat);
    rf_status st = rf_update_check(out, &part.framed, &sent, err);
    if (st == RF_OK && promote(&part, spool, seat, err) != RF_OK)
        st = RF_EIO;
    if (st != RF_OK) /* after a failed sync, what the disk holds is unknown */
        rf_spool_discard(spool, seat);
    rf_spool_file_close(&part);
    return st;
}

/* Its last frame is never counted, so that a device has one left to send. */
static uint64_t sound_prefix(rf_framed part)
{
    uint64_t frames = part.size ? (part.size - 1) / RF_FRAME_SIZE : 0,
             sound = 0;
    part.size = frames * RF_FRAME_SIZE;
    rf_error ignored;
    while (sound < frames &&
           rf_framed_read(&(char){0}, &part, sound * RF_FRAME_CONTENT, 1,
                          &ignored) == RF_OK)
        sound++;
    return sound * RF_FRAME_SIZE;
}

rf_status rf_spool_inspect(rf_spooled *out, const rf_spool *spool, size_t seat,
                           rf_error *err)
{
    *out = (rf_spooled){0};
    rf_path update, part;
    RF_TRY(path_of(&update, spool, seat, RF_SPOOL_UPDATE, err));
    RF_TRY(path_of(&part, spool, seat, RF_SPOOL_PART, err));
    bool whole = rf_path_exists(update.text);
    if (!whole && !rf_path_exists(part.text))
        return RF_OK;

    rf_spool_file file;
    RF_TRY(rf_spool_file_open(&file, spool, seat,
                              whole ? RF_SPOOL_UPDATE : RF_SPOOL_PART, err));
    rf_cargo sent = rf_spool_cargo(spool, seat);
    rf_status st =
        whole ? rf_update_check(&out->report, &file.framed, &sent, err) : RF_OK;
    if (st == RF_OK) {
        out->whole = whole;
        out->size = whole ? file.framed.size : sound_prefix(file.framed);
    }
    rf_spool_file_close(&file);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", update.text);
}

static rf_status read_update(const void **values, void *scratch, void *context,
                             size_t seat, size_t layer, rf_span span,
                             rf_error *err)
{
    rf_spool_file file;
    RF_TRY(rf_spool_file_open(&file, context, seat, RF_SPOOL_UPDATE, err));
    rf_cargo sent = rf_spool_cargo(context, seat);
    rf_status st =
        rf_update_read(scratch, &file.framed, &sent, layer, span, err);
    if (st != RF_OK)
        st = rf_fail_in(err, RF_EIO, "%s", file.path);
    rf_spool_file_close(&file);
    *values = scratch;
    return st;
}

rf_updates rf_spool_updates(rf_spool *spool)
{
    return (rf_updates){read_update, spool};
}
