"""What Nsight Compute's own messages mean, each as one line with its fix."""

import re

from perfscope.collectors.nsight import INSTALL_COMMAND

NOT_INSTALLED = f"Nsight Compute (ncu) is not installed. Install it with: {INSTALL_COMMAND}"
NO_PERMISSION = (
    "ncu has no permission to read GPU counters (ERR_NVGPUCTRPERM). Run as root (in Docker, add --cap-add SYS_ADMIN), "
    "or have the host load its driver with NVreg_RestrictProfilingToAdminUsers=0."
)

# In order: a cause comes before the errors that follow from it.
_KNOWN = {
    r"ERR_NVGPUCTRPERM": NO_PERMISSION,
    r"driver resource was unavailable|ResourceUnavailable": (
        "The GPU's counters are busy, usually with DCGM or another profiler. Run `dcgmi profile --pause`, or stop the "
        "other profiler, and try again."
    ),
    r"LibraryNotLoaded": (
        "ncu cannot load the driver's profiling library (LibraryNotLoaded). Install the Nsight Compute of the CUDA "
        "version that nvidia-smi shows and set PERFSCOPE_NCU to it. Sandboxes such as gVisor may offer no counters."
    ),
    r"driver is not compatible|incompatible driver|driver version|InsufficientDriver": (
        "This ncu does not match the NVIDIA driver. Update the driver, or install the Nsight Compute of the CUDA "
        "version that nvidia-smi shows and set PERFSCOPE_NCU to it."
    ),
    r"failed to connect to the CUDA driver|driver could not be loaded|failed to load the driver|cannot use CUDA": (
        "ncu found no working NVIDIA driver or GPU. Check that nvidia-smi works here (in Docker, add --gpus all)."
    ),
    r"not supported on (this )?device|unsupported (GPU|chip|device)|ERR_NVGPU\b": (
        "This ncu cannot profile this GPU. Install a Nsight Compute that lists the chip in `ncu --list-chips` and set "
        "PERFSCOPE_NCU to it; a virtual GPU also needs profiling enabled by its host."
    ),
    r"lock file": "ncu cannot use its lock file, which another user may own. Set TMPDIR to a folder of your own.",
}
_ERROR = re.compile(r"^==ERROR== *(.*\S)", re.MULTILINE)
_PROGRAM_STATUS = re.compile(r"The application returned an error code \((\d+)\)")
_PATH = re.compile(r"(?<![\w:/])(?:[A-Z]:\\|/)[^\s'\")]+")


def known_problem(log: str) -> str | None:
    """The problem and its fix, if the log shows one of the usual reasons for which ncu cannot work."""
    ours = "\n".join(line for line in log.splitlines() if re.search("==(ERROR|WARNING)==", line))
    return next((problem for sign, problem in _KNOWN.items() if re.search(sign, ours, re.IGNORECASE)), None)


def problem_in(log: str) -> str | None:
    """As `known_problem`, or else ncu's first error."""
    said = first_error(log)
    return known_problem(log) or (said and f'ncu failed: "{said}". Run the program under plain ncu to see more.')


def first_error(log: str) -> str | None:
    """ncu's first error, less any paths. The program's own failure is not an error of ncu."""
    errors = [error for error in _ERROR.findall(log) if not _PROGRAM_STATUS.match(error) and not error.endswith(":")]
    telling = [error for error in errors if not error.startswith("Failed to load report")] or errors
    return _PATH.sub("...", telling[0])[:200].rstrip(".") if telling else None


def program_status(log: str) -> int | None:
    """The failed program's exit status, as ncu logged it. For a program that a signal ended, the signal's number."""
    found = _PROGRAM_STATUS.search(log)
    return int(found[1]) if found else None
