import os
import subprocess
import sys


def test_a_hub_timeout_that_means_never_is_one_that_the_system_can_wait():
    code = (
        "import deconfound, os, selectors, huggingface_hub.constants as c; "
        "s = selectors.DefaultSelector(); s.register(os.pipe()[1], selectors.EVENT_WRITE); "
        "s.select(c.HF_HUB_ETAG_TIMEOUT); print(c.HF_HUB_DOWNLOAD_TIMEOUT)"
    )
    variables = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "30"}
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
    assert output.strip() == b"30"
