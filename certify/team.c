#include "certify/team.h"

#include "core/clock.h"

size_t rf_team_owner(const rf_team *team, size_t turn, size_t block)
{
    return team->split == RF_SPLIT_TP ? team->ranks->rank
                                      : (turn + block) % team->ranks->size;
}

typedef struct {
    const rf_team *team;
    const rf_blocks *blocks;
} shift;

static rf_status work_if_own(void *context, size_t block, size_t worker,
                             rf_error *err)
{
    const shift *s = context;
    return rf_team_owner(s->team, s->blocks->turn, block) ==
                   s->team->ranks->rank
               ? s->blocks->work(s->blocks->context, block, worker, err)
               : RF_OK;
}

rf_status rf_team_run(const rf_team *team, const rf_blocks *blocks,
                      rf_error *err)
{
    RF_TRY(rf_pool_run(team->pool, blocks->count, work_if_own,
                       &(shift){team, blocks}, err));
    if (team->linger)
        RF_TRY(team->linger(team->context, err));
    for (size_t i = 0; team->split != RF_SPLIT_TP && i < blocks->count; i++)
        RF_TRY(team->ranks->broadcast(
            team->ranks, (char *)blocks->results + i * blocks->bytes,
            blocks->bytes, rf_team_owner(team, blocks->turn, i), err));
    return RF_OK;
}

rf_status rf_team_is_late(bool *out, const rf_team *team, double deadline_s,
                          rf_error *err)
{
    double late =
        rf_clock_seconds() >= deadline_s || (team->cancel && *team->cancel);
    RF_TRY(rf_ranks_maximum(team->ranks, &late, 1, err));
    *out = late > 0;
    return RF_OK;
}
