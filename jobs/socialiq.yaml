# The DCVC paper's main run (Table 1): Video-LLaVA on Social-IQ 2.0. Needs a 24 GB GPU.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video, subtitles]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: gated, alpha: 0.1}
vcda: {noise: gumbel, output_scale: 1.0, prior_scale: 0.1, count: 10}
evaluate: {paper_head: true}
