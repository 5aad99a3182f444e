"""Small models with random weights, built from each family's own classes. Nothing is downloaded."""

from functools import partial
from pathlib import Path

import tokenizers
import torch
import transformers as hf

CHAT = (
    "{% for m in messages %}<|user|>{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else MARKS[part.type] }}"
    "{% endfor %}{% endif %}<|end|>{% endfor %}<|assistant|>\n"
)
_SPECIAL = ["<pad>", "<s>", "</s>", "<image>", "<video>", "<|user|>", "<|end|>", "<|assistant|>"]
_SPECIAL += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_SPECIAL += ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
_SPECIAL += ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
_CORPUS = [
    "Question: What color is the sun? the leaves of the tree, sky, grass. Choices: Subtitles:",
    "Answer with the letter. Answer: A B C D green blue yellow red purple orange",
    "What is odd about this, usually like? In general, how would surprising be",
]
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_TEXT = _SIZES | {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2}
_VISION = _SIZES | {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
_T5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
_AUDIO = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
LLAMA_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
LLAMA_7B |= {"num_attention_heads": 32, "vocab_size": 32064, "max_position_embeddings": 4096}
CLIP_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}
CLIP_LARGE |= {"num_attention_heads": 16, "image_size": 224, "patch_size": 14}
_SQUARE = {"height": 32, "width": 32}


def tokenizer(**named: str) -> hf.PreTrainedTokenizerFast:
    model = tokenizers.ByteLevelBPETokenizer()
    model.train_from_iterator(_CORPUS * 3, 500, special_tokens=_SPECIAL, show_progress=False)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=model._tokenizer,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=named,
    )


def _chat(**marks: str) -> str:
    return f"{{% set MARKS = {marks} %}}{CHAT}"


def _ids(words) -> dict:
    return {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def _causal(kind, **more):
    words = tokenizer()
    words.chat_template = _chat() if kind is hf.LlamaConfig else None
    return hf.AutoModelForCausalLM.from_config(kind(**_ids(words), **more)), words


def _t5():
    words = tokenizer()
    config = hf.T5Config(**_T5, vocab_size=len(words), decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config), words


def _bert():
    words = tokenizer()
    sizes = _SIZES | {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}
    return hf.BertModel(hf.BertConfig(**sizes, vocab_size=len(words))), words


def video_llava(text: dict = _TEXT, vision: dict = _VISION):
    words = tokenizer(image_token="<image>", video_token="<video>")
    side = vision["image_size"]
    crop = {"size": {"shortest_edge": side}, "crop_size": {"height": side, "width": side}}
    processor = hf.VideoLlavaProcessor(
        hf.VideoLlavaImageProcessor(**crop),
        hf.VideoLlavaVideoProcessor(**crop),
        words,
        patch_size=vision["patch_size"],
    )
    config = hf.VideoLlavaConfig(
        vision_config=hf.CLIPVisionConfig(**vision),
        text_config=hf.LlamaConfig(**_ids(words) | text),
        image_token_index=words.image_token_id,
        video_token_index=words.video_token_id,
    )
    return hf.VideoLlavaForConditionalGeneration(config), processor


def _llava():
    """An image model, which takes a video as its frames."""
    words = tokenizer(image_token="<image>")
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=_SQUARE)
    processor = hf.LlavaProcessor(
        images, words, 8, "default", _chat(image="<image>"), num_additional_image_tokens=1
    )
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**_VISION),
        text_config=hf.LlamaConfig(**_TEXT, **_ids(words)),
        image_token_index=words.image_token_id,
    )
    return hf.LlavaForConditionalGeneration(config), processor


def _llava_onevision():
    words = tokenizer(image_token="<image>", video_token="<video>")
    grids = {"image_grid_pinpoints": [[32, 32], [32, 64], [64, 64]]}
    processor = hf.LlavaOnevisionProcessor(
        image_processor=hf.LlavaOnevisionImageProcessor(size=_SQUARE, **grids),
        video_processor=hf.LlavaOnevisionVideoProcessor(size=_SQUARE),
        tokenizer=words,
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_chat(image="<image>", video="<video>"),
    )
    config = hf.LlavaOnevisionConfig(
        vision_config=hf.SiglipVisionConfig(**_VISION),
        text_config=hf.Qwen2Config(**_TEXT, **_ids(words)),
        image_token_index=words.image_token_id,
        video_token_index=words.video_token_id,
        **grids,
    )
    return hf.LlavaOnevisionForConditionalGeneration(config), processor


