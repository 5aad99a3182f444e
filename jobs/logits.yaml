# Calibrates a model that runs elsewhere, such as CREMA or an API, from a table of its option logits.
method: dcvc
data: {format: table, train: ../data/logits/train.jsonl, val: ../data/logits/val.jsonl}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
evaluate: {paper_head: true}
