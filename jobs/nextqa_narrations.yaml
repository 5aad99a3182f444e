# NExT-QA's validation split, divided by video, for a CPU: a text model reads captions of each video.
method: dcvc
data: {format: nextqa, root: ../data/nextqa, subtitles: ../data/nextqa/narrations, val_fraction: 0.3}
scorer: {model: google/flan-t5-base, inputs: [subtitles], max_tokens: 192}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
evaluate: {paper_head: true}
