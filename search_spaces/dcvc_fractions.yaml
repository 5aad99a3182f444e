# The DCVC paper's Figure 5. Use --grid --score-all, since the holdout shrinks with the fraction.
data.train_fraction: {choices: [0.3, 0.6, 0.9, 1.0]}
