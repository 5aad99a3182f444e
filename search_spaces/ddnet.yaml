# The dictionaries' size N, and how one is chosen for each event.
ddnet.confounders: {low: 10, high: 400, log: true}
ddnet.routing: {choices: [learned, reference, weighted]}
