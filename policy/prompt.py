"""π0.5's prompt, which carries the state as text, and a tokenizer for new models."""

from collections.abc import Iterable

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from evorl.spec.arrays import Vector

STATE_BINS = 256
UNKNOWN = "<unknown>"
_BIN_EDGES = np.linspace(-1, 1, STATE_BINS + 1)[:-1]
BIN_WORDS = [str(number) for number in range(-1, STATE_BINS)]  # −1 is below the range


def prompt_text(task: str, normalised_state: Vector) -> str:
    task = task.strip().replace("_", " ").replace("\n", " ")
    bins = np.digitize(normalised_state, _BIN_EDGES) - 1
    return f"Task: {task}, State: {' '.join(map(str, bins.tolist()))};\nAction: "


def with_advantage(task: str, is_positive: bool = True) -> str:
    """As RECAP conditions a policy."""
    return f"{task.strip()}\nAdvantage: {'positive' if is_positive else 'negative'}"


def word_tokenizer(tasks: Iterable[str], earlier: Tokenizer | None = None) -> Tokenizer:
    """One token for each state bin, in order, and one for each word. Earlier ones stay put."""
    known = earlier.get_vocab() if earlier else {}
    lower_case = normalizers.Lowercase()
    split = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(r"[,.:;!?]"), "removed"), pre_tokenizers.WhitespaceSplit()]
    )
    text = lower_case.normalize_str(" ".join(prompt_text(task, np.zeros(1)) for task in tasks))
    words = dict.fromkeys(
        [
            *BIN_WORDS,
            *sorted(known, key=known.__getitem__),
            UNKNOWN,
            *(word for word, _ in split.pre_tokenize_str(text)),
        ]
    )
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, UNKNOWN))
    tokenizer.normalizer, tokenizer.pre_tokenizer = lower_case, split
    return tokenizer
