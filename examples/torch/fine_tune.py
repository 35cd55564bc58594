"""Exports a pretrained ResNet-18 with a new head, for fine_tune.cpp. It needs `pip install timm`.
Usage: fine_tune.py CLASSES FILE"""

import sys

import timm
import torch

classes, path = int(sys.argv[1]), sys.argv[2]
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=classes)
example = (torch.randn(2, 3, 224, 224),)
shapes = ({0: torch.export.Dim.DYNAMIC},)
torch.export.save(torch.export.export(model.train(), example, dynamic_shapes=shapes), path)
