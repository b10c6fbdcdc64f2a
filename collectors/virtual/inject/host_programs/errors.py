"""The ways in which an extension's launches can stay unknown."""


class ExtensionCompileError(RuntimeError):
    """It would not build for a real GPU either."""


class NotFollowed(Exception):
    """Its host code cannot be built or run here, though it may work with a real GPU."""


class TouchedGpuMemory(NotFollowed):
    """Its host code went through a pointer to GPU memory, which ends the process with a real GPU too."""
