import numpy as np

from deconfound.data.question_sets import read_splits
from deconfound.data.question_settings import QuestionData
from deconfound.dcvc.familiarity import Profile, distance_notes
from deconfound.scoring.arrays import normalised


def notes(training, new, sharpening=1):
    def profile(questions, factor):
        logits = np.array([q.logits_full or [0.0] * len(q.options) for q in questions])
        return Profile.of(questions, normalised(factor * logits))

    return " ".join(distance_notes(profile(training, 1), profile(new, sharpening), "They"))


def test_other_data_is_far_and_more_of_the_same_is_not(real_data):
    def read(**keys):
        return read_splits(QuestionData(**keys)).questions.values()

    train, val = read(train=real_data / "mmbench/train.jsonl", val=real_data / "mmbench/val.jsonl")
    (oodcv,) = read(val=real_data / "transfer/oodcv_llava-v1.6-34b.jsonl")
    social, social_val = read(format="socialiq", root=real_data / "socialiq2")
    (nextqa,) = read(format="nextqa", root=real_data / "nextqa")
    for own, same in ((train, val), (social, social_val)):
        assert not any(notes(own, same[:count]) for count in (1, 5, 30, 200, None))
    assert "wording" in notes(train, oodcv) and "wording" in notes(train, oodcv[:100])
    assert "wording" in notes(social, nextqa) and "number of options" in notes(social, nextqa)
    assert "confidence" in notes(train, val, 0.2) and "wording" not in notes(train, val, 0.2)
