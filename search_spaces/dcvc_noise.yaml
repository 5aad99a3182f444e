# The DCVC paper's Table 3. Use --grid.
vcda.noise: {choices: [gumbel, logistic, gaussian]}
