# Table 1's T5-small with video and audio features: the row t5_multimodal. It reuses socialiq.yaml's scores.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video, subtitles]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: gated, alpha: 0.1}
t5_multimodal:
  model: google-t5/t5-small
  video_encoder: google/vit-base-patch16-224
  audio_encoder: facebook/wav2vec2-base-960h
