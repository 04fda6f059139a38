"""The encoder of runs before format 4, which ends in a spatial softmax (Finn et al., 2016)."""

from collections import OrderedDict

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dtkit.method.vision import Colours, Encoder, Maps

KEYPOINTS = 24  # of each camera
CHANNELS = 32
SCALE = 4  # of keypoints as features


class Rescale(nn.Module):
    def forward(self, colours: Colours) -> Colours:
        return ((colours + 1) * 127.5 - 128) / 64


class SpatialSoftmax(nn.Conv2d):
    """The mean place of each channel's softmax, as x and y. `reach` is the share of the picture that the maps cover."""

    def __init__(self, channels: int, reach: float) -> None:
        super().__init__(channels, KEYPOINTS, 1)
        self.reach = reach

    def forward(self, maps: Maps) -> Float[Tensor, "batch feature"]:
        heat = super().forward(maps)
        cells = (2 * torch.arange(heat.shape[-1], device=heat.device) + 1) / heat.shape[-1] - 1
        places = torch.cartesian_prod(cells, cells).flip(-1)
        with torch.autocast(heat.device.type, enabled=False):
            return SCALE * self.reach * (heat.flatten(2).float().softmax(-1) @ places).flatten(1)


def _trunk() -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(3, CHANNELS, 4, stride=4),
        nn.ReLU(),
        nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
        nn.ReLU(),
    )
    return nn.Sequential(OrderedDict(rescale=Rescale(), layers=layers))


class KeypointEncoder(Encoder):
    features = 2 * KEYPOINTS

    def small_trunks(self) -> list[nn.Module]:
        return [_trunk() for _ in range(self.cameras)]

    def head(self) -> nn.Module:
        return SpatialSoftmax(self.map_shape[0], self.crop[0] / self.shape[0])
