import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deconfound.data.subtitles import read_subtitles
from deconfound.errors import MediaError
from tests.media import write_subtitles

YOUTUBE = """WEBVTT
Kind: captions

NOTE made by a machine

00:00:00.000 --> 00:00:02.000 align:start position:0%
\x20
so<00:00:00.500><c> you</c><00:00:01.000><c> came</c>

00:00:02.000 --> 00:00:02.010 align:start position:0%
so you came
\x20

cue-3
00:00:02.010 --> 00:00:04.000 align:start position:0%
so you came
<v Ann>Tom</v><c.colorE5E5E5> &amp; me</c>

NOTE the end
"""


def read(folder, text, name="s.vtt"):
    (folder / name).write_bytes(text.encode())
    return read_subtitles(str(folder / name))


def test_youtube_captions(tmp_path):
    assert read(tmp_path, YOUTUBE) == "so you came Tom & me"
    assert read(tmp_path, "\ufeff" + YOUTUBE.replace("\n", "\r\n")) == "so you came Tom & me"


def test_srt_keeps_what_a_speaker_repeats(tmp_path):
    text = "1\n00:00:01,000 --> 00:00:02,000\n<i>No.</i>\n\n2\n00:00:02,000 --> 00:00:03,000\nNo.\n"
    assert read(tmp_path, text, "s.srt") == "No. No."


def test_a_span_selects_cues(tmp_path):
    file = write_subtitles(tmp_path / "s.vtt", "zero", "one", "two", "three")
    assert read_subtitles(file, 1, 3) == "one two"


def test_other_files_are_refused(tmp_path):
    assert read(tmp_path, "WEBVTT\n") == ""
    with pytest.raises(MediaError, match="not WebVTT or SRT"):
        read(tmp_path, "<html>Not found</html>")


LINE = st.lists(st.sampled_from(["no", "yes", "I", "café", "it's"]), min_size=1, max_size=5).map(
    " ".join
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(LINE, min_size=1, max_size=8), st.sampled_from([" ", "\n"]), st.booleans())
def test_rolling_captions_give_each_line_once(tmp_path_factory, lines, joint, doubles_the_end):
    cues = ["WEBVTT"]
    for i, line in enumerate(lines):
        cues.append(
            f"00:00:{i:02}.010 --> 00:00:{i + 1:02}.000\n{joint.join(lines[max(0, i - 1) : i + 1])}"
        )
        cues.append(f"00:00:{i + 1:02}.000 --> 00:00:{i + 1:02}.010\n{line}")
    text = "\n\n".join(cues) + f" {lines[-1]}" * doubles_the_end + "\n"
    assert read(tmp_path_factory.mktemp("vtt"), text) == " ".join(lines)
