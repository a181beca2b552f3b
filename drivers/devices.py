"""From a rig file's words to open devices. Each library loads only when its device is opened."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from evorl.drivers.arm import Arm, Connection
from evorl.drivers.can_adapters import find_adapter
from evorl.drivers.can_bus import BUS_OFF_CAUSE
from evorl.drivers.pedal import FootSwitches
from evorl.spec.calibration import Calibration
from evorl.spec.errors import LinkError
from evorl.spec.rig import SIM, Camera, Rig

if TYPE_CHECKING:
    from evorl.drivers.cameras import FrameSource

SYSTEM_ROOT = Path("/")
PEDAL_SOCKET = "pedal"


class Devices:
    """`sockets` is where a simulated rig's simulator listens."""

    def __init__(self, rig: Rig, sockets: Path = SYSTEM_ROOT) -> None:
        self.rig, self._sockets = rig, sockets
        self.root = rig.emulator or SYSTEM_ROOT

    def port(self, arm: str) -> str | Path:
        setting = self.rig.arm_ports[arm]
        return self._sockets / arm if setting == SIM else arm_port(self.root, setting)

    def arm(self, name: str, calibration: Calibration, *, may_float: bool = False) -> Arm:
        is_leader = name.endswith("leader")
        connection = Connection(
            self.port(name),
            self.rig.control,
            calibration.arm(name),
            is_leader=is_leader,
            may_float=may_float and is_leader,
        )
        return connect_arm(self.rig.robot, connection)

    def camera(self, name: str) -> "FrameSource":
        from evorl.drivers.cameras import SimCamera

        camera = self.rig.cameras[name]
        if camera.source == SIM:
            return SimCamera(self._sockets / name)
        return open_camera(self.root, camera, self.rig.fps)

    def pedals(self) -> FootSwitches:
        def path(device: str) -> Path:
            return self._sockets / PEDAL_SOCKET if device == SIM else under(self.root, device)

        return FootSwitches([(path(pedal.device), pedal.key_code) for pedal in self.rig.pedals])


def under(root: Path, path: str | Path) -> Path:
    return root / Path(path).absolute().relative_to("/")


def arm_port(root: Path, setting: str) -> str | Path:
    """A path is a serial port, and any other name a CAN adapter."""
    if "/" in setting:
        return under(root, setting)
    adapter = find_adapter(root, setting)
    if not adapter.is_up:
        raise LinkError(
            f"CAN interface {adapter.interface} is down; install the udev rules of `evorl setup`"
        )
    if adapter.is_bus_off:
        raise LinkError(BUS_OFF_CAUSE)
    return adapter.port


def connect_arm(robot: str, connection: Connection) -> Arm:
    arm: Arm = import_module(f"evorl.drivers.{robot}.driver").connect(connection)
    return arm


def open_camera(root: Path, camera: Camera, fps: int) -> "FrameSource":
    from evorl.drivers.cameras import SimCamera, VideoCamera
    from evorl.drivers.realsense import RealSenseCamera
    from evorl.drivers.v4l2 import V4l2Camera

    if camera.source == "video":
        return VideoCamera(camera, fps)
    if camera.path is None:
        return RealSenseCamera(camera, fps)
    path = under(root, camera.path)
    return V4l2Camera(path, camera, fps) if root == SYSTEM_ROOT else SimCamera(path)
