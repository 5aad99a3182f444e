# Table 1's MMTC-ESC: the row mmtc. It reuses socialiq.yaml's scores.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video, subtitles]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: gated, alpha: 0.1}
mmtc:
  model: FacebookAI/roberta-large
  video_encoder: MCG-NJU/videomae-base-finetuned-kinetics
  audio_encoder: facebook/wav2vec2-base-960h
  contrastive_weight: 0.1
