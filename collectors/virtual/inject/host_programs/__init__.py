"""The host code of a CUDA extension, built against stand-ins for PyTorch and CUDA, and run to see what it launches.

`sources` gathers what ``load`` or ``load_inline`` was given, `stubs` turns each kernel into a function that reports its
arguments, and `toolchain` builds the result against ``include/``. The program runs as a child process, so that its
crash is not the script's. Whatever it wants of PyTorch or CUDA it asks over a pipe (`process`), and the virtual GPU
answers (`aten`, `cuda_runtime`, `blas`). `blame` tells a fault of the source from a gap in the stand-ins.
"""
