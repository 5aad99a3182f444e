"""Tables as people really write them: read rightly, or refused with the cause."""

import base64
import json
import math
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from PIL import Image

from deconfound.data.media.video import read_video
from deconfound.data.question_sets import read_split
from deconfound.data.question_settings import QuestionData
from deconfound.errors import InputError
from tests.media import barred_frames, bars, write_picture
from tests.questions import read_questions
from tests.simulated import write_rows

ROW = {"question": "q", "options": ["x", "y", "z"], "answer": "B"}


@pytest.fixture
def read(tmp_path):
    """Reads rows, or a file's text, with keys of `data`. `read.notes` has the last notes."""

    def read(contents, name="q.jsonl", **keys):
        file = tmp_path / name
        if isinstance(contents, list):
            write_rows(file, contents)
        elif contents is not None:
            file.write_text(contents)
        found = read_split(str(file), "val", QuestionData(val=str(file), **keys))
        read.notes = " ".join(found.notes)
        return found.questions

    return read


def with_logits(*rows):
    return [ROW | {"logits_full": row} for row in rows]


def test_probabilities_are_not_taken_for_logits(read):
    first, _ = read(with_logits([0.7, 0.2, 0.1], [0.333, 0.333, 0.333]))
    assert np.exp(first.logits_full) == pytest.approx([0.7, 0.2, 0.1])
    assert "holds probabilities" in read.notes
    assert read(with_logits([0.7, 0.2, 0.1]), scores="logits")[0].logits_full == (0.7, 0.2, 0.1)


def test_probabilities_that_do_not_add_up_need_the_setting(read):
    rows = with_logits(*[[0.5, 0.2, 0.1]] * 10)
    with pytest.raises(InputError, match=r"looks like probabilities.*data\.scores"):
        read(rows)
    assert read(rows, scores="probabilities")[0].logits_full[0] == math.log(0.5)


@pytest.mark.parametrize("filler", [-9999, -100, -1e9, -3.4e38, -math.inf])
def test_a_filler_is_bounded_and_counted(read, filler):
    first, second, third = read(with_logits([0, -1, filler], [0, -20, filler], [0, -1, -70.5]))
    assert first.logits_full == pytest.approx((0, -1, math.log(1e-4)))
    assert (second.logits_full, third.logits_full) == ((0, -20, -20), (0, -1, -70.5))
    assert "2 rows give an option no score" in read.notes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(["c", "a", "b"], "a")], "letters or the options' text"),
        ([("102", 0), ("201", 1), ("110", 1)], "positions or the options' text"),
        ([("102", 0), ("201", 1), ("345", 2)], "positions or the options' text"),
        ([("wxyz", 1), ("wxyz", 2), ("wxyz", 3)], "counted from 1"),
        ([("xyz", "B. z")], "not the text of an option"),
    ],
)
def test_answers_that_could_mean_two_things_stop(read, rows, message):
    with pytest.raises(InputError, match=message):
        read([ROW | {"options": list(options), "answer": answer} for options, answer in rows])


def test_a_short_split_counts_as_the_training_split_does(tmp_path):
    files = {
        split: write_rows(tmp_path / f"{split}.jsonl", [ROW | {"answer": a} for a in answers])
        for split, answers in (("train", [0, 1]), ("val", [1, 2]))
    }
    assert [q.answer for q in read_questions(QuestionData(**files), False).questions] == [
        0,
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("options", "answer", "expected"),
    [
        (["A. Two mugs.", "B. A kettle."], "B", ("Two mugs.", "A kettle.")),
        (["(A) cat", "(B) dog"], "(B) dog", ("cat", "dog")),
        (["cat", "dog"], "B. dog", ("cat", "dog")),
        (["A. Lincoln", "G. Washington"], "G. Washington", ("A. Lincoln", "G. Washington")),
        (["cat", "dog", "dog"], "dog", ("cat", "dog", "dog")),
        ("['red' 'green'\n 'blue']", "green", ("red", "green", "blue")),
        ("array(['red', \"it's\"], dtype=object)", "B", ("red", "it's")),
        ("[np.str_('red'), np.str_('tan'), nan]", "B", ("red", "tan")),
        ("[ 1.5 -2.   3. ]", "B", ("1.5", "-2", "3")),
        (["red", "tan", "nan", "<NA>"], "B", ("red", "tan")),
        (["inf", "nan"], "B", ("inf", "nan")),
    ],
)
def test_options_and_answers_in_their_usual_forms(read, options, answer, expected):
    (question,) = read([ROW | {"options": options, "answer": answer}])
    assert (question.options, question.answer) == (expected, 1)


