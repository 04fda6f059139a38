"""Pictures as keypoints: a trunk of convolutions, then a spatial softmax (Finn et al., 2016).

Each keypoint is the mean place of a channel's softmax over the picture, from -1 to 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.records.episodes import Episode
from dtkit.records.pictures import SHAPE, SIZE, film_path, read_frames, write_film
from dtkit.support.errors import DtkitError, require
from dtkit.support.files import digest
from dtkit.support.progress import progress_bar

KEYPOINTS = 24  # of each camera
CROP = 76  # pixels a side
SCALE = 4  # of keypoints as features. Observation noise then moves them by under a pixel.
CHANNELS = 32
# timm's name, its options, and the side that pictures are enlarged to.
PRETRAINED: dict[str, tuple[str, dict[str, Any], int]] = {
    "resnet18": ("resnet18.a1_in1k", {"out_indices": [3]}, 168),
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", {"out_indices": [-1], "img_size": 112}, 112),
}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and deviation that both were trained with

Bytes = UInt8[Tensor, "batch height width 3"]
Maps = Float[Tensor, "batch channel row column"]


class SmallTrunk(nn.Module):
    channels = CHANNELS

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, CHANNELS, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
            nn.ReLU(),
        )
        for weight in list(self.parameters())[::2]:  # with torch's default, the softmax is flat and slow to sharpen
            nn.init.kaiming_normal_(weight)

    def forward(self, pictures: Bytes) -> Maps:
        return self.layers(pictures.permute(0, 3, 1, 2).float().sub_(128).div_(64))


class PretrainedTrunk(nn.Module):
    """Its weights are fetched when training begins. A stored run holds them, so loading needs no network."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.side = PRETRAINED[name][2]
        self.network = self._create(pretrained=False)
        self.channels = self.network.feature_info.channels()[0]

    def _create(self, *, pretrained: bool) -> Any:
        model, options, _ = PRETRAINED[self.name]
        return require("timm", "vision").create_model(model, pretrained, features_only=True, **options)

    def fetch(self) -> None:
        try:
            self.network.load_state_dict(self._create(pretrained=True).state_dict())
        except Exception as error:  # the hub's client has its own family of errors
            raise DtkitError(f"Could not fetch timm/{PRETRAINED[self.name][0]} from Hugging Face: {error}") from error

    def forward(self, pictures: Bytes) -> Maps:
        mean, deviation = (torch.tensor(each, device=pictures.device) for each in IMAGENET)
        values = ((pictures / 255 - mean) / deviation).permute(0, 3, 1, 2)
        return self.network(nn.functional.interpolate(values, self.side, mode="bilinear"))[0]


class Encoder(nn.Module):
    """Each camera has a small trunk of its own, or they share a pretrained one."""

    def __init__(self, config: Config, cameras: int) -> None:
        super().__init__()
        self.name = config.encoder
        is_small = config.encoder == "small"
        self.is_frozen = config.freeze_encoder and not is_small
        trunks = [SmallTrunk() for _ in range(cameras)] if is_small else [PretrainedTrunk(config.encoder)]
        self.trunks = nn.ModuleList(trunks).requires_grad_(not self.is_frozen)
        self.heatmaps = nn.ModuleList(nn.Conv2d(trunks[0].channels, KEYPOINTS, 1) for _ in range(cameras))
        self.size = 2 * KEYPOINTS * cameras

    def train(self, mode: bool = True) -> "Encoder":
        super().train(mode)
        self.trunks.train(mode and not self.is_frozen)
        return self

    def fetch(self) -> None:
        if isinstance(self.trunks[0], PretrainedTrunk):
            self.trunks[0].fetch()

    def _maps(self, camera: int, seen: Tensor) -> tuple[Maps, Float[Tensor, " 2"], float]:
        """With the centre and half-width of what they cover, so that a crop moves no keypoint."""
        trunk = self.trunks[camera % len(self.trunks)]
        if self.is_frozen:
            return (trunk(seen) if seen.dtype == torch.uint8 else seen.float()), seen.new_zeros(2, dtype=torch.float), 1
        slack = SIZE - CROP
        left, top = torch.randint(slack + 1, [2]).tolist() if self.training else (slack // 2, slack // 2)
        centre = (2 * torch.tensor([left, top], device=seen.device) - slack) / SIZE
        return trunk(seen[:, top : top + CROP, left : left + CROP]), centre, CROP / SIZE

    def keypoints(self, camera: int, seen: Tensor) -> Float[Tensor, "batch keypoint 2"]:
        """As x and y. `seen` is pictures or, for a frozen trunk, what it made of them."""
        maps, centre, reach = self._maps(camera, seen)
        heat = self.heatmaps[camera](maps)
        cells = (2 * torch.arange(heat.shape[-1], device=heat.device) + 1) / heat.shape[-1] - 1
        places = torch.cartesian_prod(cells, cells).flip(-1)
        with torch.autocast(heat.device.type, enabled=False):
            return heat.flatten(2).float().softmax(-1) @ places * reach + centre

    def forward(self, seen: Float[Tensor, "batch camera ..."]) -> Float[Tensor, "batch feature"]:
        each = [self.keypoints(camera, seen[:, camera]) for camera in range(len(self.heatmaps))]
        return SCALE * torch.cat(each, 1).flatten(1)

    @cached_property
    def frame_type(self) -> tuple[tuple[int, ...], type]:
        """The shape and type of what training reads from a film."""
        if not self.is_frozen:
            return SHAPE, np.uint8
        return self._frozen_maps(np.zeros((1, *SHAPE), np.uint8)).shape[1:], np.float16

    @torch.no_grad()
    def _frozen_maps(self, pictures: np.ndarray) -> np.ndarray:
        device = next(self.parameters()).device
        return self.trunks[0].eval()(torch.from_numpy(pictures).to(device)).half().cpu().numpy()

    def precomputed(self, episodes: Sequence[Episode], weights: str) -> list[Episode]:
        """With films of a frozen trunk's maps in place of pictures. They are computed once, and kept in the cache."""
        if not self.is_frozen:
            return list(episodes)
        made = []
        with progress_bar("Encoding", sum(map(len, episodes)), "frame") as bar:
            for episode in episodes:
                names = tuple(digest([film, len(episode), weights]) for film in episode.films)
                for film, name in zip(episode.films, names, strict=True):
                    if not film_path(name).exists():
                        pieces = np.array_split(np.arange(len(episode)), 1 + len(episode) // 32)
                        pictures = (read_frames([film] * len(piece), piece.tolist()) for piece in pieces)
                        write_film(name, map(self._frozen_maps, pictures))
                made.append(replace(episode, films=names))
                bar.update(len(episode))
        return made
