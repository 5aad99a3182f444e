import pickle

import numpy as np
import pytest

from deconfound import hub
from deconfound.data.events import Event
from deconfound.ddnet.backbone import load_vocabulary
from deconfound.ddnet.examples import EncodedEvents, encode_sentences
from deconfound.ddnet.faults import find_faults
from deconfound.ddnet.region_store import StoredImage
from deconfound.ddnet.settings import LengthSettings
from deconfound.ddnet.shown import shown_tags
from deconfound.ddnet.vocabulary import Vocabulary, word_tokenizer


@pytest.fixture
def vocabulary():
    return Vocabulary(word_tokenizer(["waves", "at", "home", "greet"]), tagged=True)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-t5/t5-small"])
def test_real_tokenizers_give_each_person_one_token_and_read_it_back(name):
    vocabulary = load_vocabulary(hub.pin(name, "backbone"), tagged=True)
    text = "2 hands 12 the 3rd bill of $5 at 10:30 and greets 1"
    (tokens,) = vocabulary.encode([text])
    tags = {vocabulary.token(number): number for number in range(1, 100)}
    assert [tags[token] for token in tokens if token in tags] == [2, 12, 1]
    assert vocabulary.decode([*tokens, vocabulary.token("after"), vocabulary.end]) == text


def test_text_that_spells_a_special_token_stays_text():
    vocabulary = load_vocabulary(hub.pin("distilbert/distilgpt2", "backbone"), tagged=False)
    (tokens,) = vocabulary.encode(["wait 2 days <|endoftext|> <|after|>"])
    assert max(tokens) < vocabulary.end
    assert vocabulary.decode(tokens).startswith("wait 2 days")


def test_tag_n_gets_the_feature_of_box_n_minus_1(make_store, vocabulary):
    store = make_store(
        {
            "other": (["person"], np.full((2, 1), -1.0)),
            "a": (["person", "dog", "", "person", "car"], np.arange(6.0)[:, None]),
        }
    )
    event = Event("train", 0, "4 waves at 2", "home", "a", after=("greet 5",))
    context = EncodedEvents([event], vocabulary, LengthSettings(), store).context(0)
    # Box 5 is named by a reference alone, and so is not shown.
    assert context.regions[:, 0].tolist() == [0, 1, 2, 4]
    assert context.tokens[:4] == [vocabulary.token(name) for name in ("image", 1, 2, 4)]
    assert vocabulary.decode(context.tokens[4:]) == "4 waves at 2 home"


def test_a_bias_model_sees_its_own_modality_alone(make_store, vocabulary):
    store = make_store({"a": (["person", "dog"], np.arange(3.0)[:, None])})
    event = Event("train", 0, "1 waves at 2", "home", "a")
    image, text, place = (
        EncodedEvents([event], vocabulary, LengthSettings(), store, [modality]).context(0)
        for modality in ("image", "event", "place")
    )
    assert image.tokens == [vocabulary.token("image"), vocabulary.token(1)]
    assert (vocabulary.decode(text.tokens), len(text.regions)) == ("1 waves at 2", 0)
    assert (vocabulary.decode(place.tokens), len(place.regions)) == ("home", 0)


def test_people_named_by_the_event_are_kept_in_a_crowd():
    assert shown_tags(StoredImage(0, ["person"] * 30), "27 waves at 40", most=3) == [1, 2, 27]


def test_a_tag_past_the_detected_people_is_a_fault():
    events = [Event("train", 0, "1 waves at 2", image="a")]
    arguments = (events, {"a": ["person", "tv"]}, {}, [])
    assert [own.detail for own in find_faults(*arguments, detected=True)] == ["box 2 of a is a tv"]
    assert find_faults(*arguments) == []


def test_a_cut_sentence_is_not_taught_to_end(vocabulary):
    whole, cut = encode_sentences(
        [("after", "waves at"), ("after", "waves at home")], vocabulary, 2
    )
    assert whole == [*cut, vocabulary.end]


def test_the_store_is_half_precision_mapped_and_never_sent(make_store):
    store = make_store({"a": (["person"] * 499, np.ones((500, 2048)))})
    assert isinstance(store.rows, np.memmap) and store.rows.dtype == np.float16
    sent = pickle.dumps(store)
    assert len(sent) < 1000
    assert pickle.loads(sent).rows.shape == (500, 2052)
