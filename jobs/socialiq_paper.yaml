# Table 1's Video-LLaVA + DCVC with the paper's own head and settings. Read the row dc_vcda.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer:
  model: LanguageBind/Video-LLaVA-7B-hf
  inputs: [video, subtitles]
  frames: 8
  instruction: Answer with the option's letter from the given choices directly.
  answer_prefix: ""
calibrator: {encoder: FacebookAI/roberta-base, head: paper, alpha: 0.1, temperature: 0.1}
vcda: {noise: gumbel, output_scale: 1.0, prior_scale: 0.1, count: 10, threshold: 0, weight: 1}
train: {learning_rate: 1.0e-5, weight_decay: 0.01, batch_size: 16}
