/* One run's steps on several threads, with the same bits as on one.

   Each thread has a Pack of its own, and trains some of the groups. Members need only each other's outputs, so
   those are all that passes between the cores. */
#include <pthread.h>
#include <sched.h>

struct Team {
    Pack *packs;
    int64_t rows, first_step;
    _Atomic int64_t size, joined, arrived, meetings;
};

/* Waits for the rest of the pack's team, if it has one. A step is too short to sleep in. */
static void meet(const Pack *p) {
    struct Team *team = p->team;
    if (!team) return;
    int64_t meetings = team->meetings;
    if (++team->arrived == team->size) {
        team->arrived = 0;
        team->meetings++;
    }
    while (team->meetings == meetings) sched_yield();
}

static void train_batches(const Pack *p, const int32_t *order, int64_t rows, int64_t first_step);

static void *work(void *argument) {
    struct Team *team = argument;
    int64_t number = team->joined++;
    while (!team->size) sched_yield();
    Pack own = team->packs[number];
    own.first_group = own.groups * number / team->size, own.end_group = own.groups * (number + 1) / team->size;
    own.team = team;
    train_batches(&own, team->packs->order, team->rows, team->first_step);
    return NULL;
}

/* A thread inherits its maker's floating-point mode. If one cannot be made, the others do its share. */
static void train_as_team(Pack *packs, int64_t rows, int64_t first_step) {
    struct Team team = {.packs = packs, .rows = rows, .first_step = first_step};
    pthread_t others[packs->job->threads];
    int64_t made = 0;
    while (made + 1 < packs->job->threads && !pthread_create(others + made, NULL, work, &team)) made++;
    team.size = made + 1;
    work(&team);
    EACH(i, made) pthread_join(others[i], NULL);
}
