import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.models import PretrainedEncoder, TorsorCNN
from torsor_pyg.models._internal import encoder_arguments
from torsor_pyg.train import TrainConfig, fit

from ..helpers import relative_error


@pytest.fixture(params=["resnet", "dinov2"])
def saved(request, tmp_path):
    if request.param == "resnet":
        # With AVX2, torch's strided 1×1 convolution corrupts memory in its backward pass if it has under 8 channels.
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic")
    else:
        config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "encoder")
    return str(tmp_path / "encoder")


@pytest.mark.parametrize("swiglu", [False, True])
def test_dinov2s_weights_load_under_the_names_of_earlier_transformers(swiglu, tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, use_swiglu_ffn=swiglu)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")  # These files keep the first names.
    assert any("attention.query" in key for key in stored)
    encoder = PretrainedEncoder(str(tmp_path))
    expected = {key: value.clone() for key, value in encoder.state_dict().items()}
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter)
    encoder.load_state_dict({f"network.{key}": value for key, value in stored.items()})
    torch.testing.assert_close(encoder.state_dict(), expected, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_an_encoder_is_tuned_or_kept_and_its_checkpoint_needs_no_hub(saved, frozen, shapes, tmp_path):
    config = TrainConfig(
        encoder=saved, freeze_encoder=frozen, epochs=1, batch_size=4, views=3, stored_views=3, num_layers=1
    )
    before, metrics = PretrainedEncoder(saved).state_dict(), fit(shapes, tmp_path / "run", config, progress=False)
    shutil.rmtree(saved)
    checkpoint = Checkpoint.load(tmp_path / "run")
    after = checkpoint.model.encoder.backbone.state_dict()
    assert all(torch.equal(value, after[key]) for key, value in before.items()) == frozen
    assert evaluate(checkpoint.model, checkpoint.test_split(shapes))["map"] == metrics["map"]


def test_cached_maps_replace_the_encoder_and_follow_its_weights(saved, shapes, monkeypatch):
    encoder, dataset = PretrainedEncoder(saved, frozen=True), MeshMultiView(shapes, False, 2, stored_views=5)
    cached, model = dataset.with_features(encoder), TorsorCNN(8, encoder=encoder, num_layers=1).eval()
    data = cached[3]
    assert data.feature_map.shape == (2, 8, 4, 4) and "feature_map" not in dataset[3]
    assert relative_error(data.feature_map, encoder(data.image)) < 1e-3
    plain = model(data.clone().update({"feature_map": None})).logits
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "forward", lambda image, run=encoder.forward: run(image[:1]))
        assert relative_error(model(data).logits, plain) < 1e-2

    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    with pytest.raises(ValueError, match="not what this encoder makes"):
        model(data)
    assert not torch.equal(*(d.fixed_views(2)[3].feature_map for d in (dataset.with_features(encoder), cached)))
    for stale in (lambda: dataset.with_features(PretrainedEncoder(saved)), lambda: TorsorCNN(8)(data)):
        with pytest.raises(ValueError, match="frozen"):
            stale()
    for parameter in encoder.parameters():
        torch.nn.init.constant_(parameter, 1e5)
    with pytest.raises(ValueError, match="not finite in float16"):
        dataset.with_features(encoder)


@pytest.mark.parametrize(
    ("settings", "prepare"),
    [
        (
            {"image_mean": [0.5, 0.4, 0.3], "image_std": 0.5},
            lambda x: 2 * x - torch.tensor([1, 0.8, 0.6])[:, None, None],
        ),
        ({"do_normalize": False, "image_mean": 0.5, "image_std": 0.5}, lambda x: x),
        ({"do_rescale": False, "image_mean": 127.5, "image_std": 255}, lambda x: x - 0.5),
        ({"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}, lambda x: 2 * x - 1),
    ],
)
def test_colours_are_scaled_as_the_models_own_file_says(saved, settings, prepare):
    Path(saved, "preprocessor_config.json").write_text(json.dumps(settings))
    encoder = PretrainedEncoder(saved)
    shutil.rmtree(saved)
    image = torch.rand(1, 3, 1, 1)
    for each in (encoder, PretrainedEncoder(**encoder_arguments(encoder))):
        seen = []
        each.network.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.extend(inputs))
        each.eval()(image)
        torch.testing.assert_close(seen[0][:, :, :1, :1], prepare(image))


def test_cached_maps_follow_the_colours_and_a_file_without_them_is_refused(saved, shapes, tmp_path):
    dataset = MeshMultiView(shapes, False, 1, image_size=8, cache_dir=tmp_path / "cache", log=False)
    before = dataset.with_features(PretrainedEncoder(saved, frozen=True))[0].feature_map
    Path(saved, "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert not torch.equal(dataset.with_features(PretrainedEncoder(saved, frozen=True))[0].feature_map, before)
    for text in ("{", "{}", '{"image_mean": [0, 0], "image_std": 1}', '{"image_mean": 0, "image_std": 0}'):
        Path(saved, "preprocessor_config.json").write_text(text)
        with pytest.raises(ValueError, match=r"preprocessor_config\.json is not"):
            PretrainedEncoder(saved)


def test_another_family_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="neither a ResNet nor a DINOv2"):
        PretrainedEncoder(str(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "channels"), [("resnet-18", 256), ("dinov2-small", 384)])
def test_the_published_encoders_place_their_features_where_the_object_is(name, channels):
    try:
        encoder = PretrainedEncoder(name, frozen=True)
    except ValueError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    image = torch.zeros(2, 1, 32, 64)
    image[1, :, 1:7, 49:55] = torch.rand(6, 6)
    blank, marked = encoder(image)
    assert marked.shape == (channels, 4, 8) and (marked - blank).norm(dim=0).argmax() == 6
