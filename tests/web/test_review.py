"""The review page, in a real browser."""

import pytest
from playwright.sync_api import expect

from evorl.episodes.dataset import Dataset
from evorl.web import catalogue
from evorl.web.catalogue import Catalogue
from evorl.web.review import review_site
from tests.browser import served
from tests.end_to_end.live import wait_for
from tests.training.made_up import add

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def review(here, address, visit, monkeypatch):
    monkeypatch.setattr(catalogue, "PAGE_EPISODES", 4)
    Dataset("day").label_many({None: {"task": MARKUP}, 0: {"instruction": MARKUP}})
    with served(review_site(Catalogue(here / "day", here / "scores"), address), address) as url:
        page = visit(url)
        expect(page.locator("#title")).to_have_text("Episode 0")
        yield page


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_quick_keys_label_the_episodes_that_they_were_meant_for(review):
    press(review, "f 4 m m n j d j j j u 2 j t z")
    expect(review.locator("#notice")).to_have_text("Undid outcome of episode 5.")
    first, second, _, _, fifth, sixth, *_ = Dataset("day").episodes()
    assert (first.outcome, first.quality, first.mistakes) == ("failure", 4, 1)
    assert (second.discarded, fifth.outcome, fifth.quality, sixth.outcome) == (
        True,
        None,
        2,
        "success",
    )
    expect(review.locator("#scores-note")).to_contain_text("is stale")
    press(review, "k k k k d")
    expect(review.locator("#title")).to_have_text("Episode 1")
    press(review, "j")
    expect(review.locator("#title")).to_have_text("Episode 2")
    assert not Dataset("day").episode(1).discarded


def test_subtasks_are_labelled_by_frame_and_stay_text(review):
    press(review, "ArrowRight ArrowRight i ArrowRight ArrowRight ArrowRight o")
    review.keyboard.type(f"{MARKUP} fsd\n")
    press(review, "Shift+ArrowRight o")
    review.keyboard.type("Push\n")
    expect(review.locator("#subtasks div")).to_have_count(2)
    card = Dataset("day").episode(0)
    spans = [(it.start_frame, it.end_frame, it.instruction) for it in card.subtasks]
    assert (spans, card.outcome) == ([(2, 6, f"{MARKUP} fsd"), (6, 30, "Push")], "success")
    for place in ("#task", "#facts", "#subtasks"):
        expect(review.locator(place)).to_contain_text(MARKUP)
    assert review.locator("img").count() == 0
    press(review, "Delete")
    expect(review.locator("#subtasks div")).to_have_count(1)
    assert len(Dataset("day").episode(0).subtasks) == 1


def test_every_camera_shows_the_frame_that_the_cursor_is_on(review):
    """A made-up picture's brightness falls by 5 for each frame that is left."""
    brightness = """() => [...document.querySelectorAll("video")].map((video) => {
        const pen = new OffscreenCanvas(64, 48).getContext("2d");
        pen.drawImage(video, 0, 0);
        return Math.round(29 - (250 - pen.getImageData(10, 24, 1, 1).data[1]) / 5);
    }).join()"""

    def wait_for_frame(frame):
        expect(review.locator("#time")).to_contain_text(f"frame {frame} of 30")
        expect(review.locator("video").last).to_have_js_property("seeking", False)
        wait_for(lambda: review.evaluate(brightness) == f"{frame},{frame},{frame}")

    press(review, "ArrowRight " * 7)
    wait_for_frame(7)
    press(review, "Space")
    wait_for_frame(29)


def test_filters_follow_labels_and_new_episodes(review, here):
    review.select_option("[name=outcome]", "failure")
    expect(review.locator("#episodes b")).to_have_text(["2", "6"])
    press(review, "s j")
    expect(review.locator("#title")).to_have_text("Episode 6")
    add(here / "day", "HHH", "failure").label(13, note="It SLIPPED")
    review.fill("#words", "slipped")
    expect(review.locator("#episodes b")).to_have_text(["13"])
    review.fill("#words", "nothing like it")
    expect(review.locator("#nothing")).to_be_visible()


def test_curves_are_the_tables_and_a_workspaces_scores_are_found(here):
    (here / "rounds/1").mkdir(parents=True)
    (here / "datasets").mkdir()
    (here / "scores").rename(here / "rounds/1/scores")
    (here / "datasets/day").symlink_to(here / "day")
    shown = Catalogue(here / "datasets/day")
    curves = shown.curves(8)
    assert curves["action"][0] == list(range(44))
    assert (len(curves["scores"]["value"]), curves["scores"]["value"][-1]) == (44, 0)
    assert (shown.curves(2)["scores"], shown.describe()["scores_note"]) == (None, "")


def test_a_label_straight_after_a_search_goes_to_what_was_found(review):
    Dataset("day").label(1, note="An M3 screw")
    press(review, "/ 3 Enter f")
    wait_for(lambda: Dataset("day").episode(3).outcome == "failure")
    assert [Dataset("day").episode(it).outcome for it in (0, 1)] == ["success"] * 2


def test_no_edit_is_lost_to_another_or_to_a_reload(review):
    Dataset("day").label(
        0, subtasks=[{"start_frame": 20, "end_frame": 25, "instruction": "Elsewhere"}]
    )
    press(review, "o")
    review.keyboard.type("Here\n")
    expect(review.locator("#subtasks span")).to_have_text(["Here", "Elsewhere"])
    review.fill("#note", "First")
    review.locator("#episodes button").nth(2).click(delay=300)
    expect(review.locator("#title")).to_have_text("Episode 2")
    review.fill("#note", "Unfinished")
    review.reload()
    wait_for(lambda: Dataset("day").episode(2).note == "Unfinished")
    assert Dataset("day").episode(0).note == "First"


def test_a_tab_that_was_left_open_cannot_edit_the_next_dataset(here, address, visit):
    with served(review_site(Catalogue(here / "day"), address), address) as url:
        page = visit(url)
        expect(page.locator("#title")).to_have_text("Episode 0")
    other = add(here / "other", "HHH")
    with served(review_site(Catalogue(here / "other"), address), address):
        press(page, "d")
        expect(page.locator("#notice")).to_contain_text("Reload this page")
    assert other.history() == []
