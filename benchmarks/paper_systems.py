"""Runs each of the papers' other systems end to end on Ray, with real pretrained parts.

python -m benchmarks.paper_systems FOLDER [--only crema t5_multimodal mmtc kmbart]

The data is drawn. Each clip has a question that only its picture answers and one that only its
sound does, and for CREMA one on its depth. Finished work in FOLDER is reused.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers as hf

import deconfound
from benchmarks import timing
from deconfound.data.drawn.events import draw_events
from deconfound.evaluation.table import with_interval
from testbed.sound_clips import write_table

VIT, WAV2VEC2 = "google/vit-base-patch16-224", "facebook/wav2vec2-base-960h"
_CLIPS = 60


def _clips_job(folder: Path, asked: list[str]) -> dict:
    if not (table := folder / "questions.jsonl").exists():
        folder.mkdir(parents=True)
        write_table(folder, _CLIPS, asked)
    return {
        "method": "dcvc",
        "data": {"train": str(table), "val_fraction": 0.33},
        "calibrator": {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "freeze_encoder": True},
        "train": {"holdout": 0.2, "cpus": torch.get_num_threads()},
        "evaluate": {"draws": 2},
    }


def _write_blip2(folder: Path) -> str:
    """BLIP-2's layout around ViT-base and flan-t5-small. Only the Q-Former is random."""
    if folder.exists():
        return str(folder)
    vit, language = hf.ViTModel.from_pretrained(VIT), "google/flan-t5-small"
    t5, words = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(language),
        hf.AutoTokenizer.from_pretrained(language),
    )
    sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    vision = {key: getattr(vit.config, key) for key in (*sizes, "patch_size", "layer_norm_eps")}
    qformer = dict(zip(sizes, (256, 512, 2, 4), strict=True))
    torch.manual_seed(0)
    model = hf.Blip2ForConditionalGeneration(
        hf.Blip2Config(
            vision_config=vision,
            qformer_config=qformer,
            text_config=t5.config.to_dict(),
            num_query_tokens=8,
        )
    )
    model.language_model = t5
    torch.nn.init.normal_(model.query_tokens, std=0.02)
    _copy_tower(vit, model.vision_model)
    model.save_pretrained(folder)
    pictures = hf.BlipImageProcessor(
        size={"height": 224, "width": 224}, image_mean=0.5, image_std=0.5
    )
    hf.Blip2Processor(pictures, words, 8).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def _copy_tower(vit: torch.nn.Module, tower: torch.nn.Module) -> None:
    """The two have the same layers, but BLIP-2 fuses those of the queries, keys and values."""

    def parts(network: torch.nn.Module, kind: type) -> list:
        return [
            own
            for name, own in network.named_modules()
            if isinstance(own, kind) and "pooler" not in name
        ]

    layers = iter(parts(vit, torch.nn.Linear))
    for layer in tower.encoder.layers:
        query, key, value, out, up, down = (next(layers) for _ in range(6))
        for name in ("weight", "bias"):
            fused = torch.cat([getattr(own, name) for own in (query, key, value)])
            getattr(layer.self_attn.qkv, name).copy_(fused)
        for target, source in (
            (layer.self_attn.projection, out),
            (layer.mlp.fc1, up),
            (layer.mlp.fc2, down),
        ):
            target.load_state_dict(source.state_dict())
    for kind in (torch.nn.LayerNorm, torch.nn.Conv2d):
        for target, source in zip(parts(tower, kind), parts(vit, kind), strict=True):
            target.load_state_dict(source.state_dict())
    tower.embeddings.class_embedding.copy_(vit.embeddings.cls_token)
    tower.embeddings.position_embedding.copy_(vit.embeddings.position_embeddings)
    pixels = torch.randn(1, 3, 224, 224)
    timing.largest_gap(
        *([own.eval()(pixels).last_hidden_state.numpy()] for own in (vit, tower)), 1e-2
    )


def crema(folder: Path) -> tuple[dict, str]:
    job = _clips_job(folder / "deep", ["video", "audio", "depth"])
    trained = {"pictures": {"depth": str(folder / "deep/depth")}, "audio_encoder": WAV2VEC2}
    trained |= {"fraction": 0.7, "rank": 8, "epochs": 6, "batch_size": 8, "learning_rate": 2e-3}
    scorer = {"model": _write_blip2(folder / "blip2"), "inputs": ["video", "audio"], "frames": 2}
    return job | {"scorer": scorer | {"crema": trained}}, "raw"


def t5_multimodal(folder: Path) -> tuple[dict, str]:
    own = {"spans": 2, "epochs": 12, "learning_rate": 3e-4}
    return _clips_job(folder / "clips", ["video", "audio"]) | {
        "t5_multimodal": own
    }, "t5_multimodal"


def mmtc(folder: Path) -> tuple[dict, str]:
    small = "sentence-transformers/all-MiniLM-L6-v2"
    own = {"model": small, "video_encoder": VIT, "spans": 2, "epochs": 20, "batch_size": 8}
    own |= {"emotion_model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}
    return _clips_job(folder / "clips", ["video", "audio"]) | {
        "mmtc": own | {"learning_rate": 3e-4}
    }, "mmtc"


def kmbart(folder: Path) -> tuple[dict, str]:
    if not ((data := folder / "events") / "captions.json").exists():
        draw_events(data, 40, 12, 40)
        records = json.loads((data / "test_annots.json").read_text())
        (data / "test_annots.json").unlink()
        (data / "captions.json").write_text(json.dumps(records))
    pretraining = {"captions": str(data / "captions.json"), "generator": "google/flan-t5-small"}
    pretraining |= {"prompt": "{caption}. What is the {relation}?", "threshold": 9.0}
    return {
        "method": "ddnet",
        "data": {"root": str(data), "images": str(data / "images")},
        "regions": {"size": 128},
        "ddnet": {"backbone": "facebook/bart-base", "routing": "none", "lengths": {"place": 0}},
        "kmbart": pretraining | {"epochs": 1, "batch_size": 4, "learning_rate": 5e-5},
        "train": {"epochs": 2, "batch_size": 4, "learning_rate": 1e-4},
        "decoding": {"strategy": "greedy"},
        "evaluate": {"ranked_events": 0},
    }, "ddnet"


def main() -> None:
    systems = {own.__name__: own for own in (crema, t5_multimodal, mmtc, kmbart)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=systems, default=systems)
    options = parser.parse_args()
    folder = options.folder.absolute()
    for name in options.only:
        job, row = systems[name](folder)
        result = deconfound.run(
            job | {"name": name}, out=folder / name, workspace=folder / "workspace"
        )
        own = result.rows[row]
        shown = [
            m for m in own if m in ("accuracy", "context_gain", "bleu2") or m.startswith("type/")
        ]
        print(
            name, {metric: with_interval(metric, own) for metric in shown}, *result.notes, sep="\n"
        )


if __name__ == "__main__":
    main()
