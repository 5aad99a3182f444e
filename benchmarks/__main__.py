"""Times each path beside its baseline, checks that they agree, and writes bench.json.

python -m benchmarks [--data FOLDER] [--gguf FILE] [--device cuda] [--only NAME ...]
"""

import argparse
import importlib
import json
import os
from pathlib import Path

from benchmarks import timing
from deconfound.environment import QUIET_LIBRARIES

_MODULES = (
    "scoring",
    "audit_scoring",
    "peer_llama",
    "peer_lm_eval",
    "calibration",
    "ddnet_regions",
    "ddnet_training",
    "ddnet_generation",
    "cluster",
    "audit",
    "report",
)
_ON_REAL_DATA = ("audit_scoring", "peer_llama", "peer_lm_eval", "cluster")
_EVENTS = ("--annotations", "visualcomet/model_written_annots.json")
_REAL_INPUTS = {
    "ddnet_regions": ("--video", "clips/one-by-one-person-detection.mp4"),
    "ddnet_training": _EVENTS,
    "ddnet_generation": _EVENTS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("DECONFOUND_TEST_DATA"))
    parser.add_argument("--device", default="cpu", help="cuda uses full-size random models")
    parser.add_argument("--only", nargs="+", choices=_MODULES, default=_MODULES)
    parser.add_argument("--gguf", help="SmolVLM2-256M for llama.cpp; by default it is converted")
    options = parser.parse_args()
    os.environ.update(QUIET_LIBRARIES)
    file = Path("bench.json")
    results = json.loads(file.read_text()) if file.exists() and options.only != _MODULES else {}
    for name in options.only:
        if name in _ON_REAL_DATA and (options.device != "cpu" or not options.data):
            print(f"The rows of {name} are left out: they run on the CPU, with --data.")
            continue
        if name in ("audit", "report") and options.device != "cpu":
            continue  # it loads no model, and needs MLflow
        flag, path = _REAL_INPUTS.get(name, ("--data", ""))
        inputs = [flag, str(options.data / path)] if options.data else []
        inputs += ["--gguf", options.gguf] if options.gguf and name == "peer_llama" else []
        found = importlib.import_module(f"benchmarks.{name}").main(
            ["--device", options.device, *inputs]
        )
        timing.show(found)
        results |= found
        file.write_text(json.dumps(results, indent=1))


main()
