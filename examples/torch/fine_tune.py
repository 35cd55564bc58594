"""Exports a pretrained ResNet-18 with a new head, for fine_tune.cpp. It needs `pip install timm`.
Usage: PYTHONPATH=examples/python python fine_tune.py CLASSES FILE"""

import sys

import timm
import torch
from drover_export import export

classes, path = int(sys.argv[1]), sys.argv[2]
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=classes)
export(model, torch.randn(2, 3, 224, 224), path)
