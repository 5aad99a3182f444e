# The DDNet paper's KM-BART row. It pretrains on the training events; for other captions, set kmbart.captions,
# and kmbart.generator to write their sentences. Add ddnet.routing=learned for the intervention.
method: ddnet
data: {format: visualcomet, root: ../data/visualcomet, images: ../data/vcr1images}
regions: {model: torchvision/fasterrcnn_resnet50_fpn}
ddnet: {backbone: facebook/bart-base, routing: none, lengths: {place: 0}}
kmbart: {tasks: [kcg, mlm, mrm, ap, rp], threshold: 3.5}
decoding: {strategy: greedy}
train: {epochs: 30}
