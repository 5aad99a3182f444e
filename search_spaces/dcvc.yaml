# The MSE term's weight and VCDA's noise.
calibrator.alpha: {low: 0.001, high: 3.0, log: true}
vcda.noise: {choices: [gumbel, logistic, gaussian]}
vcda.output_scale: {low: 0.25, high: 4.0, log: true}
vcda.prior_scale: {low: 0.01, high: 1.0, log: true}
vcda.count: {low: 1, high: 30}
