import pytest

from tests.policy import theirs


@pytest.fixture(scope="module")
def shrunk():
    with pytest.MonkeyPatch.context() as patch:
        theirs.shrink(patch)
        yield


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    return theirs.save_tokenizer(tmp_path_factory.mktemp("tokenizer"))
