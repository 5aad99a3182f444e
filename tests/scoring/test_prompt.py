from deconfound import hub
from deconfound.scoring import prompt
from deconfound.scoring.chat import Chat
from deconfound.scoring.loading import load_processor
from deconfound.scoring.settings import ScorerSettings

TEXT_BY_VERSION = {
    1: "<|user|>A note.\nSubtitles: Hello.\nQuestion: Why?\nChoices:\nA. this\nB. that\n"
    "Answer with the letter.<|end|><|assistant|> Answer:"
}


def test_the_prompts_text_changes_only_with_its_version(tiny):
    """Stored scores are keyed by the version, so other wording under it would serve wrong ones."""
    settings = ScorerSettings(model=tiny("llava"))
    config, processor = load_processor(hub.pin(settings.model, "scorer.model"), settings)
    material = prompt.Material(subtitles="Hello.", text="A note.")
    ask = prompt.Ask("Why?", ("this", "that"))
    text = Chat(processor, config, settings).render(material, prompt.passage(material), ask)
    assert text == TEXT_BY_VERSION[prompt.VERSION]
