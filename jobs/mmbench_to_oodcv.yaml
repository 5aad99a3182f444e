# Transfer: calibrates one model's logits on MMBench, and reports on OODCV too.
method: dcvc
data: {format: table, train: ../data/transfer/mmbench_Qwen-VL-Chat.jsonl}
transfer:
  oodcv: {format: table, val: ../data/transfer/oodcv_Qwen-VL-Chat.jsonl}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
