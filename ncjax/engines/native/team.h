/* One run's steps on several threads, with the same bits as on one.

   Each slice of a batch has a Pack of its own. First the threads share out the slices, and take each forward and
   back. Then they share out the weights: each sums its weights' gradient over the slices, in order, and moves them. */
#include <pthread.h>
#include <sched.h>

typedef struct {
    Pack *slices;
    const int32_t *order;
    int64_t rows, first_step;
    _Atomic int64_t size, joined, arrived, meetings;
} Team;

/* Waits for every thread. A step is too short to sleep in. */
static void meet(Team *team) {
    int64_t meetings = team->meetings;
    if (++team->arrived == team->size) team->arrived = 0, team->meetings++;
    while (team->meetings == meetings) sched_yield();
}

static void share_batch(Team *team, int64_t own, const int32_t *order, int64_t count, int64_t step) {
    Pack *p = team->slices;
    int64_t size = slice_rows(count), slices = (count + size - 1) / size, threads = team->size;
    for (int64_t s = own; s < slices; s += threads) take_slice(p + s, order + s * size, LEAST(size, count - s * size), count, step);
    meet(team);
    if (own == 0) EACH(s, slices) add_to_history(p + s);
    EACH(l, p->job->n_layers) {
        const Layer *layer = p->layers + l;
        int64_t first = (layer->inputs + 1) * own / threads, end = (layer->inputs + 1) * (own + 1) / threads;
        EACH(g, p->groups) EACH(s, slices)
            add_gradient(p + s, p[s].layers + l, g, first, end, LEAST(size, count - s * size), s > 0);
        optimise(p, step, layer->offset + first * layer->units, layer->offset + end * layer->units);
    }
    meet(team);
}

static void *work(void *argument) {
    Team *team = argument;
    int64_t own = team->joined++, size = team->slices->job->batch_size;
    while (!team->size) sched_yield();
    for (int64_t start = 0; start < team->rows; start += size)
        share_batch(team, own, team->order + start, LEAST(size, team->rows - start), team->first_step + start / size);
    return NULL;
}

/* A thread inherits its maker's floating-point mode. If one cannot be made, the others do its share. */
static void train_as_team(Pack *slices, int64_t rows, int64_t first_step) {
    Team team = {.slices = slices, .order = slices->order, .rows = rows, .first_step = first_step};
    pthread_t others[slices->job->threads];
    int64_t made = 0;
    while (made + 1 < slices->job->threads && !pthread_create(others + made, NULL, work, &team)) made++;
    team.size = made + 1;
    work(&team);
    EACH(i, made) pthread_join(others[i], NULL);
}
