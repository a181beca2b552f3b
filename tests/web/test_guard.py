"""Who may ask, and for which files."""

import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from evorl.episodes.dataset import Dataset
from evorl.spec.errors import EvorlError
from evorl.web.address import Address
from evorl.web.catalogue import Catalogue
from evorl.web.review import review_site
from tests.browser import served


def ask(address, path, body=None, **headers):
    with closing(HTTPConnection("127.0.0.1", address.port)) as link:
        link.request(
            "POST" if body else "GET",
            path,
            body,
            {it.replace("_", "-"): headers[it] for it in headers},
        )
        answer = link.getresponse()
        return answer.status, answer.read(), answer.headers


@pytest.fixture
def site(here, address):
    with served(review_site(Catalogue(here / "day"), address), address):
        yield address


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "lab.example"},
        {"Host": "127.0.0.1.lab.example", "Origin": "http://127.0.0.1.lab.example"},
        {"Origin": "http://lab.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_other_hosts_and_origins_can_neither_read_nor_edit(site, headers):
    assert ask(site, "/dataset", **headers)[0] == 403
    assert ask(site, "/episodes/0", '{"discarded": true}', **headers)[0] == 403
    assert not Dataset("day").episode(0).discarded
    own = {"Host": "localhost:9", "Origin": "http://localhost:9"}  # as through an SSH tunnel
    assert ask(site, "/episodes/0", '{"discarded": true}', **own)[0] == 200


def test_a_token_is_needed_for_everything_once_there_is_one(here, address):
    address = address.model_copy(update={"token": "secret"})
    with served(review_site(Catalogue(here / "day"), address), address):
        for path in (
            "/",
            "/static/page.js",
            "/dataset?token=sécret".replace("é", "%C3%A9"),
            "/episodes/0/videos/camera_top",
        ):
            assert ask(address, path)[0] == 403
        status, _, headers = ask(address, "/?token=secret")
        assert (status, "HttpOnly" in headers["Set-Cookie"]) == (303, True)
        cookie = headers["Set-Cookie"].split(";")[0]
        assert ask(address, "/dataset", Cookie=cookie, Host=socket.gethostname())[0] == 200
        assert ask(address, "/dataset", Cookie=cookie, Host="lab.example")[0] == 403


def test_only_loopback_goes_without_a_token(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda _: socket.socket())  # nothing is bound
    for typed in (None, "localhost", "9000", "http://127.0.0.1:9000/"):
        assert (Address.free(typed, 9000).url, Address.free(typed, 9000).token) == (
            "http://127.0.0.1:9000/",
            None,
        )
    assert (
        len({Address.free(it, 9000).token for it in ("0.0.0.0", "192.0.2.1:80", "rig")} - {None})
        == 3
    )
    with pytest.raises(EvorlError, match="not an address"):
        Address.free("localhost:99999", 9000)


def test_a_taken_port_is_passed_over_unless_it_was_asked_for(address):
    with socket.create_server((address.host, address.port)):
        assert Address.free(None, address.port).port > address.port
        with pytest.raises(EvorlError, match="already in use"):
            Address.free(str(address.port), 1)


def test_no_file_outside_the_dataset_is_served(site, here):
    video = Dataset("day").layout.video("camera_top", 1)
    assert ask(site, "/episodes/1/videos/camera_top")[1] == video.read_bytes()
    video.unlink()
    video.symlink_to(here / "first/checkpoint.json")
    for path in (
        "/episodes/1/videos/camera_top",
        "/episodes/0/videos/..%2F..%2Fmeta",
        "/static/..%2Fsite.py",
        "/static/../site.py",
    ):
        assert ask(site, path)[0] == 404
    table = Dataset("day").layout.data(1)
    table.symlink_to(table.rename(here / "outside.parquet"))
    assert ask(site, "/episodes/1/curves")[0] == 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"quality": 9}', b"quality"),
        ('{"kind": "autonomous"}', b"no label kind"),
        ("[1", b"JSON object"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(site, body, cause):
    status, text, _ = ask(site, "/episodes/0", body)
    assert (status, cause in text, len(Dataset("day").history())) == (400, True, 1)
