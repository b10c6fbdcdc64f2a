"""Experiment trackers and hub uploads are off: they would publish placeholders as results.

`collectors.virtual.launch` sets the trackers' variables. This deals with scripts whose arguments override those.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from ..imports import after_import

_HUB_WRITES = ("create_", "upload_", "preupload_", "delete_", "update_", "move_", "merge_", "super_squash_", "sync_")
# For each module: the functions that start a run, and the arguments that keep it off the network.
_TRACKERS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "wandb": (("init",), {"mode": "disabled"}),
    "swanlab": (("init",), {"mode": "disabled"}),
    "neptune": (("init_run",), {"mode": "debug"}),
    "comet_ml": (("start",), {"online": False}),
    "trackio": (("init",), {"space_id": None}),
}


def switch_off() -> None:
    for name, (functions, forced) in _TRACKERS.items():
        after_import(name, functools.partial(_force_arguments, functions, forced))
    after_import("mlflow", _keep_mlflow_local)
    after_import("huggingface_hub.hf_api", _skip_hub_writes)


def _force_arguments(functions: tuple[str, ...], forced: dict[str, Any], module: Any) -> None:
    for name in functions:
        if hasattr(module, name):
            setattr(module, name, _with_arguments(getattr(module, name), forced))


def _with_arguments(function: Any, forced: dict[str, Any]) -> Any:
    return functools.wraps(function)(lambda *args, **options: function(*args, **{**options, **forced}))


def _keep_mlflow_local(module: Any) -> None:
    local = os.environ.get("MLFLOW_TRACKING_URI")
    for name in ("set_tracking_uri", "set_registry_uri"):
        if hasattr(module, name):
            setattr(module, name, functools.partial(lambda choose, uri: choose(local), getattr(module, name)))


def _skip_hub_writes(module: Any) -> None:
    """The module's functions are methods of one client, bound before this runs."""
    for name in [name for name in vars(module.HfApi) if name.startswith(_HUB_WRITES)]:
        setattr(module.HfApi, name, _skipped(module, name))
        if hasattr(module, name):
            setattr(module, name, getattr(module.api, name))


def _skipped(module: Any, name: str) -> Any:
    @functools.wraps(getattr(module.HfApi, name))
    def skip(client: Any, *args: Any, **options: Any) -> Any:
        from concurrent.futures import Future

        from ..journal import journal

        journal.note("caution", "Uploads to the Hugging Face Hub were skipped, since they would hold placeholders.")
        answer = None
        if name == "create_repo":
            repository = options.get("repo_id") or args[0]
            owned = repository if "/" in repository else f"virtual/{repository}"
            answer = module.RepoUrl(f"{client.endpoint}/{owned}", endpoint=client.endpoint)
        elif name in ("create_commit", "upload_file", "upload_folder"):
            url = f"{module.api.endpoint}/virtual/skipped/commit/0"
            answer = module.CommitInfo(commit_url=url, commit_message="", commit_description="", oid="0")
        if not options.get("run_as_future"):
            return answer
        future: Future[Any] = Future()
        future.set_result(answer)
        return future

    return skip
