# Social-IQ 2.0 without its videos, for a CPU: a small model reads the subtitles.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, inputs: [subtitles]}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2}
train: {epochs: 2}
evaluate: {pride: true, conditions: [other_context]}
