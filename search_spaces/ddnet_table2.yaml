# The DDNet paper's Table 2. Use --grid.
ddnet.routing: {choices: [none, event, place, image, reference]}
