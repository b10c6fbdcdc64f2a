"""Time and power of a kernel, from the counts of what it executes.

`launches` has `collectors.source` compile and emulate each launch. `machine` gives a GPU's rates and latencies,
`traffic` what the caches leave for L2 and DRAM, and `timing` the time, with the few fitted `constants`. `forecast` adds
power, throttling and the interval from `margin`. `counters` words the result as a profiler would, and `recorded` does
all this for the kernels of a virtual run.
"""
