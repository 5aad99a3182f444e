"""On the path of the tests' Ray nodes: the CPU does the work of the GPUs that they claim to have.

While the file that `REAL_GPUS_WHILE` names exists, a process that starts sees the truth.
"""

import os

if not os.path.exists(os.environ.get("REAL_GPUS_WHILE", "")):
    from deconfound.runtime import gpu

    gpu.device_for, gpu.why_unusable = lambda gpus: "cpu", lambda: None
    gpu.describe = lambda: "a pretend GPU"
