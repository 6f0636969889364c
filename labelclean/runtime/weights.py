"""Finding pretrained weights: the hub's own cache first, the network only when they are absent."""

import hashlib
from pathlib import Path

from labelclean.errors import InputError, WeightsUnavailableError
from labelclean.runtime.observer import Observer

_WEIGHTS_FILE = "model.safetensors"


def hub_weights(repository: str, revision: str | None, observer: Observer) -> Path:
    """Return the repository's weights file, downloading it the first time."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, _WEIGHTS_FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Without a network this fails at once, where the download would retry for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _WEIGHTS_FILE, revision=revision))
        observer.info(f"Downloading {repository}, once.")
        return Path(hub.hf_hub_download(repository, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # the hub passes on its HTTP client's errors, which share no base
        raise WeightsUnavailableError(
            f"The weights of {repository} are not on this machine, and could not be downloaded "
            f"({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{_WEIGHTS_FILE} "
            f"elsewhere, copy it here, and pass --weights {_WEIGHTS_FILE}"
        ) from error


def local_weights(path: Path) -> tuple[Path, str]:
    """Return the weights file that a path names, and its SHA-256."""
    file = path / _WEIGHTS_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{file}: no such file. Name a .safetensors file of backbone weights.")
    if file.suffix != ".safetensors":
        raise InputError(
            f"{file}: only .safetensors weights are read, because loading a pickle can run code. "
            "Save the state dict with safetensors.torch.save_file."
        )
    with file.open("rb") as stream:
        return file, hashlib.file_digest(stream, "sha256").hexdigest()
