import pytest

from evorl.calibration.preflight import check_rig
from evorl.spec.errors import RigError
from evorl.spec.rig import Rig
from tests.rigs import sim_rig


def test_real_leaders_are_refused():
    arms = {
        "left": {"follower": "can0", "leader": "can1"},
        "right": {"follower": "can2", "leader": "can3"},
    }
    cameras = {"top": {"source": "video", "path": "top.mp4"}}
    with pytest.raises(RigError, match="simulated arms only"):
        check_rig(Rig(name="real", robot="piperx", arms=arms, cameras=cameras))


def test_a_video_that_cannot_play_names_its_camera(tmp_path):
    (tmp_path / "top.mp4").write_text("version https://git-lfs.github.com/spec/v1")
    rig = sim_rig(cameras={"camera_top": {"source": "video", "path": tmp_path / "top.mp4"}})
    with pytest.raises(RigError, match=r"camera_top: cannot play .*top\.mp4"):
        check_rig(rig)
