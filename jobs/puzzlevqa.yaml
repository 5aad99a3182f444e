# Picture questions in a table of their own, with answers given as text. It is divided by image.
method: dcvc
data: {format: table, val: ../data/puzzlevqa/questions.jsonl}
scorer: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, processor: {do_image_splitting: false}}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
train: {holdout: 0.25}
