"""What a kernel does, from its source and launch shape, with no GPU.

`workers` sends each `job` to a child process, where `analysis` compiles it (`nvrtc` for CUDA C++, `jitlink` for PTX),
finds its `occupancy`, and has `ptx` emulate it for its `counts`. Source is untrusted: `includes` decides what it may
include, and `confinement` keeps the compiler from opening anything else.
"""
