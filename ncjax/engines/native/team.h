/* A team of threads that share one piece of work, and meet in the course of it. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Team Team;

/* What the thread with this number, from 0 to team->size - 1, does of the work. */
typedef void Share(Team *team, int64_t number, const void *work);

struct Team {
    Share *share;
    const void *work;
    _Atomic int64_t size;     // 0 until all its threads have been made
    _Atomic int64_t joined;   // threads that have taken a number
    _Atomic int64_t arrived;  // threads at this meeting
    _Atomic int64_t meetings; // that are over
};

/* Waits for the rest of the team, if there is one. A step is too short to sleep in. */
static void meet(Team *team) {
    if (!team) {
        return;
    }
    int64_t meetings = team->meetings;
    if (++team->arrived == team->size) {
        team->arrived = 0;
        team->meetings++;
    }
    while (team->meetings == meetings) {
        sched_yield();
    }
}

static void *join_team(void *argument) {
    Team *team = argument;
    int64_t number = team->joined++;
    while (!team->size) {
        sched_yield();
    }
    team->share(team, number, team->work);
    return NULL;
}

/* Does the work on this many threads, counting the caller's. If one cannot be made, the others do its share.
   A thread inherits its maker's floating-point mode. */
static void work_as_team(int64_t threads, Share *share, const void *work) {
    Team team = {.share = share, .work = work};
    pthread_t others[threads];
    int64_t made = 0;
    while (made + 1 < threads && pthread_create(others + made, NULL, join_team, &team) == 0) {
        made++;
    }
    team.size = made + 1;
    join_team(&team);
    for (int64_t i = 0; i < made; i++) {
        pthread_join(others[i], NULL);
    }
}