def _qwen():
    words = tokenizer(image_token="<|image_pad|>", video_token="<|video_pad|>")
    size = {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112}}
    marks = {kind: f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")}
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(**size), words, hf.Qwen2VLVideoProcessor(**size), _chat(**marks)
    )
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2}
    config = hf.Qwen2_5_VLConfig(
        text_config=_TEXT | _ids(words) | {"rope_parameters": rope},
        vision_config=vision | {"out_hidden_size": 32, "fullatt_block_indexes": [1]},
        image_token_id=words.image_token_id,
        video_token_id=words.video_token_id,
        vision_start_token_id=words.convert_tokens_to_ids("<|vision_start|>"),
        vision_end_token_id=words.convert_tokens_to_ids("<|vision_end|>"),
    )
    return hf.Qwen2_5_VLForConditionalGeneration(config), processor


def _qwen_omni():
    """Whole, as it is published, but without the parts that speak."""
    names = {"image": "<|image_pad|>", "video": "<|video_pad|>", "audio": "<|AUDIO|>"}
    names |= {"vision_bos": "<|vision_start|>", "vision_eos": "<|vision_end|>"}
    names |= {"audio_bos": "<|audio_bos|>", "audio_eos": "<|audio_eos|>"}
    words = tokenizer(**{f"{kind}_token": token for kind, token in names.items()})
    ids = {kind: words.convert_tokens_to_ids(token) for kind, token in names.items()}
    size = {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112}}
    marks = {kind: f"<|vision_start|>{names[kind]}<|vision_end|>" for kind in ("image", "video")}
    processor = hf.Qwen2_5OmniProcessor(
        image_processor=hf.Qwen2VLImageProcessor(**size),
        video_processor=hf.Qwen2VLVideoProcessor(**size),
        feature_extractor=hf.WhisperFeatureExtractor(128, chunk_length=2),
        tokenizer=words,
        chat_template=_chat(**marks, audio="<|audio_bos|><|AUDIO|><|audio_eos|>"),
    )
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2}
    thinker = hf.Qwen2_5OmniThinkerConfig(
        text_config=_TEXT | _ids(words) | {"rope_parameters": rope},
        vision_config=vision | {"out_hidden_size": 32, "fullatt_block_indexes": [0]},
        audio_config=_AUDIO | {"output_dim": 32},
        audio_start_token_id=ids["audio_bos"],
        audio_end_token_id=ids["audio_eos"],
        vision_start_token_id=ids["vision_bos"],
        **{f"{kind}_token_index": ids[kind] for kind in ("image", "video", "audio")},
    )
    config = hf.Qwen2_5OmniConfig(thinker_config=thinker.to_dict(), enable_audio_output=False)
    return hf.Qwen2_5OmniForConditionalGeneration(config), processor


def _smolvlm():
    words = tokenizer(image_token="<image>", video_token="<video>")
    size = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**size, do_image_splitting=False),
        words,
        hf.SmolVLMVideoProcessor(**size),
        image_seq_len=4,
        chat_template=_chat(image="<image>", video="<video>"),
    )
    config = hf.SmolVLMConfig(
        vision_config=_VISION,
        text_config=hf.LlamaConfig(**_TEXT, **_ids(words)),
        image_token_id=words.image_token_id,
        pad_token_id=0,
    )
    return hf.SmolVLMForConditionalGeneration(config), processor


def _qwen2_audio():
    words = tokenizer(audio_token="<|AUDIO|>")
    template = _chat(audio="<|audio_bos|><|AUDIO|><|audio_eos|>")
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(128), words, template)
    config = hf.Qwen2AudioConfig(
        audio_config=_AUDIO | {"model_type": "qwen2_audio_encoder", "initializer_range": 0.2},
        text_config=hf.Qwen2Config(**_TEXT, **_ids(words)),
        audio_token_index=words.audio_token_id,
    )
    return hf.Qwen2AudioForConditionalGeneration(config), processor


