"""A job whose steps take 20 ms. It prints a checksum of all that it was fed, in order."""

import sys
import time
import zlib

import torch
from torchvision import datasets, transforms

import gpufeed

reader, root = sys.argv[1:]
Folder = {"ImageFolder": datasets.ImageFolder, "PackedFolder": gpufeed.PackedFolder}[reader]
dataset = Folder(root, transform=transforms.PILToTensor())
torch.manual_seed(0)
checksum = 0
for images, labels in torch.utils.data.DataLoader(dataset, 16, shuffle=True, num_workers=2):
    checksum = zlib.crc32(images.numpy().tobytes() + labels.numpy().tobytes(), checksum)
    time.sleep(0.02)
print(checksum)
