"""Checks that run before any process is started or any file is written."""

from contextlib import closing

from evorl.drivers.cameras import VideoCamera
from evorl.spec.errors import DeviceError, RigError
from evorl.spec.rig import Rig


def check_rig(rig: Rig) -> None:
    if not rig.is_simulated:
        raise RigError(
            "This version runs simulated arms only. A real leader needs its gravity compensation "
            "commissioned, and a guard against its driver dying, before it is safe to free."
        )
    for name, camera in rig.cameras.items():
        if camera.source == "video":
            try:
                with closing(VideoCamera(camera, rig.fps)) as video:
                    video.read()
            except DeviceError as error:
                raise RigError(f"Camera {name}: {error}.") from error
