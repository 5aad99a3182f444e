import numpy as np
import torch

from deconfound import hub
from deconfound.ddnet.confounders import image_dictionary, text_dictionary
from deconfound.ddnet.word_features import embed_words
from deconfound.ddnet.words import count_nouns

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CPU = torch.device("cpu")


def test_the_image_dictionary_is_each_classs_mean_feature_in_frequency_order(make_store):
    store = make_store(
        {
            "a": (["dog", "person", "person"], np.array([[9.0], [5], [1], [2]])),
            "b": (["person", "", "car"], np.array([[9.0], [6], [0], [7]])),
            "not in training": (["dog"] * 5, np.ones((6, 1))),
        }
    )
    dictionary = image_dictionary(["a", "b", "a"], store, size=100)
    assert (dictionary.names, dictionary.counts) == (["person", "car", "dog"], [3, 1, 1])
    assert dictionary.entries.tolist() == [[3], [7], [5]]
    assert dictionary.head(2).as_csv() == b"rank,confounder,count\n1,person,3\n2,car,1\n"


def test_nouns_are_counted_without_tags_verbs_or_placeholders():
    texts = ["2 is carrying a notebook toward the door", "PersonX drives to 1's door"]
    assert count_nouns([*texts, texts[1]]) == {"door": 3, "notebook": 1}
    assert count_nouns(["2 watches 1's cars as he drinks"]) == {"cars": 1}


def test_a_words_embedding_is_its_own_whatever_it_is_batched_with():
    encoder = hub.pin(ENCODER, "text_encoder")
    texts = ["in a kitchen", "in a kitchen", "in a courthouse lobby"]
    dictionary = text_dictionary(texts, lambda words: embed_words(words, encoder, CPU), size=2)
    assert dictionary.names == ["kitchen", "courthouse"]
    batched = embed_words(["kitchen", "antidisestablishmentarianism"], encoder, CPU)
    np.testing.assert_allclose(dictionary.entries[0], batched[0], atol=1e-5)
    assert not np.allclose(batched[0], batched[1], atol=0.1)
