"""What is plugged in, by names that survive a reboot."""

from contextlib import suppress
from pathlib import Path

from evorl.drivers.devices import SYSTEM_ROOT
from evorl.drivers.realsense import realsense_serials
from evorl.spec.rig import Camera

SERIAL, VIDEO, INPUT = ("serial", "*"), ("v4l", "*-video-index0"), ("input", "*event*")


def stable_paths(root: Path, kind: tuple[str, str]) -> dict[Path, Path]:
    """Each device's node, and its name as a rig file gives it.

    Twins with one serial number share one `by-id` link, which goes to either. So unless every
    device has its own, all go by the USB socket that they are plugged into.
    """
    folder, pattern = kind
    by_id, by_path = (
        {
            link.resolve(): Path("/", link.relative_to(root))
            for link in sorted(root.glob(f"dev/{folder}/{naming}/{pattern}"), reverse=True)
            if link.exists()
        }
        for naming in ("by-id", "by-path")
    )
    on_usb = {node for node, name in by_path.items() if "usb" in name.name}
    names = by_path | by_id if on_usb <= by_id.keys() else by_id | by_path
    return dict(sorted(names.items(), key=lambda item: item[1]))


def find_cameras(root: Path) -> list[Camera]:
    """A RealSense also shows as several V4L2 devices, of which the first is its depth."""
    cameras, has_realsense = [], False
    for node, path in stable_paths(root, VIDEO).items():
        product = ""
        with suppress(OSError):
            product = (root / f"sys/class/video4linux/{node.name}/name").read_text(errors="replace")
        if "RealSense" in product:
            has_realsense = True
        else:
            cameras.append(Camera(source="v4l2", path=path))
    if has_realsense and root == SYSTEM_ROOT:
        cameras += [Camera(source="realsense", serial=serial) for serial in realsense_serials()]
    return cameras
