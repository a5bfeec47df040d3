"""Small models built from a configuration, against transformers' own pipelines."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from zoo import save_native, train
from zoo.core.contracts.resize import Resize
from zoo.data.reading import as_shown

hf = pytest.importorskip("transformers")

TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8, "intermediate_size": 32}
LABELS = {"id2label": {0: "cat, house cat", 1: "dog", 2: "fox"}, "initializer_range": 0.2}
SQUARE = {"height": 32, "width": 32}


def vit():
    network = hf.ViTForImageClassification(hf.ViTConfig(**VISION, **LABELS))
    return network, hf.ViTImageProcessor(size=SQUARE)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **LABELS)
    processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    return hf.ResNetForImageClassification(config), processor


def dinov2():
    processor = hf.BitImageProcessor(size={"shortest_edge": 37}, crop_size=SQUARE)
    return hf.Dinov2Model(hf.Dinov2Config(**VISION, initializer_range=0.2)), processor


def saved(parts, folder="folder"):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def assert_agrees(model, folder, photos):
    """In its logits on the same pixels, and in its answers from the files."""
    pipeline = hf.pipeline("image-classification", folder, device="cpu")
    for found in zoo.predict(model, photos):
        image = Image.open(found.path)
        pixels = torch.tensor(as_shown(image, Resize.of(model))).permute(2, 0, 1)[None] / 255
        theirs = pipeline.image_processor(image, return_tensors="pt")["pixel_values"]
        assert (theirs * model.std + model.mean - pixels).abs().max() < 2.5 / 255
        expected = pipeline.model((pixels - model.mean) / model.std).logits
        torch.testing.assert_close(model(pixels)["class"], expected, atol=1e-4, rtol=0)
        assert found.labels["class"] == pipeline(image)[0]["label"]


@pytest.mark.parametrize("make", [vit, resnet])
def test_a_classifier_has_its_own_preprocessing_labels_and_logits(make, photos):
    zoo.save(zoo.load(saved(make())), "m.safetensors")
    model = zoo.load("m.safetensors")
    assert_agrees(model, "folder", photos())
    assert len(model.stages) == 4 and model.outputs_for(["Cat"]) == [0]
    images = torch.rand(3, 3, 32, 32)
    torch.testing.assert_close(model(model.features(images, 0, 2), 2), model(images))


def test_another_size_and_some_classes_go_back_into_a_folder(photos):
    model = zoo.load(saved(vit()), size=48, classes=["fox", "cat"])
    assert list(model.layers) == ["embeddings", "layers.0", "layers.1", "layernorm", "head"]
    zoo.save_native(model, "native")
    assert_agrees(model, "native", photos())


def test_a_size_that_is_not_square_goes_into_a_folder_and_back(photos):
    model, images = zoo.load(saved(vit()), size=(24, 48)), torch.rand(2, 3, 24, 48)
    zoo.save_native(model, "native")
    pipeline = hf.pipeline("image-classification", "native", device="cpu")
    for found in zoo.predict(model, photos()):
        assert found.confidences["class"] == pytest.approx(
            pipeline(str(found.path))[0]["score"], abs=0.01
        )
    again = zoo.load("native")
    assert again.shape == (24, 48)
    torch.testing.assert_close(again(images), model(images))


def test_a_feature_extractor_gets_a_head_and_becomes_a_classifier(photos):
    folder, images = saved(dinov2()), photos(cat=10, dog=10)
    with pytest.raises(zoo.ZooError, match="--backbone folder --frozen"):
        zoo.load(folder)
    model = zoo.train(images, backbone=folder, frozen=True)
    body = zoo.load_backbone(folder).body
    torch.testing.assert_close(model.body.state_dict(), body.state_dict(), atol=0, rtol=0)
    assert all(Path(p.path).parent.name == p.labels["class"] for p in zoo.predict(model, images))
    zoo.save_native(model, "native")
    assert_agrees(model, "native", photos("few"))


def two_towers(kind, names=("cat", "dog", "fox")):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["<pad>", "<unk>", "a", "photo", "sketch", "of", *names, "<end>"]
    inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    inner.pre_tokenizer, end = pre_tokenizers.Whitespace(), len(words) - 1
    inner.post_processor = processors.TemplateProcessing("$A <end>", None, [("<end>", end)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>")
    text = TOWER | {"vocab_size": len(words), "max_position_embeddings": 64, "intermediate_size": 8}
    text |= {"eos_token_id": end, "bos_token_id": 1, "pad_token_id": 0}
    config = getattr(hf, f"{kind}Config")(text_config=text, vision_config=VISION, projection_dim=8)
    return getattr(hf, f"{kind}Model")(config).eval(), tokenizer, hf.ViTImageProcessor(size=SQUARE)


@pytest.mark.parametrize(("kind", "padding"), [("CLIP", True), ("Siglip", "max_length")])
def test_a_zero_shot_model_gives_its_own_logits_and_its_file_has_no_text_tower(kind, padding):
    whole, tokenizer, _ = parts = two_towers(kind)
    with pytest.raises(zoo.ZooError, match="with --classes"):
        zoo.load(saved(parts))
    model = zoo.load("folder", classes=["fox", "a_cat"], template="a sketch of {}")
    zoo.save(model, "m.safetensors")
    assert b"text_model." not in Path("m.safetensors").read_bytes()
    again, images = zoo.load("m.safetensors"), torch.rand(2, 3, 32, 32)
    prompts = ["a sketch of fox", "a sketch of a cat"]
    tokens = tokenizer(
        prompts, padding=padding, max_length=64, truncation=True, return_tensors="pt"
    )
    expected = whole(**tokens, pixel_values=images * 2 - 1).logits_per_image
    torch.testing.assert_close(again(images)["class"], expected, atol=1e-4, rtol=0)
    assert len(again.stages) == 4 and again.classes == {"class": ["fox", "a_cat"]}
    with pytest.raises(zoo.ZooError, match="no native form"):
        zoo.save_native(again, "native")


def test_each_kind_is_a_recipes_backbone(zoo, photos):
    photos(cat=10, dog=10)
    saved(vit(), "untrained"), saved(dinov2(), "dino"), saved(two_towers("CLIP"), "clip")
    # A classifier must know its classes: one that takes each for another is refused.
    save_native(train("photos", backbone="untrained", frozen=True), "vit")
    Path("recipe.yaml").write_text(
        "data: {use: folder, root: photos, size: 32}\nholdout: seen_pairs\nshifts: [iid]\n"
        "methods: [static]\ntrain: {epochs: 1, frozen: true}\nbackbone:\n  sweep:\n"
        "  - {use: trained, file: vit}\n  - {use: features, model: dino}\n"
        "  - {use: zero_shot, model: clip, template: 'a sketch of {}'}\n"
    )
    finished = zoo("run", "recipe.yaml", "--out", "out")
    assert finished.status == 0, finished.err
    assert list(pd.read_csv("out/results.csv")["status"]) == ["ok"] * 3


def test_no_configuration_has_code_imported():
    config = Path(saved(vit()), "config.json")
    Path("folder/own.py").write_text("open('sprung', 'w')")
    hostile = {"auto_map": {"AutoConfig": "own.Config"}, "attn_implementation": "nobody/kernel"}
    config.write_text(json.dumps(json.loads(config.read_text()) | hostile))
    zoo.save(zoo.load("folder"), "m.safetensors")
    assert b"own.Config" not in Path("m.safetensors").read_bytes()
    config.write_text(json.dumps(hostile | {"model_type": "own"}))
    with pytest.raises(zoo.ZooError, match="runs no code"):
        zoo.load("folder")
    assert not Path("sprung").exists()


def test_a_missing_extra_is_named(monkeypatch):
    folder = saved(vit())
    monkeypatch.setattr("zoo_builtin.loaders.transformers_models.find_spec", lambda name: None)
    with pytest.raises(zoo.ZooError, match=r"pip install 'shiftzoo\[transformers\]'"):
        zoo.load(folder)


def test_siglip_gets_lower_case_prompts_and_images_of_its_own_size():
    folder, images = saved(two_towers("Siglip")), torch.rand(2, 3, 16, 16)
    own = zoo.load(folder, classes=["cat", "dog"], template="a photo of {}")
    small = zoo.load(folder, classes=["Cat", "DOG"], template="A Photo of {}", size=16)
    zoo.save(small, "m.safetensors")
    enlarged = torch.nn.functional.interpolate(images, 32, mode="bicubic")
    torch.testing.assert_close(zoo.load("m.safetensors")(images), own(enlarged))


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/2"])
def test_every_file_comes_from_the_named_revision(revision, monkeypatch):
    folder, asked = saved(two_towers("CLIP")), []

    def config(repository, name, revision):
        asked.append((repository, revision))
        return Path(folder, name).absolute()

    def redirected(load):
        def from_folder(pretrained_model_name_or_path, revision=None, **options):
            asked.append((pretrained_model_name_or_path, revision))
            return load(folder, **options)

        return from_folder

    monkeypatch.setattr("huggingface_hub.hf_hub_download", config)
    for auto in (hf.AutoModel, hf.AutoTokenizer, hf.AutoImageProcessor):
        monkeypatch.setattr(auto, "from_pretrained", redirected(auto.from_pretrained))
    zoo.load(f"owner/clip@{revision}", classes=["cat", "dog"], template="a photo of {}")
    assert asked == [("owner/clip", revision)] * 4
