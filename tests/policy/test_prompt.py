"""π0.5's prompt."""

import numpy as np
import pytest
import torch
from lerobot.policies.pi05.processor_pi05 import Pi05PrepareStateTokenizerProcessorStep
from lerobot.processor import TransitionKey

from evorl.policy.prompt import prompt_text, word_tokenizer


@pytest.mark.parametrize("task", ["Insert the screw", " pick_up\nthe cube "])
def test_the_prompt_equals_lerobots(task):
    state = np.array([-1.5, -1, -0.3, 0, 0.999, 1, 7])
    step = {
        TransitionKey.OBSERVATION: {"observation.state": torch.tensor(state[None])},
        TransitionKey.COMPLEMENTARY_DATA: {"task": [task]},
    }
    result = Pi05PrepareStateTokenizerProcessorStep()(step)
    assert [prompt_text(task, state)] == result[TransitionKey.COMPLEMENTARY_DATA]["task"]


def test_our_tokenizer_has_a_token_for_each_bin_and_word():
    encoding = word_tokenizer(["Insert the screw"]).encode(
        prompt_text("insert THE nail.", np.array([-2, 1]))
    )
    assert " ".join(encoding.tokens) == "task insert the <unknown> state -1 255 action"
    assert encoding.ids[5:7] == [0, 256]
