# The DDNet paper's Table 2: Baseline. The paper took this row from VisualCOMET, which decoded by nucleus
# sampling; add decoding.strategy=nucleus for that. As it stands it shares the other rows' decoder.
method: ddnet
data: {format: visualcomet, root: ../data/visualcomet, images: ../data/vcr1images}
regions: {model: torchvision/fasterrcnn_resnet50_fpn}
ddnet: {backbone: openai-community/gpt2, confounders: 100, routing: none}
decoding: {strategy: beam}
train: {epochs: 30, batch_size: 24, learning_rate: 5.0e-5}
