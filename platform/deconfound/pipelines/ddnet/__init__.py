"""DDNet on the runtime. Begin with `stages`."""
