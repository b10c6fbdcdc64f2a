"""What every Python of the program does at start-up: next to nothing, until it first uses CUDA.

A process can have one CUPTI client, so the first session to claim it keeps it.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import folder, main_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .session import CaptureSession

_NSIGHT_VARIABLES = ("CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID", "NV_COMPUTE_PROFILER_PERFWORKS_DIR")
_DRIVER_POLL_S = 0.01


def start() -> None:
    path = os.environ.get(folder.VARIABLE)
    if path and os.path.isdir(path):
        process = ProfiledProcess(path)
        process.guarded(process.install)


def under_nsight(env: Any) -> bool:
    """Whether nsys, ncu or another injected tool already holds CUPTI."""
    return any(env.get(name) for name in _NSIGHT_VARIABLES)


class ProfiledProcess:
    def __init__(self, path: str) -> None:
        self._path = path
        self._claims: dict[str, object] = {}
        self._session: CaptureSession | None = None
        self._torch_has_cuda = False
        self._has_cupti = False
        self._yielded = False
        self._exiting = False

    def guarded(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            folder.mark(self._path, folder.FAILURE, folder.failure_note(error))

    def install(self) -> None:
        folder.mark(self._path, folder.PYTHON)
        if under_nsight(os.environ):
            folder.mark(self._path, folder.NSIGHT)
            return
        main_thread.install()
        atexit.register(self.guarded, self._at_exit)  # Registered first, so it runs after the program's own.
        os.register_at_fork(after_in_child=lambda: self.guarded(self._after_fork))
        if "torch" in sys.modules:
            self._on_torch(sys.modules["torch"])
        else:
            sys.meta_path.insert(0, _AfterImport("torch", lambda torch: self.guarded(self._on_torch, torch)))
        self._has_cupti = getattr(_find_spec("cupti", None), "origin", None) is not None
        self._watch_driver()

    def _on_torch(self, torch: Any) -> None:
        self._torch_has_cuda = bool(torch.version.cuda or getattr(torch.version, "hip", None))
        folder.mark(self._path, folder.CUDA_TORCH if self._torch_has_cuda else folder.CPU_TORCH)
        if self._torch_has_cuda:
            from .kineto import before_other_profilers

            before_other_profilers(torch, lambda profiler: self.guarded(self._on_profiler, profiler))
            # Starting any sooner would initialise the driver, which fixes CUDA_VISIBLE_DEVICES and breaks forks.
            torch.cuda._lazy_call(lambda: self.guarded(self._on_torch_cuda, torch))

    def _on_profiler(self, profiler: object) -> None:
        if self._session is None:
            self._yielded = True
        else:
            self._session.yield_to(profiler)

    def _on_torch_cuda(self, torch: Any) -> None:
        if self._claim():
            from .torch_session import TorchSession

            self._begin(TorchSession(self._path, torch))
        elif self._session:
            self._session.record.note(
                "Another library used the GPU before PyTorch did, so cupti-python traced both and there are no "
                "operator shapes. To get them, call torch.cuda.init() first."
            )

    def _watch_driver(self) -> None:
        if self._has_cupti:
            import threading  # noqa: F401 (it takes the thread that first imports it for the main one)

            from .driver import LoadedDriver

            main_thread.start_beside(lambda: self.guarded(self._await_cuda, LoadedDriver.loaded))

    def _await_cuda(self, loaded_driver: Callable[[], Any]) -> None:
        """Other libraries announce nothing, so wait until the program itself has initialised the driver."""
        driver = None
        while not (self._claims or self._exiting):
            driver = driver or loaded_driver()
            if driver and "torch" not in sys.modules and "numpy" in sys.modules:
                __import__("cupti.cupti")  # Ahead of need: it takes about as long as creating a context.
            if driver and driver.initialised() and self._not_for_torch(driver) and self._claim():
                from .cupti_session import CuptiSession

                self._begin(CuptiSession(self._path, driver))
            time.sleep(_DRIVER_POLL_S if driver else 5 * _DRIVER_POLL_S)

    def _not_for_torch(self, driver: Any) -> bool:
        """``torch.cuda.is_available()`` initialises the driver too. PyTorch claims before it makes a context."""
        torch = sys.modules.get("torch")
        importing = getattr(getattr(torch, "__spec__", None), "_initializing", False)
        return not (importing or self._torch_has_cuda) or bool(driver.devices_in_use())

    def _claim(self) -> bool:
        token = object()
        return self._claims.setdefault("cupti", token) is token

    def _begin(self, session: CaptureSession) -> None:
        self._session = session
        if self._yielded:
            session.yield_to(None)
        elif not self._exiting:
            session.begin()

    def _at_exit(self) -> None:
        self._exiting = True
        if self._session:
            self._session.finish()

    def _after_fork(self) -> None:
        main_thread.after_fork()
        session, self._session = self._session, None
        if session:
            session.abandon_in_child()
        if not self._claims:
            self._watch_driver()


def _find_spec(name: str, path: Any) -> Any:
    finders = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
    specs = (finder.find_spec(name, path, None) for finder in finders if hasattr(finder, "find_spec"))
    return next((spec for spec in specs if spec is not None), None)


class _AfterImport:
    """Calls back once a module has really been imported. Libraries that only look for it do not use this up."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name, self._callback = name, callback
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._searching:
            return None
        self._searching = True  # Another hook of this kind would ask us in turn.
        try:
            spec = _find_spec(name, path)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._imported)
        return spec

    def _imported(self, module: Any) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._callback(module)


class _Loader:
    def __init__(self, loader: Any, callback: Callable[[Any], None]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)
