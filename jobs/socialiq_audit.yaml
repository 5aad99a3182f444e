# The main run with every extra scoring condition of the bias audit.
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
evaluate: {pride: true, conditions: [video, subtitles, other_context, shuffled]}
