/* A team of threads that share one piece of work, and meet in the course of it.

   When other work takes a thread's core, the whole team waits for it, and is slower than one thread would be. So a team
   times those *stalls*, gives up if they cost what it gains, and no other forms for a while. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "vectors.h"

// Times are in microseconds.
enum {
    LEAST_PATIENCE = 50, // a shorter wait is never a stall
    LEAST_CREDIT = 5000, // about a turn of another process, which a new thread may have to wait for
    MOST_CREDIT = 30000,
    REST_PER_STALL = 16, // so teams that give up cost about a sixteenth of the time
};

typedef struct Team Team;

/* What the thread with this number, from 0 to team->size - 1, does of the work. */
typedef void Share(Team *team, int64_t number, void *work);

struct Team {
    Share *share;
    void *work;
    _Atomic int64_t size;     // 0 until all its threads have been made
    _Atomic int64_t joined;   // threads that have taken a number
    _Atomic int64_t arrived;  // threads at this meeting
    _Atomic int64_t meetings; // that are over
    int64_t formed;           // when
    int64_t last_met;         // likewise
    int64_t stalled;          // for how long in all
    int gives_up;             // changes only in a meeting, so all threads stop at the same point
};

static _Atomic int64_t rest_ends; // no team forms before this time
static _Atomic int64_t credit;    // what recent teams have gained, so that a rare stall does not end the next

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int is_time_for_a_team(void) {
    return now() >= rest_ends;
}

/* The time that the team has saved. One thread would take nearly `size` times as long as the team has worked. */
static int64_t gain(const Team *team) {
    int64_t elapsed = team->last_met - team->formed;
    return 0.8 * team->size * (elapsed - team->stalled) - elapsed;
}

static int is_behind(const Team *team) {
    return LEAST_CREDIT + credit + gain(team) < 0;
}

/* Waits for the rest of the team, if there is one. A step is too short to sleep in, so a thread keeps its core for as
   long as the others can still be working: no share is more than twice another. A longer wait is a stall. */
static void meet(Team *team) {
    if (!team) {
        return;
    }
    int64_t meetings = team->meetings;
    int64_t arrival = now();
    int64_t patience = 2 * (arrival - team->last_met) + LEAST_PATIENCE;
    int64_t place = ++team->arrived;
    if (place == team->size) {
        team->last_met = arrival;
        team->gives_up = is_behind(team);
        team->arrived = 0;
        team->meetings++;
    }
    while (team->meetings == meetings) {
        if (now() - arrival > patience) {
            sched_yield();
        }
    }
    int64_t waited = now() - arrival;
    if (place == 1 && waited > patience) {
        team->stalled += waited;
    }
}

static void *join_team(void *argument) {
    Team *team = argument;
    int64_t number = team->joined++;
    flush_subnormals(); // not every system's threads inherit their maker's mode
    while (!team->size) {
        sched_yield();
    }
    team->share(team, number, team->work);
    meet(team);
    return NULL;
}

/* Bars a thread from the caller's core. On an idle machine Linux may start it there, and move it too late. */
static void keep_off_this_core(pthread_t thread) {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) {
        CPU_CLR(sched_getcpu(), &cores);
        pthread_setaffinity_np(thread, sizeof cores, &cores); // which refuses an empty set
    }
#else
    (void)thread;
#endif
}

/* Does the work on this many threads, counting the caller's. If one cannot be made, the others do its share. */
static void work_as_team(int64_t threads, Share *share, void *work) {
    int64_t formed = now();
    Team team = {.share = share, .work = work, .formed = formed, .last_met = formed};
    pthread_t others[threads];
    int64_t made = 0;
    while (made + 1 < threads && pthread_create(others + made, NULL, join_team, &team) == 0) {
        keep_off_this_core(others[made]);
        made++;
    }
    team.size = made + 1;
    join_team(&team);
    for (int64_t i = 0; i < made; i++) {
        pthread_join(others[i], NULL);
    }
    if (is_behind(&team)) {
        rest_ends = now() + REST_PER_STALL * team.stalled;
    }
    int64_t left = credit + gain(&team);
    credit = left < 0 ? 0 : LEAST(left, MOST_CREDIT);
}
