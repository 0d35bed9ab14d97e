"""Models that read images, what transformers makes of a prompt for them, and pictures."""

import hashlib
import io
import json
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stoker.backends import load_backend
from stoker.catalog import find_model
from stoker.core.backend import Chunk
from stoker.core.images import ImageFile, MediaSpan, Tile
from stoker.models.vision.opening import open_vision
from tests.support.architectures import DENSE
from tests.support.contract import load_options
from tests.support.models import TINY, smol_folder
from tests.support.reference import reference_dir

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
FAMILIES = ("idefics3", "gemma3", "qwen3_vl", "qwen3_5")
_TEXT = TINY | {"vocab_size": 49280}
# Neither its heads nor its width are a multiple of anything.
_TOWER = {"hidden_size": 72, "intermediate_size": 100}
_SIGLIP = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 3}
_QWEN_TOWER = _TOWER | {
    "depth": 3,
    "num_heads": 3,
    "patch_size": 4,
    "out_hidden_size": TINY["hidden_size"],
    "num_position_embeddings": 36,
}
_MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_interleaved": True}
_QWEN3_VL = {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "rope_parameters": _MROPE | {"mrope_section": [8, 5, 3]},
}
_QWEN3_5 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": _MROPE | {"mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5},
}
_QWEN_TOKENS = {
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
}
_GEMMA_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
    "sot_token": "<start_of_turn>",
    "eot_token": "<end_of_turn>",
}


@cache
def smolvlm_folder():
    return find_model(SMOLVLM).path


def write_tiny_vision_model(folder, family):
    """With a real tokenizer and the family's template. Returns the transformers model."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = {"idefics3": _idefics3, "gemma3": _gemma3}.get(family, _qwen)(folder, family)
    model = transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.for_model(family, **config), attn_implementation="eager"
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)
            if name.endswith("A_log"):  # Or a state would be forgotten within a token.
                parameter.uniform_(-5, -1)
    model.save_pretrained(folder)
    return model.eval()


def reference_inputs(folder, messages, pictures, detail="auto"):
    """The model's inputs by transformers' own processor. An image is a part of type `image`."""
    family = json.loads((folder / "config.json").read_text())["model_type"]
    processor, options = _processor(folder, family), {}
    if (family, detail) == ("gemma3", "high"):
        options = {"do_pan_and_scan": True}
    elif (family, detail) == ("idefics3", "low"):
        options = {"do_image_splitting": False}
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    decoded = [Image.open(io.BytesIO(each)).convert("RGB") for each in pictures]
    return processor(
        text=[text], images=[decoded], add_special_tokens=False, return_tensors="pt", **options
    )


def load_vision_model(path, **options):
    """A folder, or a GGUF file that has its mmproj beside it."""
    cache_dir = options.pop("cache_dir", path.parent / f"{path.name}-cache")
    return load_backend(find_model(str(path)), load_options(cache_dir, **options))


class Prompt:
    """Some pictures with words between them, as transformers tokenises them, and their spans."""

    def __init__(self, folder, pictures, detail="auto", question="What differs?"):
        parts = [{"type": "image"}, {"type": "text", "text": question}] * len(pictures)
        self.inputs = reference_inputs(
            folder, [{"role": "user", "content": parts}], pictures, detail
        )
        self.tokens = self.inputs["input_ids"][0].tolist()
        config = json.loads((folder / "config.json").read_text())
        placeholder = config.get("image_token_id") or config["image_token_index"]
        tiler = open_vision(find_model(str(folder))).vision.tiler
        self.media, end = [], 0
        for image in (image_file(each, detail) for each in pictures):
            tiles = (part for part in tiler.lay_out(image) if isinstance(part, Tile))
            for index, tile in enumerate(tiles):
                digest = hashlib.sha256(f"{detail} {index}".encode() + image.data).digest()
                start = self.tokens.index(placeholder, end)
                self.media.append(MediaSpan(start, tile, digest, image, index))
                end = self.media[-1].end
        assert sum(span.length for span in self.media) == self.tokens.count(placeholder)

    def reference_logits(self, model):
        import torch

        with torch.no_grad():
            return model(**self.inputs).logits[0].float().numpy()

    def logits(self, backend, chunk_size=256):
        """Of every token."""
        embeddings = {span.start: finish(backend.encode(span)) for span in self.media}
        handle, start, rows = backend.create(), 0, []
        while start < len(self.tokens):
            end = start + chunk_size
            for span in self.media if backend.limits.two_way_media else ():
                end = span.end if span.start < end < span.end else end
            tokens, start = self.tokens[start:end], end
            chunk = Chunk(handle, tokens, len(tokens), media=self.media, embeddings=embeddings)
            rows.append(backend.forward([chunk]).copy())
        backend.free(handle)
        return np.concatenate(rows)


def finish(encoding):
    while True:
        try:
            next(encoding)
        except StopIteration as finished:
            return finished.value


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def image_file(data, detail="auto"):
    return ImageFile(data, *Image.open(io.BytesIO(data)).size, detail)


def blotches(width, height, seed=0):
    """A PNG in which every part differs from every other."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    return encoded(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def shape(kind, colour, size=(640, 320)):
    """A PNG of one circle or square on white."""
    image = Image.new("RGB", size, "white")
    (x, y), half = (each // 2 for each in size), min(size) // 3
    draw = ImageDraw.Draw(image)
    {"circle": draw.ellipse, "square": draw.rectangle}[kind](
        (x - half, y - half, x + half, y + half), colour
    )
    return encoded(image)


def sign(text, size=(640, 160)):
    """A PNG of black words on white."""
    image = Image.new("RGB", size, "white")
    middle, font = (size[0] / 2, size[1] / 2), ImageFont.load_default(size[0] // 10)
    ImageDraw.Draw(image).text(middle, text, "black", font, anchor="mm")
    return encoded(image)


def _idefics3(folder, family):
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(smolvlm_folder(), backend="pil")
    processor.image_processor = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 96}, max_image_size={"longest_edge": 32}
    )
    processor.image_seq_len = 16
    processor.save_pretrained(folder)
    return {
        "text_config": _TEXT | {"model_type": "llama"},
        "vision_config": _SIGLIP | {"image_size": 32, "patch_size": 4},
        "scale_factor": 2,
        "image_token_id": processor.image_token_id,
        "pad_token_id": 0,
    }


