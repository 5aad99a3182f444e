"""The files that make a saved model's folder a complete MLflow model, which can be served."""

import io
import json
import platform
import re
import zipfile
from functools import cache
from importlib.metadata import metadata, requires, version
from pathlib import Path

import yaml

import deconfound
from deconfound.pipelines.method import Interface

_EXAMPLE, _SERVING_EXAMPLE = "input_example.json", "serving_input_example.json"


def mlflow_files(interface: Interface) -> dict[str, bytes]:
    """Returns MLmodel with the signature, an input example, and the environment's files.

    deconfound is on no package index, so the environment installs the wheel that is among them.
    """
    wheel, python = (
        f"wheels/deconfound-{deconfound.__version__}-py3-none-any.whl",
        platform.python_version(),
    )
    needs = [line for line in requires("deconfound") or () if "extra ==" not in line]
    names = (re.split(r"[^\w.-]", line)[0] for line in needs)
    pinned = [f"{name}=={version(name).partition('+')[0]}" for name in names] + [wheel]
    rows = {"columns": list(interface.example), "data": [list(interface.example.values())]}
    model = {
        "flavors": {
            "python_function": {
                "loader_module": "deconfound.pipelines.pyfunc",
                "python_version": python,
                "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            }
        },
        "mlflow_version": version("mlflow"),
        "signature": {
            "inputs": json.dumps(interface.inputs),
            "outputs": json.dumps(interface.outputs),
        },
        "saved_input_example_info": {
            "artifact_path": _EXAMPLE,
            "serving_input_path": _SERVING_EXAMPLE,
            "type": "dataframe",
            "pandas_orient": "split",
        },
    }
    conda = {"name": "deconfound", "channels": ["conda-forge"]}
    texts = {
        "MLmodel": yaml.safe_dump(model),
        _EXAMPLE: json.dumps(rows),
        _SERVING_EXAMPLE: json.dumps({"dataframe_split": rows}),
        "requirements.txt": "".join(f"{line}\n" for line in pinned),
        "python_env.yaml": yaml.safe_dump(
            {
                "python": python,
                "build_dependencies": ["pip"],
                "dependencies": ["-r requirements.txt"],
            }
        ),
        "conda.yaml": yaml.safe_dump(
            conda | {"dependencies": [f"python={python}", "pip", {"pip": pinned}]}
        ),
    }
    return {name: text.encode() for name, text in texts.items()} | {wheel: _wheel(tuple(needs))}


@cache
def _wheel(needs: tuple[str, ...]) -> bytes:
    """Packs the code that is running. The same code gives the same bytes."""
    root, info = Path(deconfound.__file__).parent, f"deconfound-{deconfound.__version__}.dist-info"
    sources = (file for file in sorted(root.rglob("*")) if "__pycache__" not in file.parts)
    files = {f.relative_to(root.parent).as_posix(): f.read_bytes() for f in sources if f.is_file()}
    about = ["Metadata-Version: 2.1", "Name: deconfound", f"Version: {deconfound.__version__}"]
    about += [f"Requires-Python: {metadata('deconfound')['Requires-Python']}"]
    about += [f"Requires-Dist: {line}" for line in needs]
    files[f"{info}/METADATA"] = "".join(f"{line}\n" for line in about).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{info}/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
