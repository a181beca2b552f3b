"""Labels at all three levels: one at a time, from a spreadsheet, and from Python."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.episodes.spans import merged, spans_where, without
from evorl.spec.control import Event
from evorl.spec.errors import DatasetError, EvorlError
from tests.episodes.takes import contents, corrected_take, record

SHEET = """episode,outcome,quality,discarded,trim,note
0,failure,2,no,5..50,"slipped, twice"
2,success,5,yes,,把螺丝
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three episodes of 54 frames, each with one correction, over frames 25 to 33."""
    root = tmp_path_factory.mktemp("original")
    for number, event in enumerate((Event.SUCCESS, Event.DISCARD, Event.FAILURE)):
        record(corrected_take(event), root, id=str(number))
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def test_spans_agree_with_masks():
    random = np.random.default_rng(0)
    for _ in range(200):
        spans, holes = (
            [
                tuple(sorted(it))
                for it in random.integers(30, size=(3, 2)).tolist()
                if it[0] != it[1]
            ]
            for _ in range(2)
        )
        kept, cut = (
            np.array([any(a <= it < b for a, b in group) for it in range(30)])
            for group in (spans, holes)
        )
        assert without(merged(spans), holes) == spans_where(kept & ~cut)


def test_each_level_is_labelled_and_no_recorded_file_changes(cli, root):
    before = contents(root)
    cli(
        "label {} --task 'Assemble' --difficulty hard --objects 'screw, sleeve' --precision 1mm",
        root,
    )
    cli(
        "label {} --episode 0,2 --outcome Success --quality 4 --mistakes 1 --stage-attempts 1,3",
        root,
    )
    cli(
        "label {} --episode 0 --subtask insert --frames 20..54 --active-arm Right --attributes "
        "bimanual",
        root,
    )
    cli("label {} --episode 0 --subtask reach --frames 0..20 --objects screw", root)
    dataset = Dataset(root)
    assert (dataset.card.task, dataset.card.objects) == ("Assemble", ("screw", "sleeve"))
    assert [(it.outcome, it.quality, it.stage_attempts) for it in dataset.episodes()] == [
        ("success", 4, (1, 3)),
        (None, None, ()),
        ("success", 4, (1, 3)),
    ]
    assert [tuple(it.model_dump().values()) for it in dataset.episode(0).subtasks] == [
        (0, 20, "reach", ("screw",), None, ()),
        (20, 54, "insert", (), "right", ("bimanual",)),
    ]
    after = contents(root)
    assert after.pop(dataset.layout.edits)
    assert after == before


def test_every_edit_is_kept_and_can_be_undone_in_turn(cli, root):
    dataset = Dataset(root)
    states = [dataset.episodes()]
    for words in ("0 --discard", "0-1 --restore", "0 --trim 3..9", "0 --clear trim --note x"):
        cli(f"label {{}} --episode {words}", root)
        states.append(dataset.episodes())
    assert [[it.discarded for it in state][:2] for state in states[:3]] == [
        [False, True],
        [True, True],
        [False, False],
    ]
    assert cli("label {} --episode 0 --restore", root) == "Nothing changed.\n"
    for state in reversed(states[:-1]):
        cli("label {} --undo", root)
        assert dataset.episodes() == state
    with pytest.raises(DatasetError, match="no edit left"):
        dataset.undo()
    history = cli("label {} --history --episode 1", root).splitlines()
    assert [line.split(" ", 2)[::2] for line in history] == [
        ["2", "episode 1: discarded true → false"],
        ["7", "episode 1: discarded false → true (undoing 2)"],
    ]


def test_a_fumbled_correction_and_trimmed_frames_leave_the_subsets(cli, root):
    dataset = Dataset(root)
    assert subsets.corrections(dataset.episode(0)) == [(25, 34)]
    cli("label {} --episode 0 --trim 10..30", root)
    assert subsets.corrections(dataset.episode(0)) == [(25, 30)]
    cli("label {} --episode 0 --exclude-correction 1 --exclude 12..14", root)
    assert subsets.corrections(dataset.episode(0)) == []
    assert subsets.successes(dataset.episode(0)) == [(10, 12), (14, 25)]
    assert [subsets.corrections(it) for it in dataset.episodes()[1:]] == [[], []]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--episode 1-3 --discard", "no episode 3; its episodes are 0 to 2"),
        ("--episode 0 --quality 9", "Episode 0: quality: .*5, not 9"),
        ("--episode 0 --outcome won", "outcome: .*'success'.*not 'won'"),
        ("--episode 0 --trim 10..99", r"trim is 10..99, .*outside its frames, 0..54"),
        ("--episode 0 --exclude 9..9", "excluded is 9..9"),
        ("--episode 0 --trim 10-20", "START..END"),
        ("--episode 0 --exclude-correction 2", "no correction 2. It has 1: 25..34"),
        ("--episode 0 --clear instruction", "instruction: "),
        ("--episode 0 --clear trimm", "Did you mean trim"),
        ("--episode 0 --subtask x", "needs --frames"),
        ("--episode 0 --difficulty hard", "Episode 0 has no label difficulty"),
        ("--episode x --discard", "Name episodes as"),
        ("--discard", "Say which with --episode"),
        ("", "Give labels"),
    ],
)
def test_a_refused_command_changes_no_byte(cli, root, words, cause):
    before = contents(root)
    with pytest.raises(EvorlError, match=cause):
        cli(f"label {{}} {words}", root)
    assert contents(root) == before


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace("\n", "\r"),
        "sep=;\nMonday's labels;;;\n\n"
        + SHEET.replace(",", ";").replace("d; t", "d, t")
        + ";;;;;\n",
        SHEET.replace(",", "\t").replace("d\t t", "d, t"),
        SHEET.replace("episode,outcome", " Episode Index , OUTCOME").replace(
            "failure", " Failure "
        ),
        SHEET.replace(",no,", ",FALSE,").replace(",yes,", ",x,").replace(",2,", ",2.0,"),
        SHEET.replace("\n", ",,\n"),
    ],
)
def test_a_sheet_as_people_save_it_reads_like_a_clean_one(cli, root, tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    cli("label {} --csv {}", root, tmp_path / "labels.csv")
    assert [
        (it.outcome, it.quality, it.discarded, it.trim, it.note) for it in Dataset(root).episodes()
    ] == [
        ("failure", 2, False, (5, 50), "slipped, twice"),
        (None, None, True, None, None),
        ("success", 5, True, None, "把螺丝"),
    ]
    assert len(Dataset(root).history()) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SHEET.replace("quality", "qualty"), "line 1: .*Did you mean quality"),
        (SHEET.replace("2,success", "7,success"), "line 3: .*no episode 7"),
        (SHEET.replace(",5,", ",4.5,"), "line 3: quality: .*whole number"),
        (SHEET.replace("2,success", "1.000,success"), "line 3: episode: .*thousands"),
        (SHEET.replace("yes", "maybe"), "line 3: discarded: .*yes or no"),
        (SHEET.replace("5..50", "May-50"), "line 2: trim: .*START..END"),
        (SHEET.replace('"', ""), "line 2: a cell has no heading"),
        (SHEET.replace("2,success", "0,success"), "line 3: an earlier row gives episode 0 another"),
        (SHEET.replace("2,success", ",success"), "line 3: its episode is empty"),
        ("episode,start_frame,subtask\n0,1,x", "line 2: a subtask needs its end_frame"),
        ("a,b\n1,2", "no header"),
        (SHEET.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_mistake_in_a_sheet_names_its_line_and_none_of_it_counts(
    cli, root, tmp_path, content, cause
):
    (tmp_path / "labels.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    before = contents(root)
    with pytest.raises(DatasetError, match=cause):
        cli("label {} --csv {}", root, tmp_path / "labels.csv")
    assert contents(root) == before


def test_subtask_rows_replace_an_episodes_subtasks(cli, root, tmp_path):
    Dataset(root).label(0, subtasks=[{"start_frame": 1, "end_frame": 2, "instruction": "old"}])
    rows = "Episode,Start frame,End frame,Subtask,Objects\n"
    rows += '0,20,54,insert,"screw, sleeve"\n0,0,20,reach,\n'
    (tmp_path / "labels.csv").write_text(rows)
    cli("label {} --csv {}", root, tmp_path / "labels.csv")
    assert [(it.instruction, it.objects) for it in Dataset(root).episode(0).subtasks] == [
        ("reach", ()),
        ("insert", ("screw", "sleeve")),
    ]


@pytest.mark.parametrize("text", ["=1+1", "'=kept", '-2 mm, "low"\nsecond line', "@here"])
def test_text_stays_text_in_a_sheet_and_comes_back_as_it_was(cli, root, tmp_path, text):
    Dataset(root).label(
        0, note=text, trim=(2, 50), excluded=[(3, 5), (7, 9)], stage_attempts=[1, 2]
    )
    sheet = cli("info {} --csv", root)
    assert "'" + text.replace('"', '""') in sheet
    (tmp_path / "labels.csv").write_text(sheet)
    assert cli("label {} --csv {}", root, tmp_path / "labels.csv") == "Nothing changed.\n"


def test_an_edit_that_a_crash_cut_off_does_not_count_or_spoil_the_next(root):
    dataset = Dataset(root)
    dataset.label(0, quality=1)
    dataset.label_many({0: {"quality": 2}, 2: {"quality": 2}})
    whole = dataset.layout.edits.read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole), 23):
        dataset.layout.edits.write_bytes(whole[:size])
        assert [it.quality for it in Dataset(root).episodes()] == [1, None, None]
        Dataset(root).label(1, quality=3)
        assert [it.quality for it in Dataset(root).episodes()] == [1, 3, None]


def test_two_people_labelling_at_once_lose_nothing(root):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(lambda it: [Dataset(root).label(it, mistakes=n) for n in range(10)], range(3))
        )
    assert (len(Dataset(root).history()), [it.mistakes for it in Dataset(root).episodes()]) == (
        30,
        [9] * 3,
    )


def test_info_counts_by_kind_round_and_checkpoint_and_leaves_out_the_discarded(cli, root):
    Dataset(root).label_many({0: {"round": 10}, 1: {"round": 10}, 2: {"round": 9, "trim": (4, 54)}})
    seen = json.loads(cli("info {} --json", root))
    assert seen["total"] == {
        "episodes": 2,
        "frames": 108,
        "hours": pytest.approx(108 / 30 / 3600),
        "outcomes": {"success": 1, "failure": 1},
        "takeovers": 2,
        "takeovers_per_episode": 1,
        "human_fraction": pytest.approx(9 / 54),
    }
    assert [(name, it["outcomes"]) for name, it in seen["by_round"].items()] == [
        ("9", {"failure": 1}),
        ("10", {"success": 1}),
    ]
    assert (list(seen["by_kind"]), list(seen["by_checkpoint"])) == (["intervention"], ["first"])
    assert (seen["discarded"], seen["frames_left_out"]) == (1, 4)
    assert cli("info {}", root).splitlines()[-1].split() == [
        "first",
        "2",
        "0:04",
        "50%",
        "17%",
        "1.00",
    ]


def test_a_sheet_labels_the_dataset_clears_on_request_and_changes_no_fact(cli, root, tmp_path):
    def apply(text):
        (tmp_path / "labels.csv").write_text(text)
        return cli("label {} --csv {}", root, tmp_path / "labels.csv")

    apply('Difficulty;Scene domain;Objects\nhard;bench;"screw, sleeve"')
    apply("episode,precision,trim\n,1 mm,\n0,,2..9")
    card = Dataset(root).card
    assert (card.scene_domain, card.objects, card.precision) == (
        "bench",
        ("screw", "sleeve"),
        "1 mm",
    )
    assert "Empty cells left 1 labels as they were" in apply("episode,trim,quality\n0,,3")
    assert apply("episode,trim\n0,(Clear)") == "episode 0: trim [2, 9] → null\n"
    assert "no labels: remarks" in apply("episode,Remarks,quality\n0,mine,3")
    with pytest.raises(DatasetError, match="line 2: episode 0 has kind intervention"):
        apply("episode,kind\n0,autonomous")
