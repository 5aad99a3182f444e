# The DDNet paper's Table 2: + Image confounder.
method: ddnet
data: {format: visualcomet, root: ../data/visualcomet, images: ../data/vcr1images}
regions: {model: torchvision/fasterrcnn_resnet50_fpn}
ddnet: {backbone: openai-community/gpt2, confounders: 100, routing: image}
decoding: {strategy: beam}
train: {epochs: 30, batch_size: 24, learning_rate: 5.0e-5}