def _gemma3(folder, family):
    import transformers

    tokenizer = _tokenizer(_GEMMA_TOKENS, "google-gemma-3.jinja")
    images = transformers.Gemma3ImageProcessorPil(size={"height": 96, "width": 96})
    transformers.Gemma3Processor(
        images, tokenizer, tokenizer.chat_template, image_seq_length=64
    ).save_pretrained(folder)
    return {
        "text_config": _TEXT | DENSE["gemma3"][1],
        "vision_config": _SIGLIP | {"image_size": 96, "patch_size": 4, "vision_use_head": False},
        "mm_tokens_per_image": 64,
        "boi_token_index": tokenizer.boi_token_id,
        "eoi_token_index": tokenizer.eoi_token_id,
        "image_token_index": tokenizer.image_token_id,
    }


def _qwen(folder, family):
    import transformers

    tokenizer = _tokenizer(_QWEN_TOKENS, "Qwen3.5-4B.jinja")
    tokenizer.save_pretrained(folder)
    transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 32**2, "longest_edge": 128**2},
        patch_size=4,
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.3, 0.4, 0.5],
    ).save_pretrained(folder)
    deepstack = {"deepstack_visual_indexes": [0, 1]} if family == "qwen3_vl" else {}
    return {
        "text_config": _TEXT | (_QWEN3_VL if deepstack else _QWEN3_5),
        "vision_config": _QWEN_TOWER | deepstack,
        **{f"{name}_id": getattr(tokenizer, f"{name}_id") for name in _QWEN_TOKENS},
    }


def _tokenizer(special_tokens, template):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(
        smol_folder(), extra_special_tokens=special_tokens
    )
    tokenizer.chat_template = (reference_dir() / "templates" / template).read_text()
    return tokenizer


@lru_cache(maxsize=len(FAMILIES))
def _processor(folder, family):
    """Its tokenizer is slow to load."""
    import transformers

    if not family.startswith("qwen"):
        return transformers.AutoProcessor.from_pretrained(folder, backend="pil")

    class WithoutVideo(transformers.Qwen3VLProcessor):  # That would need torchvision.
        def check_argument_for_proper_class(self, name, argument):
            pass

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
    return WithoutVideo(images, tokenizer, None, tokenizer.chat_template)