def _blip2():
    words = tokenizer()
    text = hf.T5Config(**_T5, vocab_size=len(words) + 1, decoder_start_token_id=0, dropout_rate=0.0)
    config = hf.Blip2Config(
        vision_config=_VISION | {"initializer_range": 0.2},
        qformer_config=_SIZES | {"num_attention_heads": 2, "initializer_range": 0.2},
        text_config=text.to_dict(),
        num_query_tokens=4,
        image_token_index=words.convert_tokens_to_ids("<image>"),
    )
    model = hf.Blip2ForConditionalGeneration(config)
    for weight in (model.query_tokens, model.language_projection.weight):
        torch.nn.init.normal_(weight, std=0.2)
    with torch.no_grad():  # as a pretrained model does, it answers with a letter
        model.get_output_embeddings().weight[words.convert_tokens_to_ids(["A", "B"])] *= 5
    return model, hf.Blip2Processor(hf.BlipImageProcessor(size=_SQUARE), words, 4)


def _wav2vec2():
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 8), "conv_kernel": (10, 8)}
    config = hf.Wav2Vec2Config(
        **_SIZES | convolutions,
        num_attention_heads=2,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm="layer",
    )
    return hf.Wav2Vec2Model(config), hf.Wav2Vec2FeatureExtractor()


def _whisper():
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16}
    config = hf.WhisperConfig(**_AUDIO | sizes, max_source_positions=100)
    return hf.WhisperModel(config), hf.WhisperFeatureExtractor(chunk_length=2)


def _vit():
    return hf.ViTModel(hf.ViTConfig(**_VISION)), hf.ViTImageProcessor(size=_SQUARE)


def _clip():
    config = hf.CLIPConfig(vision_config=_VISION, text_config=_SIZES | {"num_attention_heads": 2})
    return hf.CLIPModel(config), hf.CLIPImageProcessor(
        size={"shortest_edge": 32}, crop_size=_SQUARE
    )


def _videomae():
    crop = {"size": {"shortest_edge": 32}, "crop_size": _SQUARE}
    model = hf.VideoMAEModel(hf.VideoMAEConfig(**_VISION, num_frames=2))
    return model, hf.VideoMAEVideoProcessor(**crop)


def _roberta():
    words = tokenizer()
    sizes = _SIZES | {"num_hidden_layers": 1, "num_attention_heads": 4, "initializer_range": 0.2}
    return hf.RobertaModel(hf.RobertaConfig(**sizes | _ids(words))), words


FAMILIES = {
    "blip2": _blip2,
    "wav2vec2": _wav2vec2,
    "whisper": _whisper,
    "vit": _vit,
    "clip": _clip,
    "videomae": _videomae,
    "roberta": _roberta,
    "video_llava": video_llava,
    "llava": _llava,
    "llava_onevision": _llava_onevision,
    "qwen2_5_vl": _qwen,
    "qwen2_5_omni": _qwen_omni,
    "smolvlm": _smolvlm,
    "qwen2_audio": _qwen2_audio,
    "llama": partial(_causal, hf.LlamaConfig, **_TEXT),
    "qwen2": partial(_causal, hf.Qwen2Config, **_TEXT),
    "qwen3": partial(_causal, hf.Qwen3Config, **_TEXT, head_dim=16),
    "mistral": partial(_causal, hf.MistralConfig, **_TEXT, sliding_window=16),
    "gpt2": partial(_causal, hf.GPT2Config, n_embd=32, n_layer=2, n_head=2, initializer_range=0.2),
    "mpt": partial(_causal, hf.MptConfig, d_model=32, n_layers=2, n_heads=2, initializer_range=0.2),
    "t5": _t5,
    "bert": _bert,
}


def write(family: str, folder: Path) -> str:
    torch.manual_seed(0)
    for part in FAMILIES[family]():
        part.save_pretrained(folder)
    return str(folder)
