"""Checkpoints that LeRobot's code saves from random weights, and its own way of running them."""

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05
from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from benchmarks.random_models import scramble
from evorl.policy.inference import Query
from evorl.policy.prompt import word_tokenizer
from tests.rigs import TASK, sim_rig
from tests.robot_runtime.bench import HOME

RIG = sim_rig().interface
KEYS = [f"observation.images.{camera}" for camera in RIG.cameras]
NAMES = list(RIG.joint_units)
VOCABULARY = 300


def shrink(monkeypatch):
    """LeRobot has no setting for a smaller model. The prefix's width and the 8 heads are fixed."""
    for module in (modeling_pi05, modeling_pi0):

        def gemma(variant, module=module):
            return module.GemmaConfig(2048 if variant == "gemma_2b" else 32, 2, 48, 8, 1, 32)

        def shrunk(config, build=module.PaliGemmaForConditionalGenerationWithPiGemma):
            config.text_config.vocab_size = VOCABULARY
            config.vision_config.hidden_size, config.vision_config.num_hidden_layers = 32, 2
            return build(config=config)

        monkeypatch.setattr(module, "get_gemma_config", gemma)
        monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)


def save_tokenizer(folder):
    tokenizer = word_tokenizer([TASK])
    tokenizer.add_special_tokens(["<pad>", "<bos>"])
    start = [("<bos>", tokenizer.token_to_id("<bos>"))]
    tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=start)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    return str(folder)


def features(keys=KEYS, size_px=(48, 64)):
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, *size_px)) for key in keys}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (14,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (14,))}
    return {"input_features": inputs, "output_features": outputs, "device": "cpu"}


def statistics():
    """An action's range is about ±1, so that an error in degrees is the model's own error."""
    stats = {
        key: {"mean": torch.full((3, 1, 1), 0.4), "std": torch.ones(3, 1, 1) / 4} for key in KEYS
    }
    for key, centre, reach in (("observation.state", HOME, 30), ("action", HOME / 50, 1)):
        centre, reach = torch.tensor(centre).float(), reach * torch.linspace(0.8, 1.2, 14)
        stats[key] = {"mean": centre, "std": reach, "q01": centre - reach, "q99": centre + reach}
        stats[key] |= {"min": centre - 2 * reach, "max": centre + 2 * reach}
    return stats


def save(folder, config, renames=None, *, has_statistics=True, initialise=scramble):
    torch.manual_seed(0)
    initialise(get_policy_class(config.type)(config)).save_pretrained(folder)
    before, after = make_pre_post_processors(
        config, dataset_stats=statistics() if has_statistics else None
    )
    before.steps[0].rename_map = renames or {}
    before.save_pretrained(folder), after.save_pretrained(folder)
    return folder


def query(prefix_steps=0, delay_steps=0, size_px=(48, 64), moments=1):
    random = np.random.default_rng(prefix_steps)
    images = random.integers(256, size=(moments, 3, *size_px, 3), dtype=np.uint8)
    states = HOME + random.uniform(-20, 20, (moments, 14))
    prefix = random.uniform(-1, 1, (prefix_steps, 14)) + HOME / 50
    return Query(list(map(list, images)), states, TASK, prefix, delay_steps, seed=7)


def relative_query(*arguments, **options):
    asked = query(*arguments, **options)
    return asked._replace(prefix=asked.prefix + asked.states[-1] * ([1] * 6 + [0] + [1] * 6 + [0]))


class Reference:
    """As LeRobot's own rollout does it."""

    def __init__(self, folder, **settings):
        config = PreTrainedConfig.from_pretrained(folder)
        vars(config).update({"device": "cpu"} | settings)
        self.policy = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
        self.before, self.after = make_pre_post_processors(config, folder)

    def batch(self, asked, moment=-1, keys=KEYS):
        images = (torch.from_numpy(it).permute(2, 0, 1) / 255 for it in asked.images[moment])
        state = torch.tensor(asked.states[moment]).float()
        observation = dict(zip(keys, images, strict=False)) | {"observation.state": state}
        return self.before(observation | {"task": asked.task})

    def actions(self, asked, rtc=None, keys=KEYS, **options):
        batch = self.batch(asked, keys=keys)
        if hasattr(self.policy, "init_rtc_processor"):
            self.policy.config.rtc_config = rtc
            self.policy.init_rtc_processor()
        if len(asked.prefix):
            steps = {type(step): step for step in self.before.steps}
            relative = steps.get(RelativeActionsProcessorStep)
            is_relative = bool(relative and relative.enabled)
            options["inference_delay"] = asked.delay_steps
            options["prev_chunk_left_over"] = reanchor_relative_rtc_prefix(
                torch.tensor(asked.prefix).float(),
                torch.tensor(asked.states[-1]).float() * is_relative,
                relative or RelativeActionsProcessorStep(),
                steps[NormalizerProcessorStep],
                "cpu",
            )
        torch.manual_seed(asked.seed)
        return self.after(self.policy.predict_action_chunk(batch, **options))[0].double().numpy()
