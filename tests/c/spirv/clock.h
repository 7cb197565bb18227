/* The cycle counter that builtins.cl gives the kernels. It advances each time that it is read. */
#pragma once

/* A built-in has no argument that could say where the counter is. */
#define CLOCK_ADDRESS 0x200000000000UL

enum { CYCLES_A_READ = 2800, CYCLES_A_MILLISECOND = 2800000 };

struct cycle_counter {
    unsigned long cycles;
    unsigned long origin; /* the host changes this to make the counter jump */
};
