"""DCVC on the runtime. Begin with `stages`."""
