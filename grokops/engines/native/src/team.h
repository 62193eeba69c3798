// A team of threads that share out numbered tasks. A thread without work sleeps rather than spins,
// so that a run's CPU time counts only its work, and a busy machine loses nothing.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "simd.h"

class Team {
    typedef std::unique_lock<std::mutex> Lock;

    std::vector<std::thread> helpers;  // the caller is member 0, and these are the others
    std::mutex mutex;                  // guards all that follows
    std::condition_variable offered, advanced;
    std::function<void(int, int)> task;
    int count = 0, taken = 0, done = 0, turn = 0;
    bool closing = false;

    void work(int member, Lock& lock) {
        [[maybe_unused]] FlushDenormals flush;
        while (taken < count) {
            const int index = taken++;
            lock.unlock();
            task(member, index);
            lock.lock();
            if (++done == count) advanced.notify_all();
        }
    }

    void help(int member) {
        for (Lock lock(mutex); !closing;) {
            work(member, lock);
            offered.wait(lock, [&] { return closing || taken < count; });
        }
    }

public:
    ~Team() {
        Lock lock(mutex);
        closing = true;
        lock.unlock();
        offered.notify_all();
        for (std::thread& helper : helpers) helper.join();
    }

    int size() const { return int(helpers.size()) + 1; }
    void add_member() { helpers.emplace_back(&Team::help, this, size()); }

    // Calls job(member, index) for each index below `tasks`, and returns when all have ended. The
    // tasks begin in the order of their indices, and must not throw.
    template <class Job>
    void run(int tasks, Job job) {
        Lock lock(mutex);
        task = std::ref(job), count = tasks, taken = done = turn = 0;
        if (tasks > 1) offered.notify_all();
        work(0, lock);
        advanced.wait(lock, [&] { return done == count; });
    }

    // Calls `action` once every task with a lower index has had its turn. If one task of a `run`
    // calls this, all must. Sums that are made this way round alike for any number of threads.
    template <class Action>
    void in_turn(int index, Action action) {
        Lock lock(mutex);
        advanced.wait(lock, [&] { return turn == index; });
        lock.unlock();
        action();
        lock.lock();
        turn++;
        advanced.notify_all();
    }
};
