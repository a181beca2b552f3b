"""A process that holds a PiperX leader in place when its driver dies or freezes.

The arm keeps its last torque for ever. SocketCAN shows each process what the others send, so the
guardian needs nothing from the driver: it sees the commands stop.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from math import inf
from pathlib import Path

from evorl.drivers.can_bus import CanLink, Frame, open_link
from evorl.drivers.piperx import codec
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.lifetime import RIG_STOP_SIGNALS, claim_real_time

REAL_TIME_PRIORITY = 13  # above every node, so that a spinning driver cannot starve it
POLL_S = 0.005
HOLD_SENDS = 8  # nothing acknowledges a hold, and one that lacks its last frame leaves the arm limp
HEARTBEAT_S = 0.02
START_PATIENCE_S = 30.0
LINGER_S = 2.0  # how long it waits, with the driver gone, for an arm that has gone silent
_POSE = (codec.STATUS, *codec.JOINT_POSITIONS)
_LAST_TORQUE, _LAST_TARGET = codec.MIT_TARGETS[-1], codec.JOINT_TARGETS[-1]
WATCHED = (*_POSE, codec.MODE, _LAST_TORQUE, _LAST_TARGET)


class Guardian:
    def __init__(self, link: CanLink, timeout_s: float) -> None:
        self._link = link
        self._timeout_s = timeout_s
        self._frames: dict[int, bytes] = {}
        self._heard_s = dict.fromkeys(_POSE, -inf)
        self._watched_s = self._commanded_s = -inf
        self._is_adrift = False  # the arm has no position target that we know of
        self._holds: list[list[Frame]] = []  # still to be sent

    @property
    def heard_s(self) -> float:
        return min(self._heard_s.values())

    @property
    def is_needed(self) -> bool:
        """Until the arm has been seen holding by itself for a while."""
        is_recent = self.heard_s - self._commanded_s <= self._timeout_s
        return self._is_adrift or is_recent or bool(self._holds)

    def watch(self, now_s: float) -> None:
        # After a freeze of our own, the frames are old, and newer commands may have been dropped.
        are_recent = now_s - self._watched_s <= self._timeout_s
        self._watched_s = now_s
        if not are_recent:
            self._commanded_s, self._holds = now_s, []
        for can_id, data in self._link.receive():
            if can_id not in _POSE:
                self._commanded_s, self._is_adrift = now_s, can_id != _LAST_TARGET
                self._holds = []
            elif are_recent:
                self._frames[can_id], self._heard_s[can_id] = data, now_s
                if can_id == codec.STATUS and data[0] == codec.CONTROL_CAN:
                    self._is_adrift |= data[2] in codec.MIT_MOVE_MODES
        # Timed by the feedback, so that the pose to hold is always a fresh one.
        if self._is_adrift and self.heard_s - self._commanded_s >= self._timeout_s:
            here_deg = codec.within_limits(codec.joint_angles_deg(self._frames), PIPERX)
            self._holds = [codec.hold_frames(here_deg)] * HOLD_SENDS
            self._commanded_s, self._is_adrift = now_s, False
        if self._holds:
            self._link.send(self._holds.pop())

    def close(self) -> None:
        self._link.close()


class GuardianProcess:
    """The driver's handle on its guardian. Meets `Guard`."""

    def __init__(self, port: str | Path, timeout_s: float, patience_s: float) -> None:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        address = port.absolute() if isinstance(port, Path) else port
        with theirs:
            # In its own session, so that no key and no signal to the whole run reaches it.
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(address), str(timeout_s)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._patience_s = patience_s
        self._deadline_s = time.monotonic() + START_PATIENCE_S
        self._has_started = False

    def check(self) -> None:
        try:
            if not self._line.recv(4096):
                raise LinkError("its guardian process has died")
            self._has_started, self._deadline_s = True, time.monotonic() + self._patience_s
        except BlockingIOError:
            if time.monotonic() > self._deadline_s:
                self._process.kill()
                raise LinkError("its guardian process has frozen") from None
        if not self._has_started:
            raise DeviceError("its guardian process is starting")

    def close(self) -> None:
        """The guardian ends by itself, once the arm holds."""
        self._line.close()


def main() -> None:
    for number in RIG_STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    claim_real_time(REAL_TIME_PRIORITY)
    address, timeout_s = sys.argv[1], float(sys.argv[2])
    os.set_blocking(0, False)
    beat_s = driver_seen_s = time.monotonic()
    port = Path(address) if address.startswith("/") else address
    with suppress(LinkError), closing(Guardian(open_link(port, WATCHED), timeout_s)) as guardian:
        while True:
            time.sleep(POLL_S)
            guardian.watch(now_s := time.monotonic())
            if now_s - beat_s >= HEARTBEAT_S:
                beat_s = now_s
                if _beat():
                    driver_seen_s = now_s
                elif now_s - max(driver_seen_s, guardian.heard_s) > LINGER_S or (
                    guardian.heard_s - driver_seen_s > timeout_s and not guardian.is_needed
                ):
                    return


def _beat() -> bool:
    """Tell the driver that we are watching. False once it has gone."""
    try:
        os.write(0, b".")
    except BlockingIOError:
        pass  # a frozen driver reads nothing
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main()
