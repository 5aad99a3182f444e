"""The DCVC paper's other trained systems, which read stored features of video and sound."""
