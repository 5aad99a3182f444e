# ATOMIC 2020 (Hwang et al., CC BY) in VisualCOMET's layout: events, with no image or place.
# Run it again with decoding.strategy=nucleus; both models are reused.
method: ddnet
data: {format: visualcomet, root: ../data/atomic, evaluation_limit: 600}
ddnet: {backbone: distilbert/distilgpt2, routing: learned}
train: {epochs: 2, batch_size: 32, learning_rate: 1.0e-4}
decoding: {strategy: beam, max_tokens: 16}
evaluate: {baseline: true, ranked_events: 100}
