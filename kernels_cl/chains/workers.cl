// A chain's work-items are the workers of a thread pool. They number the items of all calls in one
// row, so their counters only rise. Each counter has 32 ints to itself: the first counts finished
// items, the second the workers that have left, and the others each hold the next item of a share.

// Returns one of the call's `count` items, which start at `first`, or -1 if none is left. A worker
// begins with its own share, which tends to be the rows that it has just written. `turn` then takes
// it round the other workers' shares.
static int claim_item(
    __global uint *counters, int worker, int workers, int *turn, uint first, int count)
{
    for (; *turn < workers; ++*turn) {
        const long share = (uint)(worker + *turn) % (uint)workers;
        const uint start = first + count * share / workers;
        const uint end = first + count * (share + 1) / workers;
        __global uint *next = counters + 32 * (2 + share);
        uint seen = __atomic_load_n(next, __ATOMIC_RELAXED);
        uint item;
        while ((item = max(seen, start)) < end) {
            const bool is_claimed = __atomic_compare_exchange_n(
                next, &seen, item + 1, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
            if (is_claimed) return item - first;
        }
    }
    return -1;
}

// sched_yield, for when the worker that we wait for needs this core. A kernel has no C library.
static void yield_core(void) {
#if defined(__linux__) && defined(__x86_64__)
    __asm__ volatile("mov $24, %%eax; syscall" : : : "rax", "rcx", "r11", "memory");
#elif defined(__linux__) && defined(__aarch64__)
    __asm__ volatile("mov x8, #124\n svc #0" : : : "x0", "x8", "memory");
#endif
}

// Publishes a worker's `finished` items, and waits for all before `end`. Running workers hold
// those, so this ends however the driver schedules its work-groups.
static void finish_call(__global uint *counters, int finished, uint end) {
    if (finished) __atomic_fetch_add(counters, finished, __ATOMIC_RELEASE);
    for (uint spins = 1; __atomic_load_n(counters, __ATOMIC_ACQUIRE) < end; ++spins) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        if (spins % 512 == 0) yield_core();
    }
}

// The last worker to leave clears the counters for the next launch.
static void leave_chain(__global uint *counters, int workers) {
    if (__atomic_add_fetch(counters + 32, 1, __ATOMIC_ACQ_REL) < workers) return;
    for (int counter = 0; counter < 2 + workers; ++counter) counters[32 * counter] = 0;
}

// Returns the size that a word of the table stands for. A negative one names a launch's argument.
static int call_size(int word, const int *sizes) {
    return word < 0 ? sizes[~word] : word;
}
