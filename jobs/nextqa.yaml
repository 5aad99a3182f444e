# The DCVC paper's Figure 6: Video-LLaVA on NExT-QA.
method: dcvc
data: {format: nextqa, root: ../data/nextqa}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: gated, alpha: 0.1}
vcda: {noise: gumbel, output_scale: 1.0, prior_scale: 0.1, count: 10}
evaluate: {paper_head: true}
