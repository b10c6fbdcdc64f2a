"""``launch_grids.py GRID...`` launches one empty kernel once for each grid size, through the CUDA driver."""

import sys
from ctypes import c_void_p

from perfscope.collectors.live.driver import Driver
from perfscope.collectors.ncu.probe_kernel import PTX

if __name__ == "__main__":
    driver = Driver()
    kernel = driver.get(c_void_p, "cuModuleGetFunction", driver.load(PTX), b"perfscope_probe")
    for grid in sys.argv[1:]:
        driver.call("cuLaunchKernel", kernel, int(grid), 1, 1, 32, 1, 1, 0, None, None, None)
    driver.call("cuCtxSynchronize")
