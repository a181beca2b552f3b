import shutil

import numpy as np
import pytest
import torch
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Pytorch
from safetensors.torch import load_file, save_file

from benchmarks.random_models import empty_model
from evorl.policy.checkpoint import checkpoint_id, load_checkpoint
from evorl.policy.config import PRESETS
from evorl.policy.lerobot import names
from evorl.policy.transforms import Range
from evorl.spec.errors import PolicyError


@pytest.fixture
def copy(shipped, tmp_path):
    return shutil.copytree(shipped, tmp_path / shipped.name)


def test_the_shipped_checkpoint_is_small_and_survives_a_round_trip(shipped, tmp_path):
    assert sum(path.stat().st_size for path in shipped.iterdir()) < 10e6
    first = load_checkpoint(shipped)
    first.save(tmp_path / "again")
    second = load_checkpoint(tmp_path / "again")
    assert second.card == first.card
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action_out.bias": None}, "Missing.*action_out.bias"),
        ({"spare": torch.zeros(1)}, "Unexpected.*spare"),
        ({"time_in.bias": torch.zeros(3)}, "size mismatch for time_in.bias"),
        ({"time_in.bias": torch.full((64,), torch.nan)}, "time_in.bias that are not numbers"),
    ],
)
def test_any_wrong_weight_is_fatal_and_changes_the_id(shipped, copy, change, cause):
    weights = load_file(shipped / "model.safetensors") | change
    save_file(
        {name: it for name, it in weights.items() if it is not None}, copy / "model.safetensors"
    )
    with pytest.raises(PolicyError, match=cause):
        load_checkpoint(copy)
    assert checkpoint_id(copy) != checkpoint_id(shipped)


@pytest.mark.parametrize("name", ["checkpoint.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(PolicyError, match=name):
        load_checkpoint(copy)
    (copy / name).unlink()
    with pytest.raises(PolicyError, match=f"has no {name}"):
        load_checkpoint(copy)


def test_percentiles_map_to_one_and_a_still_joint_is_not_blown_up():
    values = np.stack([np.arange(101.0), np.full(101, 5.0)], axis=1)
    scale, probe = Range.of(values), np.array([[1, 5], [99, 5.1]])
    assert scale.normalise(probe) == pytest.approx(np.array([[-1, 0], [1, 0.1]]))
    assert scale.restore(scale.normalise(probe)) == pytest.approx(probe)


def test_the_full_preset_has_lerobots_weights_and_shapes():
    with torch.device("meta"):
        shapes = {
            n: it.shape for n, it in PI05Pytorch(PI05Config(device="cpu")).state_dict().items()
        }
    assert names.sizes_in(shapes) == PRESETS["full"]
    for name, weight in empty_model(PRESETS["full"], torch.float32).state_dict().items():
        parts = [shapes.pop(part) for part in names.parts_of(name)]
        assert (sum(it[0] for it in parts), *parts[0][1:]) == weight.shape
    assert shapes.keys() == names.UNUSED
