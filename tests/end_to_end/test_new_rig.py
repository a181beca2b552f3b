"""From the box to the first episode and back to rest, by the commands that a user types."""

import json
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from evorl.spec.control import Event, Mode
from tests.end_to_end.live import EVORL, LENIENT, Live, wait_for

ARMS = "right_follower", "right_leader"


class Terminal:
    def __init__(self, output, *arguments):
        self._output, self._read = output, 0
        with output.open("w") as file:
            self.process = subprocess.Popen(
                [*EVORL, *arguments], stdin=subprocess.PIPE, stdout=file, stderr=file, text=True
            )

    @property
    def text(self):
        return self._output.read_text()

    def expect(self, words):
        wait_for(lambda: words in self.text[self._read :], lambda: f"{words!r} in {self.text}")
        self._read = self.text.index(words, self._read) + len(words)

    def type(self, line=""):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def do(self, line):
        self.type(line)
        for command in line.split(";"):
            self.expect(f"Done: {command.strip()}")

    def sees_free(self, arm):
        self.do("show")
        return "holding" not in self.text.rpartition(f"  {arm} ")[2].splitlines()[0]

    def finish(self):
        assert self.process.wait(120) == 0, self.text

    def close(self):
        self.process.terminate()
        self.process.communicate()


@pytest.fixture
def start(tmp_path):
    terminals = []

    def start(*arguments):
        terminals.append(Terminal(tmp_path / f"terminal{len(terminals)}.txt", *arguments))
        return terminals[-1]

    yield start
    for terminal in reversed(terminals):
        terminal.close()


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.delenv("HF_LEROBOT_CALIBRATION", raising=False)
    folder = Path(tempfile.mkdtemp())  # short, for the sockets' sake
    yield folder
    shutil.rmtree(folder)


def set_up(start, hands, folder, cameras, *, first=lambda setup: None):
    setup = start("setup", "--emulator", folder)
    first(setup)
    for role in ("follower", "leader"):
        setup.expect(f"Turn the base of the {role}")
        hands.do(f"turn right_{role}")
    for words, camera in zip(("overlooks", "wrist camera"), cameras, strict=True):
        setup.expect(words)
        hands.do(f"cover {camera}")
    setup.expect("How many pedals")
    setup.type("1")
    setup.expect("Press the pedal")
    hands.do("tap 2")
    setup.finish()
    rig = yaml.safe_load((folder / "rig.yaml").read_text())
    (folder / "rig.yaml").write_text(
        yaml.safe_dump(rig | {"control": LENIENT, "fps": 15}, sort_keys=False)
    )
    assert [(folder / it["path"][1:]).resolve().name for it in rig["cameras"].values()] == cameras
    assert (rig["pedal"]["key_code"], rig["pedal"]["double_tap"]) == (30, "success")
    return folder / "rig.yaml"


def test_an_so101_pair(start, folder, tmp_path):
    hands = start("emulate", "so101", folder, "--single")
    hands.expect("plugged in")
    rig = set_up(start, hands, folder, ["right_front", "right_wrist"])

    calibrate = start("calibrate", "--rig", rig)
    for words, chore in [
        ("Move each joint of right_follower", "sweep right_follower"),
        ("Move each joint of right_leader", "sweep right_leader"),
        ("Fold each arm", None),
        ("Take hold of right_leader", None),
        ("Move it to home", "lift right_leader"),
        ("Let go of right_leader", None),
        ("Aim the cameras", None),
    ]:
        calibrate.expect(words)
        if chore:
            wait_for(lambda chore=chore: hands.sees_free(chore.split()[1]))
            hands.do(chore)
        calibrate.type()
    calibrate.finish()

    hands.do("slow right_wrist 8; volts right_leader 4")
    doctor = subprocess.run([*EVORL, "doctor", "--rig", rig, "--json"], capture_output=True)
    assert not doctor.stderr
    failed = {
        it["subject"] for it in json.loads(doctor.stdout)["findings"] if it["level"] == "failure"
    }
    assert (doctor.returncode, failed) == (1, {"right_wrist", "right_leader"})
    hands.do("mend; corrupt right_follower 2; corrupt right_leader 2")

    with closing(Live(tmp_path, rig=rig)) as run:
        run.watch().press(Event.RESUME)
        run.until(lambda tick: tick.mode is Mode.HUMAN)
        run.press(Event.START)
        wait_for(lambda: hands.sees_free("right_leader"))
        hands.do("lift right_leader")
        run.press(Event.SUCCESS)
        hands.do("unplug right_front")
        run.until(lambda tick: "right_front" in tick.waiting_for)
        hands.do("mend")
        run.until(lambda tick: not tick.waiting_for)
        run.interrupt(signal.SIGINT)
        assert run.exit_status() == 0
    card, state = run.dataset.episode(0), run.dataset.columns(0)["observation.state"]
    assert (card.outcome, card.operator) == ("success", "scripted")
    assert state[-1, 1] - state[0, 1] > 30

    assert not any(map(hands.sees_free, ARMS))
    start("park", "--rig", rig).finish()
    assert all(map(hands.sees_free, ARMS))


def test_a_piperx_leader_out_of_the_box_is_refused_until_it_is_commissioned(
    start, folder, tmp_path
):
    hands = start("emulate", "piperx", folder, "--single")
    hands.do("leader-mode right_leader")

    def leaves_leader_mode(setup):
        setup.expect("take it out of that?")
        setup.type("y")
        setup.expect("Put that right")
        hands.do("power-cycle right_leader")
        setup.type()

    rig = set_up(
        start, hands, folder, ["camera_top", "camera_wrist_right"], first=leaves_leader_mode
    )
    with closing(Live(tmp_path, rig=rig)) as run:
        assert run.exit_status() == 1
    assert "FAIL right_leader: this leader has not been commissioned" in run.output
    assert not run.root.exists()
    assert all(map(hands.sees_free, ARMS))
    assert "txqueuelen 20 up type can bitrate 1000000" in (folder / "70-evorl.rules").read_text()
    subprocess.run(["sh", "-n", folder / "can-up.sh"], check=True)
