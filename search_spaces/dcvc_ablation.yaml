# The DCVC paper's Table 2: with and without the MSE term and VCDA. Use --grid.
calibrator.alpha: {choices: [0.0, 0.1]}
vcda.rounds: {choices: [0, 1]}
