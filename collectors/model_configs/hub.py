"""A model's small files, from the Hugging Face cache or the hub. ``huggingface_hub`` applies the HF_ variables."""

import tempfile
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled, RepositoryNotFoundError

from perfscope.core.errors import InputError, PerfscopeError, UnavailableError

WAY_ROUND = "or give the path of its config.json."


def cached_file(model: str, name: str) -> Path | None:
    """Where the user's cache has the file, if it does."""
    try:
        found = try_to_load_from_cache(model, name)
    except (OSError, ValueError):
        return None
    return Path(found) if isinstance(found, str) else None


def download_file(model: str, name: str, max_bytes: int) -> bytes | None:
    """The file's content; ``None`` if the hub has no such file.

    The user's cache is left as it is: it may be read-only, and a config in it would be taken as current for ever.
    """
    try:
        # Asking first keeps the limit, and fails at once where a download would retry for over 20 s.
        size_bytes = get_hf_file_metadata(hf_hub_url(model, name)).size
        if size_bytes is not None and size_bytes > max_bytes:
            raise InputError(f"{model}/{name} is over {max_bytes >> 20} MB. Check the name, {WAY_ROUND}")
        with tempfile.TemporaryDirectory(prefix="perfscope-") as scratch:
            return Path(hf_hub_download(model, name, cache_dir=scratch)).read_bytes()
    except PerfscopeError:
        raise
    except Exception as error:  # The library passes on its HTTP client's errors, and its versions differ in client.
        if _status(error) == 404:
            return None
        raise _explained(error, model) from error


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _explained(error: Exception, model: str) -> PerfscopeError:
    """The library's own message is not passed on, since one about a bad header would show the token."""
    hub, status = constants.ENDPOINT.rpartition("@")[2], _status(error)
    if isinstance(error, HFValidationError):
        return InputError(f"{model} is not a file, a folder or a hub id. Check the name, {WAY_ROUND}")
    if isinstance(error, OfflineModeIsEnabled):
        return UnavailableError(
            f"{model} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Unset it, {WAY_ROUND}"
        )
    if isinstance(error, RepositoryNotFoundError) or status in (401, 403):
        return InputError(
            f"{model} is gated, private or misspelt on {hub}. Set HF_TOKEN to a token with access, {WAY_ROUND}"
        )
    if status:
        return UnavailableError(f"{hub} answered with status {status} for {model}. Try again later, {WAY_ROUND}")
    return UnavailableError(
        f"Cannot get {model} from {hub} ({type(error).__name__}). "
        f"Check the connection, HF_ENDPOINT and HF_TOKEN, {WAY_ROUND}"
    )
