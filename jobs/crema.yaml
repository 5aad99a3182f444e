# Table 1's CREMA on Social-IQ 2.0: fine-tuned (the row raw), and with DCVC (dc_vcda).
# For its zero-shot rows, add scorer.crema=null 'scorer.inputs=[video, subtitles]'.
method: dcvc
data: {format: socialiq, root: ../data/siq2}
scorer:
  model: Salesforce/blip2-flan-t5-xl
  inputs: [video, audio, subtitles]
  frames: 4
  crema: {fraction: 0.5, rank: 64}
calibrator: {encoder: FacebookAI/roberta-base, head: paper, alpha: 0.1}
vcda: {noise: gumbel, output_scale: 1.0, prior_scale: 0.1, count: 10}
