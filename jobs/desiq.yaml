# Table 1's second column, on a seeded reconstruction of DeSIQ-2.0.
method: dcvc
data: {format: socialiq, root: ../data/siq2, perturb: riwa}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video, subtitles]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: gated, alpha: 0.1}
vcda: {noise: gumbel, output_scale: 1.0, prior_scale: 0.1, count: 10}
evaluate: {paper_head: true}
