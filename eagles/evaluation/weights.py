"""Finding VGG-16's weights."""

import logging
from pathlib import Path

from eagles.errors import EaglesError

log = logging.getLogger(__name__)

REPOSITORY, FILE = "timm/vgg16.tv_in1k", "model.safetensors"


def find_vgg(place: Path | None = None) -> Path:
    """In a folder or file of the user's, or else from the Hugging Face hub, which is asked only once."""
    advice = f"pass --vgg with a folder that holds {FILE} from {REPOSITORY}"
    if place is not None:
        file = place / FILE if place.is_dir() else place
        if not file.is_file():
            raise EaglesError(f"there is no {file}; {advice}")
        return file

    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if isinstance(kept := try_to_load_from_cache(REPOSITORY, FILE), str):
        return Path(kept)
    try:
        get_hf_file_metadata(hf_hub_url(REPOSITORY, FILE))  # offline this fails at once; a download retries
        log.info(f"Fetching VGG-16 for LPIPS from {REPOSITORY} (553 MB, once); --no-lpips skips this")
        return Path(hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # its HTTP client's errors share no base class, and change between releases
        cause = type(error).__name__
        raise EaglesError(f"the Hugging Face hub did not send VGG-16 ({cause}); {advice}") from error
