import numpy as np
import pytest
import torch

from evorl.policy.config import PRESETS
from evorl.policy.flow import flow_loss
from evorl.spec.control import Event
from evorl.spec.errors import DatasetError
from evorl.spec.views import View
from evorl.training import sft
from evorl.training.demonstrations import Demonstrations
from evorl.training.initial import new_checkpoint, share_out_of_range
from tests.episodes.takes import SIZE_PX, corrected_take, record
from tests.robot_runtime.bench import Bench


def demonstration(ending):
    """Five idle frames, ten of motion, three paused, then ten more of motion."""
    bench = Bench(has_policy=False, size_px=SIZE_PX).reach("reset")
    bench.step(Event.START)
    bench.run(4)
    for _ in range(2):
        for _ in range(10):
            bench.leader[0] += 1
            bench.step()
        if bench.tick.take.frame < 20:
            bench.step(Event.PAUSE)
            bench.run(2)
            bench.step(Event.RESUME)
    bench.step(ending)
    return bench


def load(dataset):
    return Demonstrations([dataset], dataset.card.interface, View.square(64))


def test_only_the_driven_moving_frames_of_successful_demonstrations_are_sampled(tmp_path):
    record(corrected_take(), tmp_path, id="0")
    for ending in (Event.FAILURE, Event.DISCARD):
        dataset = record(demonstration(ending), tmp_path, id=f"1{ending}", policy=None)
    with pytest.raises(DatasetError, match="no successful demonstration among its 3"):
        load(dataset)
    data = load(record(demonstration(Event.SUCCESS), tmp_path, id="2", policy=None))
    first = data.reader.first_indices[3]
    starts = data.starts[np.arange(len(data.starts))] - first
    assert starts.tolist() == [*range(4, 15), *range(18, 29)]
    actions, valid = data.reader.chunks(first + np.array([12, 27]), 5, data.starts)
    assert actions[..., 0].tolist() == [[8, 9, 10, 10, 10], [19, 20, 20, 20, 20]]
    assert valid.sum(axis=1).tolist() == [3, 2]


def test_the_loss_is_the_error_over_valid_steps_alone():
    class Still:
        encode = modulations = velocity = staticmethod(lambda *_: 0)

    actions, noise = torch.zeros(1, 3, 2), torch.tensor([[[1.0, 3], [2, 2], [99, 99]]])
    valid = torch.tensor([[True, True, False]])
    assert flow_loss(Still(), None, actions, valid, noise, torch.tensor([0.5])) == 4.5


def test_training_lowers_the_loss_and_repeats_from_its_seed(demonstrations, tmp_path):
    data = load(demonstrations)
    list(data.reader.cache_images(tmp_path, data.starts))
    recipe = sft.RECIPES["small"].model_copy(update={"steps": 60, "batch_size": 8})
    first, second = (
        list(sft.train(new_checkpoint(PRESETS["small"], data, 0), data, recipe)) for _ in range(2)
    )
    assert first == second
    assert np.mean(first[-10:]) < 0.5 * np.mean(first[:5])


def test_inherited_statistics_are_reported_on_and_refused_where_a_joint_never_moved(demonstrations):
    data = load(demonstrations)
    card = new_checkpoint(PRESETS["small"], data, 0).card
    assert 0 < share_out_of_range(card, data) <= 0.02
    card.normalisation.action.high[13] = card.normalisation.action.low[13] + 1e-8
    with pytest.raises(DatasetError, match=r"right_gripper\.pos goes"):
        share_out_of_range(card, data)
