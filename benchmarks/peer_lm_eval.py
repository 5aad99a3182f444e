"""Text questions beside lm-evaluation-harness's transformers back end, at its best batch size.

python -m benchmarks.peer_lm_eval --data FOLDER
"""

import importlib.util
from collections.abc import Sequence

import numpy as np
import transformers
from scipy.special import logsumexp, softmax

from benchmarks import scoring_work as work
from benchmarks import timing
from deconfound.data.questions import LETTERS
from deconfound.scoring.extraction import Request
from deconfound.scoring.letters import spellings
from deconfound.scoring.prompt import passage, read_material

_BATCH_SIZES = (1, 4, 16)


def _harness(local: work.Local, size: int):
    """The same weights as a plain causal model, which is what the harness takes."""
    from lm_eval.models.huggingface import HFLM

    model = transformers.LlamaForCausalLM(local.model.config.text_config).eval()
    model.model.load_state_dict(local.model.model.text_model.state_dict())
    model.lm_head.load_state_dict(local.model.lm_head.state_dict())
    return HFLM(model, tokenizer=local.processor.tokenizer, batch_size=size, max_length=8192)


def _scores(harness, chat, requests: Sequence[Request]) -> list[np.ndarray]:
    """It runs each prompt once for all of its letters."""
    from lm_eval.api.instance import Instance

    asked = []
    for context, ask in requests:
        prompt = chat.render(material := read_material(context, 1), passage(material), ask)
        texts = [text for letter in LETTERS[: len(ask.options)] for text in spellings(letter)]
        asked += [Instance("loglikelihood", {}, (prompt, text), 0) for text in texts]
    found = iter(logp for logp, _ in harness.loglikelihood(asked, disable_tqdm=True))
    return [
        softmax([logsumexp([next(found), next(found)]) for _ in ask.options]) for _, ask in requests
    ]


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    if not importlib.util.find_spec("lm_eval"):
        print("peer_lm_eval is left out: `pip install lm-eval`.")
        return {}
    scorer = work.Local()
    requests = work.full_and_blind(work.subtitle_questions(timing.parse(argv, __doc__).data))
    work.probabilities(scorer, requests[-4:])  # warm-up
    tries = []
    for size in _BATCH_SIZES:
        harness = _harness(scorer, size)
        with work.counting(harness.model) as theirs:
            seconds, expected = timing.timed(_scores, harness, scorer.load().chat, requests)
        tries.append((seconds, size, theirs["products"], expected))
    seconds, size, products, expected = min(tries)
    row = work.beside(seconds, expected, scorer, requests)
    with work.counting(scorer.model) as ours:
        work.probabilities(scorer, requests)
    return {"peer_lm_eval": row | {"batch_size": size, "cap": products / ours["products"]}}


if __name__ == "__main__":
    timing.show(main())
