"""The Hugging Face Hub, which is reached only when a user names a repository."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evorl.spec.errors import EvorlError, first_line

LEROBOT_TAG = "v3.0"  # LeRobot loads a dataset from the revision with its format's name


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII))


def require_hub(repo_id: str) -> Any:
    if not is_hub_id(repo_id):
        raise EvorlError(f"{repo_id!r} is not a Hub id such as OWNER/NAME.")
    try:
        import huggingface_hub
    except ImportError as error:
        raise EvorlError("The Hub needs evorl's `hub` extra.") from error
    return huggingface_hub


def is_meant(name: str) -> bool:
    """A mistyped path under a folder that exists is not a reason to go online."""
    return is_hub_id(name) and not Path(name).parent.is_dir()


def download(repo_id: str, kind: str, **patterns: list[str] | None) -> Path:
    """Into the Hub's own cache, where a second try goes on from. `kind` is dataset or model."""
    hub = require_hub(repo_id)
    with _explaining(f"There is no folder {repo_id}, and the Hub did not give that {kind}"):
        return Path(hub.snapshot_download(repo_id, repo_type=kind, **patterns))


def push(folder: Path, repo_id: str, *, is_public: bool) -> None:
    """Only to a new or empty repository: old files would mix with these."""
    api = require_hub(repo_id).HfApi()
    with _explaining(f"{folder} is written, but the push to {repo_id} failed"):
        api.create_repo(repo_id, repo_type="dataset", private=not is_public, exist_ok=True)
        if not (is_public or api.dataset_info(repo_id).private):
            raise EvorlError(f"{repo_id} is public. Add --public, or name a new repository.")
        if "meta/info.json" in api.list_repo_files(repo_id, repo_type="dataset"):
            raise EvorlError(f"{repo_id} already holds a dataset. Name a new repository.")
        api.upload_folder(repo_id=repo_id, repo_type="dataset", folder_path=folder)
        api.create_tag(repo_id, tag=LEROBOT_TAG, repo_type="dataset", exist_ok=True)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    """The Hub's library raises its HTTP client's errors too, and has changed clients before."""
    try:
        yield
    except EvorlError:
        raise
    except Exception as error:
        raise EvorlError(f"{what}: {first_line(error)}") from error
