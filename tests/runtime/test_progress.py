from deconfound.runtime.progress import Display
from deconfound.runtime.records import Step


def test_the_time_left_does_not_count_the_start_as_work(capsys):
    with Display() as display:
        for done, seconds in ((0, 0), (10, 100), (20, 140)):
            display(Step("Scoring", done, 100, seconds))
    assert capsys.readouterr().err.splitlines()[-1] == "Scoring: 20/100, 0.25/s, 0:05:20 left"