@pytest.mark.parametrize("logits", [(1.0, 2.0), (1.0, 2.0, 5.0)])
def test_a_last_option_printed_as_nan_stays_only_if_the_model_scored_it(read, logits):
    row = ROW | {"options": ["red", "tan", "nan"], "answer": "B", "logits_full": list(logits)}
    (question,) = read([row])
    assert (question.options, question.logits_full) == (("red", "tan", "")[: len(logits)], logits)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "question,A,B,E,answer\nq,x,y,z,A\n", "column `c` is missing"),
        ("q.tsv", "question\toptions\nq\t['red', 'green' 'blue']\n", "every comma"),
        ("q.tsv", 'question\tA\tB\n"Hi\tx\ty\nso"\tx\ty\n', 'line 2: a stray " joins it to line 3'),
        ("q.csv", 'question,A,B\nq,"5,6\nr,7",8\n', 'line 2: a stray " joins it to line 3'),
        ("q.json", '{\n"v0": {"why": [{"question": "q"}]}\n}', "nested under `v0`"),
        ("q.json", '[{"url": "v", "questions": [{"question": "q"}]}]', "nested under `questions`"),
        ("q.csv", "question,A,B,clip\nq,x,y,a.mp4\n", "{video: clip}"),
        ("q.csv", "question,A,B,video,start_sec\nq,x,y,a.mp4,3\n", "{start: start_sec}"),
    ],
)
def test_what_would_lose_part_of_a_question_is_refused(read, name, text, message):
    with pytest.raises(InputError) as raised:
        read(text, name)
    assert message in str(raised.value) and name in str(raised.value)


def test_a_formula_that_was_never_computed_is_refused_where_it_is_used(read, tmp_path):
    for option, note in (("=1+1", "ok"), ("2", "=1+1")):
        book = openpyxl.Workbook()
        book.active.append(["question", "A", "B", "C", "note"])
        book.active.append(["q", "x", "y", option, note])
        book.save(tmp_path / f"{note}.xlsx")
    with pytest.raises(InputError, match=r"row 2: `c` is the formula =1\+1 with no saved value"):
        read(None, "ok.xlsx")
    assert read(None, "=1+1.xlsx")[0].options == ("x", "y", "2")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(read, tmp_path, encoding):
    (tmp_path / "q.csv").write_text("question,A,B\nCafé “noir”?,£5,½\n", encoding)
    (question,) = read(None, "q.csv")
    assert (question.text, question.options) == ("Café “noir”?", ("£5", "½"))


@pytest.mark.parametrize(
    "data", ["你好吗".encode("gbk"), "Что это".encode("cp1251"), "café".encode() + b" \xe9"]
)
def test_other_encodings_are_not_read_as_western(read, tmp_path, data):
    (tmp_path / "q.csv").write_bytes(b"question,A,B\n" + data + b",x,y\n")
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        read(None, "q.csv")


def test_shards_are_read_together_and_never_alone_in_silence(tmp_path):
    (folder := tmp_path / "data").mkdir()
    files = [str(folder / f"val-{i:05}-of-00003.parquet") for i in range(3)]
    for i, file in enumerate(files):
        pandas.DataFrame([ROW | {"question": f"q{i}", "answer": i}]).to_parquet(file)

    def read(source):
        return read_questions(QuestionData(val=source), training=False)

    for source in (files, str(folder), str(folder / "val-*"), str(tmp_path / "**/*.parquet")):
        found = [(q.id, q.text, q.answer) for q in read(source).questions]
        assert found == [(f"val-{i}", f"q{i}", i) for i in range(3)]
    with pytest.raises(InputError, match="Only 1 of the 3 shards"):
        read(files[0])
    assert "Only 2 of the 3 shards" in read(files[:2]).notes[0]
    write_rows(folder / "train.jsonl", [ROW])
    with pytest.raises(InputError, match="not shards of one"):
        read(str(folder))


def test_usual_column_names_are_read_and_the_rest_listed(read, tmp_path):
    row = {"question": "q", "candidates": ["x", "y"], "video_path": "a.mp4", "start_time": 2}
    (question,) = read([row | {"end_time": 3, "source": "web"}])
    context = question.context
    assert (context.video, context.start, context.end) == (str(tmp_path / "a.mp4"), 2, 3)
    assert read.notes.endswith("these columns are ignored: source.")
    assert read([row], columns={"start": None})[0].context.start is None
    with pytest.raises(InputError, match=r"`vidoe` is not a column.*Did you mean `video`"):
        read([row], columns={"vidoe": "video_path"})


