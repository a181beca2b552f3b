import pytest

from evorl.episodes.dataset import Dataset, claim_for_recording
from evorl.episodes.summary import summarise
from evorl.spec.control import Event
from evorl.spec.errors import DatasetError
from tests.episodes.takes import corrected_take, record
from tests.rigs import card_for, sim_rig


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fps": 15}, "runs at 15 fps, not 30"),
        ({"size_px": (640, 480)}, "camera_top at 640×480, not 320×240"),
        ({"cameras": {"side": {"source": "sim"}}}, "extra camera side"),
    ],
)
def test_resuming_with_another_set_up_is_refused_and_changes_no_byte(tmp_path, change, cause):
    claim_for_recording(tmp_path, card_for(sim_rig())).close()
    before = contents(tmp_path)
    with pytest.raises(DatasetError, match=cause):
        claim_for_recording(tmp_path, card_for(sim_rig(**change)))
    assert contents(tmp_path) == before


def test_two_runs_cannot_record_into_one_dataset(tmp_path):
    card = card_for(sim_rig())
    with claim_for_recording(tmp_path, card), pytest.raises(DatasetError, match="Another run"):
        claim_for_recording(tmp_path, card)
    claim_for_recording(tmp_path, card).close()


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(DatasetError, match="not an evorl dataset"):
        claim_for_recording(tmp_path, card_for(sim_rig()))
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"mine"}


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 2}', "upgrade"), ("{", "damaged")]
)
def test_a_later_or_damaged_card_is_explained(tmp_path, text, cause):
    claim_for_recording(tmp_path, card_for(sim_rig())).close()
    Dataset(tmp_path).layout.card.write_text(text)
    with pytest.raises(DatasetError, match=cause):
        Dataset(tmp_path)


def test_the_summary_leaves_discarded_takes_out_of_its_figures(tmp_path):
    for number, event in enumerate((Event.SUCCESS, Event.DISCARD, Event.FAILURE)):
        dataset = record(corrected_take(event), tmp_path, id=str(number))
    assert summarise(dataset).splitlines() == [
        f"Dataset: {tmp_path}",
        "  2 episodes, 108 frames, 0:04 (and 1 discarded)",
        "  intervention: 1 success, 1 failure",
        "  with a policy: 2 takeovers, 17% of frames under human control",
        "  checkpoints: first",
    ]
