# VisualCOMET and VCR as they are distributed. To use VisualCOMET's published features in place of
# computing any, add `features: ../data/features` to `data`.
method: ddnet
data: {format: visualcomet, root: ../data/visualcomet, images: ../data/vcr1images}
ddnet: {backbone: openai-community/gpt2, confounders: 100, routing: learned}
decoding: {strategy: beam}
train: {epochs: 30}
