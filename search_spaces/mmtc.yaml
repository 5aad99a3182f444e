# MMTC-ESC's contrastive terms and rate, for jobs/mmtc.yaml. The objective is its own holdout loss.
mmtc.contrastive_weight: {choices: [0.0, 0.1, 0.3]}
mmtc.learning_rate: {low: 1.0e-6, high: 3.0e-5, log: true}