def touch(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).touch()


def test_video_names_need_no_suffix(read, tmp_path):
    touch(tmp_path, "videos/a_2.5.mkv", "videos/deep/b.mp4", "videos/a_2.mp4")
    found = read(
        [ROW | {"video": name} for name in ("a_2.5", "b")], videos=str(tmp_path / "videos")
    )
    assert [Path(q.context.video).name for q in found if Path(q.context.video).exists()] == [
        "a_2.5.mkv",
        "b.mp4",
    ]


@pytest.mark.parametrize(
    ("video", "file", "is_its"),
    [
        ("talk.mp4", "talk.2.srt", False),
        ("s2/e1.mp4", "s1/e1.srt", False),
        ("clip_1.5", "clip_1.srt", False),
        ("clip_1.5.mp4", "clip_1.5.srt", True),
        ("clips/talk.mp4", "talk.en-GB.vtt", True),
        ("clips/s2/e1.mp4", "s2/e1.ass", True),
    ],
)
def test_a_video_gets_its_own_subtitles_alone(read, tmp_path, video, file, is_its):
    touch(tmp_path / "subs", file)
    (question,) = read([ROW | {"video": video}], subtitles=str(tmp_path / "subs"))
    assert Path(question.context.subtitles).exists() == is_its


def test_one_subtitle_file_cannot_serve_two_videos(read, tmp_path):
    touch(tmp_path / "subs", "e1.srt")
    with pytest.raises(InputError, match="could be the subtitles of s1/e1 or of s2/e1"):
        read([ROW | {"video": f"s{i}/e1.mp4"} for i in (1, 2)], subtitles=str(tmp_path / "subs"))


def test_a_span_in_a_folder_of_frames_needs_and_uses_their_rate(read, tmp_path):
    (tmp_path / "show").mkdir()
    for i, frame in enumerate(barred_frames(30)):
        Image.fromarray(frame).save(tmp_path / f"show/{i}.png")
    row = ROW | {"video": "show", "start": 4, "end": 6}
    with pytest.raises(InputError, match=r"Set data\.frame_rate"):
        read([row])
    for (question,) in (read([row], frame_rate=3), read([row | {"frame_rate": 3}])):
        own = question.context
        assert bars(read_video(own.video, 2, own.start, own.end, own.frame_rate).frames) == [13, 16]


def encoded(folder, colour):
    return base64.b64encode(Path(write_picture(folder / "p.png", colour)).read_bytes()).decode()


def test_all_of_a_questions_images_are_kept(read, tmp_path):
    cells = [encoded(tmp_path, colour) for colour in ("black", "white")]
    rows = [{"image": str(cells)}, {"image_1": cells[0], "image_2": cells[1], "image_3": None}]
    for question in read([ROW | row for row in rows]):
        assert question.context.images == tuple(map(base64.b64decode, cells))
    (question,) = read([ROW | {"image": json.dumps(["a.png", "b.png"])}])
    assert question.context.files == [str(tmp_path / "a.png"), str(tmp_path / "b.png")]


def test_joined_files_whose_index_restarts_keep_their_own_pictures(read, tmp_path):
    red, blue = encoded(tmp_path, "red"), encoded(tmp_path, "blue")
    rows = [(0, red), (1, "0"), (0, blue), (1, "0")]
    found = read([ROW | {"index": index, "image": image} for index, image in rows])
    assert [q.context.image for q in found] == [base64.b64decode(c) for c in (red, red, blue, blue)]
    with pytest.raises(InputError, match="several rows with different pictures"):
        read([ROW | {"index": index, "image": image} for index, image in [(5, "0"), *rows]])


def test_a_hint_beside_a_context_is_shown_too(read):
    (question,) = read([ROW | {"context": "A story.", "hint": "Look left.", "A": "stray"}])
    assert question.context.text == "A story.\nLook left." and "ignored: a." in read.notes


def test_each_shards_scores_are_judged_alone(tmp_path):
    rows = with_logits([0.5, 0.25, 0.25], [2, 1, 0])
    files = [write_rows(tmp_path / f"{i}.jsonl", [row]) for i, row in enumerate(rows)]
    found = read_questions(QuestionData(val=files), training=False).questions
    assert [question.logits_full[0] for question in found] == [math.log(0.5), 2]
