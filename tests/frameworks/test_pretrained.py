"""A pretrained ResNet sees the same photographs through both loaders."""

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torchvision
from torch.utils.data import Subset
from torchvision import transforms as T

import fastdl


def test_resnet_gives_the_same_predictions(shared):
    try:
        weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"needs the model from Hugging Face: {error}")
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(safetensors.torch.load_file(weights))
    steps = [T.Resize(256), T.CenterCrop(224), T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    dataset = Subset(torchvision.datasets.ImageFolder(shared / "coco128/images", T.Compose(steps)), range(0, 256, 2))
    loaders = fastdl.DataLoader(dataset, 32), torch.utils.data.DataLoader(dataset, 32)
    assert loaders[0].explain().startswith("Native")
    with torch.inference_mode():
        ours, theirs = (torch.cat([model(images) for images, _ in loader]).softmax(1) for loader in loaders)
    assert torch.equal(ours.argmax(1), theirs.argmax(1)) and len(ours.argmax(1).unique()) > 30
    assert (ours - theirs).abs().max() < 0.02
