"""LeRobot's own policy classes and processors, built from a folder that it has saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from evorl.policy.lerobot.folder import LeRobotFolder
from evorl.policy.lerobot.names import without_wrappers
from evorl.policy.weights import WeightFiles
from evorl.spec.errors import EvorlError, PolicyError
from evorl.spec.views import View


@contextmanager
def explaining(folder: LeRobotFolder) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise PolicyError(f"{folder.settings.type} needs evorl's `lerobot` extra.") from error
    except EvorlError:
        raise
    except Exception as error:  # LeRobot, its parser and the Hub each raise their own
        raise PolicyError(f"LeRobot cannot load {folder.source.location}: {error}") from error


def read_config(folder: LeRobotFolder, device: torch.device) -> Any:
    import lerobot.policies.factory  # noqa: F401  (it registers the kinds)
    from lerobot.configs.policies import PreTrainedConfig

    config = PreTrainedConfig.from_pretrained(folder.path)
    # A backbone's weights would be fetched, and ImageNet's unpickled, only to be replaced.
    changes: dict[str, Any] = {"pretrained_backbone_weights": None, "load_vlm_weights": False}
    changes["device"] = device.type
    vars(config).update({name: it for name, it in changes.items() if hasattr(config, name)})
    return config


def stored_processors(folder: LeRobotFolder, config: Any) -> tuple[Any, Any]:
    """Those before the policy and after it. They take the model's own keys."""
    from lerobot.policies.factory import make_pre_post_processors

    overrides: dict[str, dict[str, Any]] = {
        "device_processor": {"device": config.device},
        "rename_observations_processor": {"rename_map": {}},
    }
    if folder.source.tokenizer:
        overrides["tokenizer_processor"] = {"tokenizer_name": folder.source.tokenizer}
    wanted = {name: overrides[name] for name in overrides.keys() & folder.steps}
    before, after = make_pre_post_processors(config, folder.path, preprocessor_overrides=wanted)
    return before, after


def filled_policy(folder: LeRobotFolder, config: Any) -> Any:
    from lerobot.policies.factory import get_policy_class

    policy = get_policy_class(config.type)(config)
    # LeRobot's own loaders go on with random weights.
    WeightFiles(folder.weight_paths, without_wrappers).fill(policy)
    return policy


def view_of(config: Any, key: str) -> View:
    if config.type == "pi0":
        return View.square(config.image_resolution[0], "bilinear")
    if size_px := getattr(config, "resize_imgs_with_padding", None):
        return View(width_px=size_px[0], height_px=size_px[1], fit="corner")
    _, height_px, width_px = config.input_features[key].shape
    return View(width_px=width_px, height_px=height_px, fit="whole")
